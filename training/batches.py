"""A Sample split by event, and cut into varied, labelled batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ttonnx.blocks import Block, split
from ttonnx.files import FileError
from ttonnx.methods import load_model
from ttonnx.objects import Objects
from ttonnx.permutations import MIN_JETS, row_of, with_spare_jets
from ttonnx.sample import Sample
from ttonnx.training.networks import Network, PermutationNetwork
from ttonnx.training.recipe import Recipe
from ttonnx.truth import match

Part = Literal["train", "validation", "test"]
_B_QUARKS = 0b11  # in a Sample's `nearby` bits
_TEACHER_TEMPERATURE = 2.5


def _uniform_hash(numbers: np.ndarray) -> np.ndarray:
    """SplitMix64: unrelated to the order of the files, the seed and `number % folds`."""
    bits = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return (bits ^ bits >> np.uint64(31)) / 2.0**64


def in_part(numbers: np.ndarray, part: Part, recipe: Recipe, fold: int) -> np.ndarray:
    """With folds, a network's test events are the fold that it will score."""
    position = _uniform_hash(numbers)
    validation = position < recipe.validation_fraction
    if recipe.folds > 1:
        test = numbers % recipe.folds == fold
    else:
        test = ~validation & (position >= 1 - recipe.test_fraction)
    return {"train": ~test & ~validation, "validation": ~test & validation, "test": test}[part]


@dataclass(frozen=True)
class Batch:
    block: Block
    true_jets: np.ndarray
    inputs: tuple[np.ndarray, np.ndarray, np.ndarray]
    targets: dict[str, np.ndarray]
    weight: np.ndarray  # signed, with mean magnitude 1


@dataclass(frozen=True)
class _Pool:
    """Events that share a batch shape: (group, row) in the Sample, cut to `n_jets`."""

    n_jets: int
    group: np.ndarray
    row: np.ndarray
    whole: bool


class Batches:
    def __init__(self, sample: Sample, network: Network, part: Part, fold: int = 0) -> None:
        self._sample, self._network, self._recipe = sample, network, network.recipe
        self._teacher = load_model(network.recipe.teacher) if network.recipe.teacher else None
        if (teacher := self._teacher) and not (
            teacher.has_scores
            and not teacher.features
            and teacher.min_jets <= network.max_jets <= teacher.max_jets
        ):
            raise FileError(
                f"{self._recipe.teacher}: a teacher must score {network.max_jets} jets, "
                "with no extra features"
            )
        rows = {
            n: np.flatnonzero(in_part(events["number"], part, self._recipe, fold)).astype(np.int32)
            for n, events in sample.groups.items()
        }
        total = sum(np.abs(sample.groups[n]["weight"][r]).sum(dtype=float) for n, r in rows.items())
        self._unit_weight = total / max(sum(map(len, rows.values())), 1) or 1.0

        def matched(n_jets: int, at_least: int) -> dict[int, np.ndarray]:
            return {
                n: r[match(sample.groups[n]["nearby"][r, :n_jets])[:, 0] >= 0]
                for n, r in rows.items()
                if n >= at_least
            }

        if isinstance(network, PermutationNetwork):
            pools = [(network.max_jets, matched(network.max_jets, network.max_jets), True)]
        elif not network.assigns_jets:
            pools = [(network.max_jets, rows, True)]
        else:
            pools = [(n, {n: r}, True) for n, r in rows.items()]
            if part == "train":  # analyses often offer only the first few jets
                pools += [(n, matched(n, n + 1), False) for n in (4, 5, 6)]
        self._pools = [
            _Pool(
                n_jets,
                np.concatenate([np.full(len(r), n, np.int8) for n, r in chosen.items()]),
                np.concatenate(list(chosen.values())),
                whole,
            )
            for n_jets, chosen, whole in pools
            if any(map(len, chosen.values()))
        ]
        self.n_events = sum(len(pool.row) for pool in self._pools if pool.whole)
        self.n_matched = self.n_events
        if network.has_confidence:
            self.n_matched = sum(map(len, matched(network.max_jets, MIN_JETS).values()))

    def __len__(self) -> int:
        return sum(-(-len(pool.row) // self._recipe.batch_size) for pool in self._pools)

    def nominal(self, at_most: int) -> Iterator[Batch]:
        """Unvaried events with all their permutations, thinned evenly if there are too many."""
        stride, size = -(-self.n_events // at_most), self._recipe.batch_size
        for pool in (pool for pool in self._pools if pool.whole):
            chosen = np.arange(0, len(pool.row), stride)
            for start in range(0, len(chosen), size):
                yield self._batch(pool, chosen[start : start + size], None)

    def shuffled(self, rng: np.random.Generator) -> Iterator[Batch]:
        size, plan = self._recipe.batch_size, []
        for pool in self._pools:
            order = rng.permutation(np.arange(len(pool.row), dtype=np.int32))
            plan += [(pool, order[start : start + size]) for start in range(0, len(order), size)]
        for position in rng.permutation(len(plan)):
            pool, chosen = plan[position]
            yield self._batch(pool, chosen, rng)

    def typical_events(self, count: int = 20_000) -> dict[str, np.ndarray]:
        """Events of one shape, to fit scalers to."""
        pool = max(
            self._pools, key=lambda pool: len(pool.row) * (pool.n_jets - 3) ** 2 * pool.whole
        )
        return self._gather(pool, np.random.default_rng(0).permutation(len(pool.row))[:count])

    def _gather(self, pool: _Pool, chosen: np.ndarray) -> dict[str, np.ndarray]:
        events: dict[str, np.ndarray] = {}
        groups = pool.group[chosen]
        for group in np.unique(groups):
            here = groups == group
            source = self._sample.groups[group][pool.row[chosen[here]]]
            for name in source.dtype.names or ():
                values = source[name]
                if name in ("jets", "nearby"):
                    shape = (len(chosen), pool.n_jets, *values.shape[2:])
                    table = events.setdefault(name, np.zeros(shape, values.dtype))
                    table[here, :group] = values[:, : pool.n_jets]
                else:
                    shape = (len(chosen), *values.shape[1:])
                    events.setdefault(name, np.zeros(shape, values.dtype))[here] = values
        events["jets"] = events["jets"].astype(np.float32)
        events["jets"][:, :, 3] *= self._recipe.jet_mass_scale / self._recipe.jet_pt_scale
        _scale_jets(events, np.float32(self._recipe.jet_pt_scale))
        return events

    def _batch(self, pool: _Pool, chosen: np.ndarray, rng: np.random.Generator | None) -> Batch:
        size, events = len(chosen), self._gather(pool, chosen)
        if rng is not None:
            _vary(events, self._recipe, rng)
            if not self._network.has_confidence:
                _restore_order(events)
        weight = (events["weight"] / self._unit_weight).astype(np.float32)
        jets, lepton, met = events["jets"], events["lepton"], events["met"]
        block = Block(
            np.arange(size), jets, np.indices(jets.shape[:2])[1], lepton, met, events["number"]
        )
        true_jets = match(events["nearby"])
        label = row_of(true_jets, pool.n_jets)
        # A negative weight would reward unbounded errors; magnitudes keep the loss bounded below.
        targets = {"weight": np.abs(weight) / self._recipe.batch_size}
        if isinstance(self._network, PermutationNetwork):
            jets, targets["target"] = self._permuted(block, label, rng)
        else:
            whole = np.full(size, pool.whole, np.float32)
            targets |= {
                "label": label,
                "whole": whole,
                "partons": events["partons"].astype(np.float32),
            }
        return Batch(block, true_jets, (jets, lepton, met), targets, weight)

    def _permuted(
        self, block: Block, label: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The jets of each permutation to learn from, and the output that it should get."""
        table = with_spare_jets(block.n_jets)
        target = (np.arange(len(table)) == label[:, None]).astype(np.float32)
        priority = 100 * target
        if self._teacher is not None and rng is not None:
            scores = self._teacher(block, scores=True).scores
            assert scores is not None
            scores = scores - scores.max(axis=1, keepdims=True)
            target = np.exp(np.maximum(scores, -30))
            target /= target.sum(axis=1, keepdims=True)
            priority = np.where(scores == 0, 100, scores / _TEACHER_TEMPERATURE)
        rows = np.broadcast_to(np.arange(len(table)), target.shape)
        if rng is not None and self._recipe.permutations:
            # Gumbel noise samples without replacement: mostly the hard ones, at times any.
            rows = np.argsort(-priority - rng.gumbel(size=target.shape))[
                :, : self._recipe.permutations
            ]
        jets = block.jets[np.arange(len(block))[:, None, None], table[rows]]
        return jets, np.take_along_axis(target, rows, axis=1)


def _scale_jets(events: dict[str, np.ndarray], factor: np.ndarray | np.float32) -> None:
    """Scale pT and mass, and let the missing momentum balance the change."""
    jets, met = events["jets"], events["met"]
    if np.all(factor == 1):
        return
    change = jets[:, :, 0] * (factor - 1)
    x = met[:, 0] * np.cos(met[:, 1]) - (change * np.cos(jets[:, :, 2])).sum(axis=1)
    y = met[:, 0] * np.sin(met[:, 1]) - (change * np.sin(jets[:, :, 2])).sum(axis=1)
    met[:, 0], met[:, 1] = np.hypot(x, y), np.arctan2(y, x)
    jets[:, :, 0] *= factor
    jets[:, :, 3] *= factor


def _vary(events: dict[str, np.ndarray], recipe: Recipe, rng: np.random.Generator) -> None:
    """Give each event a detector of its own."""
    shape = events["nearby"].shape
    scale = 1 + recipe.vary_scale * rng.triangular(-1, 0, 1, (shape[0], 1))
    smear = np.exp(recipe.vary_resolution * rng.random((shape[0], 1)) * rng.standard_normal(shape))
    _scale_jets(events, (scale * smear).astype(np.float32))
    shift, draw = recipe.vary_btag * rng.uniform(-1, 1, (shape[0], 1)), rng.random(shape)
    tags = events["jets"][:, :, 4]
    tags[draw < -shift] = 0
    # About one b jet in three is untagged, so twice the chance gives the same change upwards.
    tags[(draw < 2 * shift) & (events["nearby"] & _B_QUARKS > 0)] = 1


def _restore_order(events: dict[str, np.ndarray]) -> None:
    jets = events["jets"]
    count, n_jets, _ = jets.shape
    flat = np.ascontiguousarray(jets.reshape(count * n_jets, -1).T)
    present = np.ones(count, bool)
    objects = Objects(
        np.full(count, n_jets), flat, flat[0] > 0, events["lepton"].T, present, events["met"].T
    )
    for block in split(objects, MIN_JETS, n_jets)[1]:
        jets[block.events, : block.n_jets] = block.jets
        nearby = events["nearby"][block.events[:, None], block.jet_origin]
        events["nearby"][block.events, : block.n_jets] = nearby
