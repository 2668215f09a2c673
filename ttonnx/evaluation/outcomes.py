"""A Sample's truth and a model's answers for it, as flat arrays with events last."""

import timeit
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from ttonnx.columnar.engine import SPAN, solve
from ttonnx.columnar.flat import flat_columns
from ttonnx.core.assignments import MAX_JETS, NO_JET, agreement, row_of
from ttonnx.core.blocks import JetRange, split
from ttonnx.core.kinematics import delta_r2, summed
from ttonnx.core.objects import VECTOR_FIELDS, Arrays, Objects
from ttonnx.core.topology import HADRONIC, LJETS, Slot, Topology
from ttonnx.methods.base import Method
from ttonnx.truth.matching import match_flat
from ttonnx.truth.sample import Sample

ALL = "all_jets"
PROBABILITY_EDGES = np.linspace(0, 1 + 1e-6, 21)
_SCORED_EVENTS = 20_000


@dataclass(frozen=True)
class Protocol:
    """Which events count, and which of their jets are offered."""

    title: str
    first_jets: int | None = None
    tags: int = 0


def protocols_of(topology: Topology) -> dict[str, Protocol]:
    """Those that each channel's literature uses."""
    published = {
        LJETS: {f"first{n}": Protocol(f"First {n} jets", n) for n in (4, 5, 6)},
        HADRONIC: {"two_tags": Protocol("Two tags or more", tags=2)},
    }
    return published.get(topology, {}) | {ALL: Protocol("All jets")}


def compared_partons(topology: Topology) -> tuple[str, ...]:
    neutrinos = (name for name in topology.named(Slot.up) if name not in topology.roles)
    return (*topology.named(Slot.b), *topology.named(Slot.w), *topology.tops, *neutrinos)


@dataclass(frozen=True)
class Offer:
    """A protocol's events."""

    rows: np.ndarray | slice
    objects: Objects  # with only the offered jets in use
    true_jets: np.ndarray  # [events, roles]

    @property
    def matched(self) -> np.ndarray:
        return (self.true_jets != NO_JET).all(axis=1)


class Truth:
    def __init__(self, sample: Sample) -> None:
        self.sample, self.topology, self.weight = (
            sample,
            sample.topology,
            sample.weight.astype(float),
        )
        self.n_jets = sample.objects.jet_counts
        tagged = sample.objects.with_flags().jets["tag"] > 0
        self.n_tags = np.diff(np.append(0, np.cumsum(tagged))[sample.objects.offsets])
        self.partons = {name: v for name, v in sample.partons.items() if np.isfinite(v).all()}
        tops = [
            np.array_split(self.partons[top], -(-len(sample) // SPAN), axis=1)
            for top in self.topology.tops
        ]
        self.partons["ttbar"] = np.concatenate(list(map(summed, *tops)), axis=1, dtype=np.float32)
        self.top_mass = float(np.median(self.partons[self.topology.tops[0]][3]))
        self.offer = cache(self._offer)

    def _offer(self, protocol: Protocol) -> Offer:
        wanted = (self.n_jets >= (protocol.first_jets or 0)) & (self.n_tags >= protocol.tags)
        rows = slice(None) if wanted.all() else np.flatnonzero(wanted)
        objects, used, true = self.sample.objects[rows], [np.zeros(0, bool)], []
        for start in range(0, max(len(objects), 1), SPAN):
            span = objects[start : start + SPAN]
            used.append(np.zeros_like(span.jet_used))
            for block in split(span, JetRange(1, protocol.first_jets or MAX_JETS))[1]:
                used[-1][block.jet_origin] = True
            found = match_flat(
                self.topology, span.jets["nearby"] * used[-1], span.jet_event, len(span)
            )
            true.append(
                np.where(found == NO_JET, NO_JET, found - span.offsets[:-1, None]).astype(np.int16)
            )
        if protocol.first_jets:
            objects = replace(objects, jet_used=np.concatenate(used))
        return Offer(rows, objects, np.concatenate(true))

    def top_of_true_jets(self, offer: Offer) -> np.ndarray:
        """The first top, for each matched event."""
        jets = offer.true_jets[offer.matched] + offer.objects.offsets[:-1][offer.matched, None]
        fields = [offer.objects.jets[name] for name in VECTOR_FIELDS]
        return summed(
            *(
                np.array([field[jets[:, role]] for field in fields])
                for role in self.topology.side(0)
            )
        )


class Outcome:
    """Columns and vectors hold NaN or NO_JET where there is no answer."""

    def __init__(self, truth: Truth, offer: Offer, method: Method, keep: tuple[str, ...]) -> None:
        """`keep` says how the names of the wanted columns and particles begin."""
        self.topology, self.offer, self.weight = truth.topology, offer, truth.weight[offer.rows]
        self.columns: Arrays = {}
        self.vectors: Arrays = {}
        for start in range(0, len(offer.objects), SPAN):
            span = offer.objects[start : start + SPAN]
            record = solve(len(span), span.span, method, has_charge=False)
            for name, values in flat_columns(record.layout(), "").items():
                if name[1:].startswith((*keep, "valid", "jet_index")):
                    self._column(name[1:], values.dtype)[start : start + SPAN] = values
        self.answered = self.columns["valid"]
        self.true = {k: v[:, offer.rows] for k, v in truth.partons.items() if k.startswith(keep)}
        self.right: Arrays = {}
        if "jet_index" in method.spec.outputs:
            chosen = np.stack(
                [self.columns[f"jet_index_{role}"] for role in self.topology.roles], axis=1
            )
            self.right = agreement(self.topology, chosen, offer.true_jets)
        if self.topology.twins:
            self._pair_up_twins()

    def _column(self, name: str, dtype: np.dtype) -> np.ndarray:
        """A vector's components are its rows, so that nothing is held twice."""
        (particle, _, field), size = name.rpartition("_"), len(self.weight)
        if field not in VECTOR_FIELDS or name.startswith("uncertainty"):
            return self.columns.setdefault(name, np.empty(size, dtype))
        vector = self.vectors.setdefault(particle, np.empty((len(VECTOR_FIELDS), size), dtype))
        return vector[VECTOR_FIELDS.index(field)]

    def _pair_up_twins(self) -> None:
        """Each reconstructed top is compared with the true one that lies nearer."""
        ours = [self.vectors[top][1:3] for top in self.topology.tops]
        true = [self.true[top][1:3] for top in self.topology.tops]
        straight, crossed = (
            sum(np.sqrt(delta_r2(*one, *other)) for one, other in zip(ours, order, strict=True))
            for order in (true, true[::-1])
        )
        twins = {name: self.topology.mirror(name) for name in self.true if name != "ttbar"}
        self.true |= {
            k: np.where(crossed < straight, self.true[v], self.true[k]) for k, v in twins.items()
        }


def permutation_scores(
    truth: Truth, offer: Offer, method: Method
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of some matched events: their rows, best scores, and [(right, wrong), bins] of shares."""
    spec, rows = method.spec, np.flatnonzero(offer.matched)
    rows = rows[:: max(-(-len(rows) // _SCORED_EVENTS), 1)]
    objects, weight = offer.objects[rows], truth.weight[offer.rows][rows]
    objects = objects if "btag_levels" in spec.inputs else objects.with_flags()
    best, counts = np.full(len(rows), np.nan), np.zeros((2, len(PROBABILITY_EDGES) - 1))
    true = offer.true_jets[rows] + objects.offsets[:-1, None]
    for block in split(objects, spec.jets, spec.jet_fields, spec.folds)[1]:
        scores = method(block, scores=True)["scores"].astype(float)
        best[block.events] = scores.max(axis=1)
        shares = np.exp(scores - best[block.events, None])
        shares /= shares.sum(axis=1, keepdims=True)
        is_true = block.jet_origin[:, None, :] == true[block.events][:, :, None]
        label = row_of(
            spec.topology,
            np.where(is_true.any(axis=2), is_true.argmax(axis=2), NO_JET),
            block.n_jets,
        )
        right = np.arange(shares.shape[1]) == label[:, None]
        for count, kind in zip(counts, (right, ~right), strict=True):
            count += np.histogram(
                shares,
                len(count),
                (0, PROBABILITY_EDGES[-1]),
                weights=weight[block.events, None] * kind,
            )[0]
    return rows[np.isfinite(best)], best[np.isfinite(best)], counts


def events_per_second(truth: Truth, method: Method) -> float:
    """From selected objects to the record, on one thread, for as many events as take a moment."""
    for size in (200, 2000, 20_000, 100_000):
        objects = truth.sample.objects[
            np.arange(0, len(truth.sample), -(-len(truth.sample) // size))
        ]
        call = partial(solve, len(objects), objects.span, method, has_charge=True)
        # The first call may pay for a session or a compilation.
        if (seconds := min(timeit.repeat(call, number=1, repeat=2))) > 0.1 or size >= len(
            truth.sample
        ):
            break
    return len(objects) / seconds
