"""Methods' answers to the TTbar record: where jagged output begins."""

from collections.abc import Iterator
from typing import Any

import awkward as ak
import numpy as np
from scipy.special import softmax

from ttonnx.blocks import Block, Status
from ttonnx.kinematics import cartesian, invariant_mass, leptonic_pair, polar
from ttonnx.methods.base import Answer, Method
from ttonnx.permutations import ROLES, permutations

VECTOR_FIELDS = ("pt", "eta", "phi", "mass")
_SUMS = ("top_had", "top_lep", "w_had", "w_lep", "b_had", "b_lep", "lepton", "neutrino", "ttbar")
_VECTOR = {"__record__": "PtEtaPhiMLorentzVector"}

Path = tuple[str, ...]


class Record:
    """Columns that blocks fill in the order they are solved; one index restores the input order.

    Threads may fill disjoint ranges of events at once.
    """

    def __init__(
        self, method: Method, n_events: int, has_charge: bool, with_permutations: bool
    ) -> None:
        self.status = np.zeros(n_events, np.int8)
        self._method, self._with_permutations = method, with_permutations
        self._index = np.full(n_events, -1, np.int64)
        self._permutations: dict[int, dict[str, np.ndarray]] = {}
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
        # Pages of zeros cost no memory until they are written, and unselected events never are.
        self._columns: dict[Path, np.ndarray] = {
            path: np.zeros(n_events, kind) for path, kind in types.items()
        }
        self._signed = np.zeros(n_events, np.int8) if has_charge and method.assigns_jets else None

    def fill(
        self, first_event: int, row: int, block: Block, answer: Answer, charge: np.ndarray | None
    ) -> None:
        """Store a block's answers from `row` on; its events count from `first_event`."""
        rows, events = slice(row, row + len(block)), first_event + block.events
        solved = (
            np.ones(len(block), bool) if answer.jet_index is None else answer.jet_index[:, 0] >= 0
        )
        with np.errstate(invalid="ignore", over="ignore"):
            for path, values in self._values(block, answer, charge):
                self._columns[path][rows] = values
                if path[-1] in ("mass", "eta", "probability", "confidence"):
                    solved &= np.isfinite(values)
        self._index[events] = np.where(solved, np.arange(rows.start, rows.stop), -1)
        self.status[events[~solved]] = Status.no_solution
        if self._signed is not None and charge is not None:
            self._signed[rows] = np.abs(charge[block.events]) > 0
        if self._with_permutations:
            self._permutations[row] = _permutation_columns(block, answer)

    def _values(
        self, block: Block, answer: Answer, charge: np.ndarray | None
    ) -> Iterator[tuple[Path, Any]]:
        vectors: dict[Path, tuple[Any, ...]] = {}
        if answer.jet_index is not None:
            chosen = answer.jet_index.T + block.n_jets * np.arange(len(block))
            origin = np.ravel(block.jet_origin).take(chosen)
            yield from ((("jet_index", role), origin[i]) for i, role in enumerate(ROLES))
            vectors |= {(name,): v for name, v in _sums(block, chosen, charge).items()}
        if answer.parton is not None:
            x, y, z, mass = np.ascontiguousarray(answer.parton.T)
            for i, name in enumerate(self._method.partons):
                vectors["parton", name] = (*polar(x[i], y[i], z[i]), mass[i])
            if "ttbar" not in self._method.partons:
                tops = [self._method.partons.index(name) for name in ("top_had", "top_lep")]
                energy = np.sqrt(x**2 + y**2 + z**2 + mass**2)
                vectors["parton", "ttbar"] = _measured(
                    np.array([x, y, z, energy])[:, tops].sum(axis=1)
                )
        for path, vector in vectors.items():
            yield from zip([(*path, field) for field in VECTOR_FIELDS], vector, strict=True)
        for name in ("probability", "confidence"):
            if (name,) in self._columns:
                yield (name,), getattr(answer, name)

    def to_awkward(self) -> ak.Array:
        tree: dict[str, Any] = {}
        for path, values in self._columns.items():
            node = tree
            for name in path[:-1]:
                node = node.setdefault(name, {})
            node[path[-1]] = ak.contents.NumpyArray(values)
        if self._signed is not None:
            # With a charge of zero, or none, telling the tops apart would be a guess.
            for name in ("top", "antitop"):
                mask = ak.index.Index8(self._signed)
                tree[name] = ak.contents.ByteMaskedArray(mask, _nest(tree[name]), valid_when=True)
        if self._with_permutations:
            tree["permutations"] = self._jagged_permutations()
        return ak.Array(ak.contents.IndexedOptionArray(ak.index.Index64(self._index), _nest(tree)))

    def _jagged_permutations(self) -> ak.contents.Content:
        counts = np.zeros(len(self._index), np.int64)
        types = dict.fromkeys(ROLES, np.int32) | {"score": np.float32, "probability": np.float32}
        parts: dict[str, list[np.ndarray]] = {
            name: [np.zeros(0, kind)] for name, kind in types.items()
        }
        for row, columns in sorted(self._permutations.items()):
            counts[row : row + len(columns["score"])] = columns["score"].shape[1]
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


def _measured(vector: np.ndarray) -> tuple[np.ndarray, ...]:
    return (*polar(*vector[:3]), invariant_mass(vector))


def _sums(
    block: Block, chosen: np.ndarray, charge: np.ndarray | None
) -> dict[str, tuple[Any, ...]]:
    """(pt, eta, phi, mass) of every sum; `chosen` holds [ROLES, events] flat jet positions."""
    flat, width = np.ravel(block.jets), block.jets.shape[2]
    jets = [flat[field:].take(chosen * width) for field in range(4)]
    b_had, b_lep, q1, q2 = np.array(cartesian(*jets)).swapaxes(0, 1)
    lepton, neutrino = leptonic_pair(block.lepton, block.met)
    w_had, w_lep = q1 + q2, lepton + neutrino
    top_had, top_lep = w_had + b_had, w_lep + b_lep
    sums = {
        "top_had": _measured(top_had),
        "top_lep": _measured(top_lep),
        "w_had": _measured(w_had),
        "w_lep": _measured(w_lep),
        "ttbar": _measured(top_had + top_lep),
        "b_had": tuple(field[0] for field in jets),
        "b_lep": tuple(field[1] for field in jets),
        "lepton": (*block.lepton.T, 0.0),
        "neutrino": (*polar(*neutrino[:3]), 0.0),
    }
    if charge is not None:
        # The charge is ±1 at random, so a branch-free lookup is several times faster than `where`.
        pair = np.concatenate([sums["top_had"], sums["top_lep"]], axis=1)
        events, positive = np.arange(len(block)), len(block) * (charge[block.events] > 0)
        sums["top"] = tuple(pair.take(events + positive, axis=1))
        sums["antitop"] = tuple(pair.take(events + len(block) - positive, axis=1))
    return sums


def _permutation_columns(block: Block, answer: Answer) -> dict[str, np.ndarray]:
    assert answer.scores is not None
    table = permutations(block.n_jets).T
    b_had, b_lep, one, other = (block.jet_origin[:, role] for role in table)
    swap = block.jets[:, table[2], 0] < block.jets[:, table[3], 0]
    with np.errstate(invalid="ignore"):  # an event without an answer has no finite score
        probability = softmax(answer.scores, axis=1)
    return {
        "b_had": b_had,
        "b_lep": b_lep,
        "q1": np.where(swap, other, one),
        "q2": np.where(swap, one, other),
        "score": answer.scores,
        "probability": probability,
    }
