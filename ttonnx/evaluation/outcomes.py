"""A model's answers for a Sample, as flat arrays, through the public `reconstruct`."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np

from ttonnx.kinematics import cartesian, invariant_mass, polar
from ttonnx.methods.base import Method
from ttonnx.objects import JET_FIELDS, LEPTON_FIELDS, MET_FIELDS
from ttonnx.permutations import MAX_JETS, ROLES
from ttonnx.reconstruction import reconstruct
from ttonnx.record import VECTOR_FIELDS
from ttonnx.sample import STORED_PARTONS, Sample
from ttonnx.truth import match

# The paper's protocol offers only the first jets, to events that have that many.
PROTOCOLS = {"first4": 4, "first5": 5, "first6": 6, "all_jets": None}
PROBABILITY_EDGES = np.linspace(0, 1 + 1e-6, 21)
_PIECE = 20_000

Vectors = dict[str, np.ndarray]  # name: [(pt, eta, phi, mass), events]


class Events:
    """A Sample's groups laid end to end, from the fewest jets to the most."""

    def __init__(self, sample: Sample, features: Sequence[str]) -> None:
        self.groups, self.features = sample.groups, list(features)
        groups = self.groups.values()
        self.weight = np.concatenate([group["weight"] for group in groups]).astype(float)
        self.n_jets = np.repeat(list(self.groups), list(map(len, groups)))
        self.n_tags = np.concatenate([group["jets"][:, :, 4].sum(axis=1) for group in groups])
        partons = np.concatenate([group["partons"] for group in groups]).astype(float).T
        self.partons: Vectors = {name: partons[:, i] for i, name in enumerate(STORED_PARTONS)}
        pair = np.add(cartesian(*self.partons["top_had"]), cartesian(*self.partons["top_lep"]))
        self.partons["ttbar"] = np.array([*polar(*pair[:3]), invariant_mass(pair)])

    def offered(self, n_jets: int | None) -> slice:
        """The events of a protocol."""
        return slice(int(np.searchsorted(self.n_jets, n_jets or 0)), None)

    def true_jets(self, n_jets: int | None) -> np.ndarray:
        found = [match(group["nearby"][:, :n_jets]) for group in self.groups.values()]
        return np.concatenate(found)[self.offered(n_jets)]

    def matched_top(self, n_jets: int | None) -> np.ndarray:
        """The hadronic top from the true jets, for each matched event of a protocol."""
        jets = [np.zeros((0, 3, 4))]
        for group in (group for n, group in self.groups.items() if n >= (n_jets or 0)):
            true = match(group["nearby"][:, :n_jets])[:, [0, 2, 3], None]
            jets.append(np.take_along_axis(group["jets"], true, axis=1)[true[:, 0, 0] >= 0, :, :4])
        top = np.sum(cartesian(*np.concatenate(jets).T), axis=1)
        return np.array([*polar(*top[:3]), invariant_mass(top)])

    def arguments(self, group: np.ndarray, n_jets: int, method: Method) -> dict[str, Any]:
        def record(names: Sequence[str], table: np.ndarray) -> ak.Array:
            return ak.zip(
                {name: np.ascontiguousarray(table[..., i]) for i, name in enumerate(names)}
            )

        jets = ak.from_regular(
            record(
                [*JET_FIELDS, "tag", *(f"extra_{f}" for f in self.features)],
                group["jets"][:, :n_jets],
            )
        )
        return {
            "jets": jets,
            "lepton": record(LEPTON_FIELDS, group["lepton"]),
            "met": record(MET_FIELDS, group["met"]),
            "btag": jets["tag"] > 0,
            "features": {name: jets[f"extra_{name}"] for name in method.features},
            "event_number": ak.Array(np.ascontiguousarray(group["number"])),
        }


@dataclass(frozen=True)
class Outcome:
    """Flat columns, NaN or -1 where there is no answer."""

    columns: dict[str, np.ndarray]  # events on the last axis
    permutation_counts: np.ndarray  # [(right, wrong), PROBABILITY_EDGES bins], of matched events

    def vectors(self, kind: str) -> Vectors:
        prefix = f"{kind}."
        return {k.removeprefix(prefix): v for k, v in self.columns.items() if k.startswith(prefix)}


def _flat(array: ak.Array, missing: float = np.nan) -> np.ndarray:
    return np.ma.filled(ak.to_numpy(array), missing)


def _solve(events: Events, group: np.ndarray, n_jets: int, method: Method) -> Outcome:
    tops = reconstruct(
        **events.arguments(group, n_jets, method), model=method, permutations=method.has_scores
    )
    columns = {"answered": ~ak.to_numpy(ak.is_none(tops))}
    sources = {"sums": tops} | ({"parton": tops["parton"]} if method.partons else {})
    for kind, source in sources.items():
        for name in (name for name in (*STORED_PARTONS, "ttbar") if name in source.fields):
            columns[f"{kind}.{name}"] = np.array([_flat(source[name, f]) for f in VECTOR_FIELDS])
    if method.assigns_jets:
        columns["jet_index"] = np.array([_flat(tops["jet_index", role], -1) for role in ROLES])
    if method.has_confidence:
        columns["confidence"] = _flat(tops["confidence"])
    counts = np.zeros((2, len(PROBABILITY_EDGES) - 1))
    if method.has_scores:
        listed = ak.fill_none(tops["permutations"], [], axis=0)
        columns["score"] = _flat(ak.max(listed["score"], axis=1))
        true = match(group["nearby"][:, :n_jets])
        event = np.repeat(np.arange(len(group)), ak.to_numpy(ak.num(listed["score"])))
        b_had, b_lep, q1, q2, share = (
            ak.to_numpy(ak.flatten(listed[f])) for f in (*ROLES, "probability")
        )
        true = true[event].T
        right = (b_had == true[0]) & (b_lep == true[1])
        right &= (q1 == true[2]) & (q2 == true[3]) | (q1 == true[3]) & (q2 == true[2])
        weight = group["weight"][event] * (true[0] >= 0)
        counts += [
            np.histogram(share, PROBABILITY_EDGES, weights=weight * kind)[0]
            for kind in (right, ~right)
        ]
    return Outcome(columns, counts)


def _joined(parts: Sequence[Outcome]) -> Outcome:
    columns = {
        key: np.concatenate([p.columns[key] for p in parts], axis=-1) for key in parts[0].columns
    }
    return Outcome(columns, np.sum([part.permutation_counts for part in parts], axis=0))


def outcomes(events: Events, method: Method) -> dict[str, Outcome]:
    """For each protocol that has events and that the method can answer."""
    solved: dict[tuple[int, int], Outcome] = {}
    found = {}
    for protocol, n_offered in PROTOCOLS.items():
        keys = [(n, min(n, n_offered or MAX_JETS)) for n in events.groups if n >= (n_offered or 0)]
        if not keys or (n_offered or MAX_JETS) < method.min_jets:
            continue
        for n, n_jets in (key for key in keys if key not in solved):
            pieces = np.array_split(events.groups[n], -(-len(events.groups[n]) // _PIECE))
            solved[n, n_jets] = _joined([_solve(events, piece, n_jets, method) for piece in pieces])
        found[protocol] = _joined([solved[key] for key in keys])
    return found


def events_per_second(events: Events, method: Method) -> float:
    """`reconstruct` on one thread, on as much of the sample's mix as takes about a second."""
    total, seconds, count = len(events.weight), 0.0, 0
    for size in (200, 2000, 20_000, 100_000):
        stride = -(-total // size)
        parts = [events.arguments(group[::stride], n, method) for n, group in events.groups.items()]
        arguments = {
            key: ak.concatenate([p[key] for p in parts]) for key in parts[0] if key != "features"
        }
        arguments["features"] = {
            f: ak.concatenate([p["features"][f] for p in parts]) for f in method.features
        }
        start = time.perf_counter()
        count = len(reconstruct(**arguments, model=method))
        seconds = time.perf_counter() - start
        if seconds > 0.3 or stride == 1:
            break
    return count / seconds
