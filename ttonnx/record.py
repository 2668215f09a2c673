"""Methods' answers to the TTbar record: where jagged output begins."""

from collections.abc import Iterator, Sequence
from typing import Any

import awkward as ak
import numpy as np

from ttonnx.blocks import Block, Status
from ttonnx.kinematics import cartesian, invariant_mass, leptonic_pair, polar
from ttonnx.methods.base import Answer, Method
from ttonnx.permutations import ROLES, permutations

VECTOR_FIELDS = ("pt", "eta", "phi", "mass")
_SUMS = ("top_had", "top_lep", "w_had", "w_lep", "b_had", "b_lep", "lepton", "neutrino", "ttbar")
_VECTOR = {"__record__": "PtEtaPhiMLorentzVector"}

Path = tuple[str, ...]
Arrays = dict[str, np.ndarray]


class Record:
    """Columns in the order that blocks are solved; one index restores the input order.

    Threads may fill disjoint ranges of events at once.
    """

    def __init__(
        self, method: Method, n_events: int, has_charge: bool, with_permutations: bool
    ) -> None:
        self.status = np.zeros(n_events, np.int8)
        self._method, self._with_permutations = method, with_permutations
        self._index = np.full(n_events, -1, np.int64)
        self._permutations: dict[int, list[Arrays]] = {}
        self._signed = np.zeros(n_events, np.int8) if has_charge and method.assigns_jets else None
        by_charge = ("top", "antitop") if has_charge else ()
        vectors: list[Path] = [(name,) for name in (*_SUMS, *by_charge) if method.assigns_jets]
        if method.partons:
            vectors += [("parton", name) for name in dict.fromkeys((*method.partons, "ttbar"))]
        types: dict[Path, type] = {
            (*v, field): np.float32 for v in vectors for field in VECTOR_FIELDS
        }
        types |= {("jet_index", role): np.int32 for role in ROLES if method.assigns_jets}
        types |= {("probability",): np.float32} if method.has_scores else {}
        types |= {("confidence",): np.float32} if method.has_confidence else {}
        self._columns: dict[Path, np.ndarray] = {
            path: np.zeros(n_events, kind) for path, kind in types.items()
        }

    def fill(
        self, start: int, answers: Sequence[tuple[Block, Answer]], charge: np.ndarray | None
    ) -> None:
        """Store the answers for a range of events that begins at `start`."""
        if not answers:
            return
        parts = [_chosen(block, answer) for block, answer in answers]
        chosen = {
            name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]
        }
        rows, events = slice(start, start + len(chosen["events"])), start + chosen["events"]
        if self._signed is not None and charge is not None:
            chosen["charge"] = charge[chosen["events"]]
            self._signed[rows] = np.abs(chosen["charge"]) > 0
        solved = chosen["solved"]
        with np.errstate(invalid="ignore", over="ignore"):
            for path, values in self._values(chosen):
                self._columns[path][rows] = values
                if path[-1] in ("mass", "eta", "probability", "confidence"):
                    solved &= np.isfinite(values)
        self._index[events] = np.where(solved, np.arange(rows.start, rows.stop), -1)
        self.status[events[~solved]] = Status.no_solution
        if self._with_permutations:
            self._permutations[start] = [_permutation_columns(*pair) for pair in answers]

    def _values(self, chosen: Arrays) -> Iterator[tuple[Path, Any]]:
        vectors: dict[Path, tuple[Any, ...]] = {}
        if self._method.assigns_jets:
            yield from ((("jet_index", role), chosen["origin"][i]) for i, role in enumerate(ROLES))
            vectors |= {(name,): vector for name, vector in _sums(chosen).items()}
        if partons := self._method.partons:
            x, y, z, mass = np.ascontiguousarray(chosen["parton"])
            for i, name in enumerate(partons):
                vectors["parton", name] = (*polar(x[i], y[i], z[i]), mass[i])
            if "ttbar" not in partons:
                tops = [partons.index(name) for name in ("top_had", "top_lep")]
                energy = np.sqrt(x**2 + y**2 + z**2 + mass**2)
                vectors["parton", "ttbar"] = _measured(
                    np.array([x, y, z, energy])[:, tops].sum(axis=1)
                )
        for path, vector in vectors.items():
            yield from zip([(*path, field) for field in VECTOR_FIELDS], vector, strict=True)
        yield from (
            ((name,), chosen[name]) for name in ("probability", "confidence") if name in chosen
        )

    def to_awkward(self) -> ak.Array:
        tree: dict[str, Any] = {}
        for path, values in self._columns.items():
            node = tree
            for name in path[:-1]:
                node = node.setdefault(name, {})
            leaf = ak.contents.NumpyArray(values)
            if self._signed is not None and path[0] in ("top", "antitop"):
                # With a charge of zero, or none, telling the tops apart would be a guess.
                leaf = ak.contents.ByteMaskedArray(ak.index.Index8(self._signed), leaf, True)
            node[path[-1]] = leaf
        if self._with_permutations:
            tree["permutations"] = self._jagged_permutations()
        return ak.Array(ak.contents.IndexedOptionArray(ak.index.Index64(self._index), _nest(tree)))

    def _jagged_permutations(self) -> ak.contents.Content:
        counts = np.zeros(len(self._index), np.int64)
        types = dict.fromkeys(ROLES, np.int32) | {"score": np.float32, "probability": np.float32}
        parts: dict[str, list[np.ndarray]] = {
            name: [np.zeros(0, kind)] for name, kind in types.items()
        }
        for row, blocks in sorted(self._permutations.items()):
            for columns in blocks:
                n_events, n_permutations = columns["score"].shape
                counts[row : row + n_events] = n_permutations
                row += n_events
                for name, values in columns.items():
                    parts[name].append(values.ravel().astype(types[name], copy=False))
        flat = ak.zip({name: np.concatenate(values) for name, values in parts.items()})
        return ak.unflatten(flat, counts).layout


def _nest(node: Any) -> ak.contents.Content:
    if not isinstance(node, dict):
        return node
    parameters = _VECTOR if tuple(node) == VECTOR_FIELDS else None
    return ak.contents.RecordArray(
        [_nest(child) for child in node.values()], list(node), parameters=parameters
    )


def _chosen(block: Block, answer: Answer) -> Arrays:
    """What the record needs of a block, events last, in shapes that all multiplicities share."""
    chosen = {"events": block.events, "solved": np.ones(len(block), bool)}
    if answer.jet_index is not None:
        position = np.ascontiguousarray(answer.jet_index.T) + block.n_jets * np.arange(len(block))
        flat, first_field = np.ravel(block.jets), position * block.jets.shape[2]
        chosen |= {field: flat[i:].take(first_field) for i, field in enumerate(VECTOR_FIELDS)}
        chosen |= {
            "origin": np.ravel(block.jet_origin).take(position),
            "solved": answer.jet_index[:, 0] >= 0,
        }
        chosen |= {"lepton": block.lepton.T, "met": block.met.T}
    for name in ("probability", "confidence", "parton"):
        if (values := getattr(answer, name)) is not None:
            chosen[name] = values.T
    return chosen


def _measured(vector: np.ndarray) -> tuple[np.ndarray, ...]:
    return (*polar(*vector[:3]), invariant_mass(vector))


def _sums(chosen: Arrays) -> dict[str, tuple[Any, ...]]:
    """(pt, eta, phi, mass) of every sum of objects."""
    jets = [tuple(chosen[field][role] for field in VECTOR_FIELDS) for role in range(len(ROLES))]
    b_had, b_lep, q1, q2 = (np.array(cartesian(*jet)) for jet in jets)
    lepton, neutrino = leptonic_pair(chosen["lepton"].T, chosen["met"].T)
    w_had, w_lep = q1 + q2, lepton + neutrino
    top_had, top_lep = w_had + b_had, w_lep + b_lep
    sums: dict[str, tuple[Any, ...]] = {
        "top_had": _measured(top_had),
        "top_lep": _measured(top_lep),
        "w_had": _measured(w_had),
        "w_lep": _measured(w_lep),
        "ttbar": _measured(top_had + top_lep),
        "b_had": jets[0],
        "b_lep": jets[1],
        "lepton": (*chosen["lepton"], 0.0),
        "neutrino": (*polar(*neutrino[:3]), 0.0),
    }
    if "charge" in chosen:
        # The charge is ±1 at random, so a branch-free lookup is several times faster than `where`.
        pair, count = (
            np.concatenate([sums["top_had"], sums["top_lep"]], axis=1),
            len(chosen["charge"]),
        )
        positive = count * (chosen["charge"] > 0)
        sums["top"] = tuple(pair.take(np.arange(count) + positive, axis=1))
        sums["antitop"] = tuple(pair.take(np.arange(count, 2 * count) - positive, axis=1))
    return sums


def _permutation_columns(block: Block, answer: Answer) -> Arrays:
    assert answer.scores is not None
    table = permutations(block.n_jets).T
    b_had, b_lep, one, other = (block.jet_origin[:, role] for role in table)
    swap = block.jets[:, table[2], 0] < block.jets[:, table[3], 0]
    with np.errstate(invalid="ignore"):  # an event without an answer has no finite score
        weights = np.exp(answer.scores - answer.scores.max(axis=1, keepdims=True))
    return {
        "b_had": b_had,
        "b_lep": b_lep,
        "q1": np.where(swap, other, one),
        "q2": np.where(swap, one, other),
        "score": answer.scores,
        "probability": weights / weights.sum(axis=1, keepdims=True),
    }
