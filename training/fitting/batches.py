"""A Sample split by event, and cut into varied, labelled batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from typing import Literal

import numpy as np

from ttonnx.core.assignments import NO_JET
from ttonnx.core.blocks import Block, JetRange, split
from ttonnx.core.objects import JET_FIELDS, MEDIUM_LEVEL, Arrays
from ttonnx.core.statistics import scrambled
from ttonnx.training.fitting.variation import Varied, scaled, vary
from ttonnx.training.networks import Network
from ttonnx.training.recipe import FileUse, Recipe
from ttonnx.truth.matching import match_dense
from ttonnx.truth.sample import Sample

Part = Literal["train", "validation", "test"]
CALIBRATED = ("confidence", "spectrum")
_SHARD = 200_000  # events that are varied and regrouped at a time


def in_part(numbers: np.ndarray, part: Part, recipe: Recipe, fold: int) -> np.ndarray:
    """With folds, a network's test events are the fold that it will score."""
    position = scrambled(numbers) / 2.0**64
    validation = position < recipe.validation_fraction
    if recipe.folds > 1:
        test = numbers % recipe.folds == fold
    else:
        test = ~validation & (position >= 1 - recipe.test_fraction)
    return {"train": ~test & ~validation, "validation": ~test & validation, "test": test}[part]


def file_uses(recipe: Recipe, names: Sequence[str]) -> list[FileUse]:
    """For each file, the first of the recipe's entries that fits its name."""
    for use in recipe.files:
        if not any(fnmatch(name, use.pattern) for name in names):
            raise ValueError(f"the recipe's pattern {use.pattern!r} fits none of the files")
    inherited = {key: getattr(recipe, key) for key in ("redraw_btag", "spin_correlations")}
    entries = [use.model_dump(exclude_none=True) for use in (*recipe.files, FileUse(pattern="*"))]
    uses = [FileUse(**inherited | entry) for entry in entries]
    return [next(use for use in uses if fnmatch(name, use.pattern)) for name in names]


@dataclass(frozen=True)
class Batch:
    inputs: Arrays
    truth: Arrays
    weight: np.ndarray  # signed, with a mean magnitude of about 1


class Batches:
    def __init__(
        self, sample: Sample, uses: Sequence[FileUse], network: Network, part: Part, fold: int = 0
    ) -> None:
        self._sample, self._network, self._recipe = sample, network, network.recipe
        recipe = self._recipe
        self._uses: Arrays = {  # by file
            "confidence_weight": np.array([use.confidence_weight for use in uses], np.float32),
            "share": np.array([use.share for use in uses]),
            "pt": recipe.jet_pt_scale * np.array([use.jet_pt_scale for use in uses]),
            "mass": recipe.jet_mass_scale * np.array([use.jet_mass_scale for use in uses]),
            "redraw": np.array([use.redraw_btag for use in uses]),
        } | {
            key: np.array([key in use.calibrate for use in uses], np.float32) for key in CALIBRATED
        }
        self._rows = np.flatnonzero(in_part(sample.numbers, part, self._recipe, fold))
        self._unit_weight = np.abs(sample.weight).mean(dtype=float) or 1.0

    def __len__(self) -> int:
        return len(self._rows)

    def count_matched(self) -> int:
        return sum(
            int(np.sum((truth["jets"] != NO_JET).all(axis=1)))
            for start in range(0, len(self), _SHARD)
            for _, truth in self._labelled(self._rows[start : start + _SHARD], None)
        )

    def nominal(self, at_most: int = _SHARD, calibrating: bool = False) -> Iterator[Batch]:
        """Unvaried events, thinned evenly if there are too many."""
        rows = self._rows
        if calibrating:
            rows = rows[
                np.sum([self._uses[key] for key in CALIBRATED], axis=0)[self._sample.file[rows]] > 0
            ]
        rows = rows[:: max(-(-len(rows) // at_most), 1)]
        for block, truth in self._labelled(rows, None):
            size = max(self._recipe.batch_size, 256) if self._network.learns_unmatched else 256
            for start in range(0, len(block), size):
                yield self._batch(
                    block, truth, np.arange(start, min(start + size, len(block))), None
                )

    def shuffled(self, rng: np.random.Generator) -> Iterator[tuple[float, Batch]]:
        """One epoch's batches, each with the share of the epoch that it completes."""
        share = self._uses["share"][self._sample.file[self._rows]]
        rows = rng.permutation(np.repeat(self._rows, (share + rng.random(len(share))).astype(int)))
        shards = np.array_split(rows, max(-(-len(rows) // _SHARD), 1))
        for done, shard in enumerate(shards):
            plan = []
            for block, truth in self._labelled(shard, rng):
                order, size = rng.permutation(len(block)), self._recipe.batch_size
                plan += [(block, truth, order[i : i + size]) for i in range(0, len(order), size)]
            for step, position in enumerate(rng.permutation(len(plan))):
                block, truth, chosen = plan[position]
                yield (
                    (done + (step + 1) / len(plan)) / len(shards),
                    self._batch(block, truth, chosen, rng),
                )

    def typical(self, count: int = 20_000) -> Batch:
        """Varied events of one shape, to fit scalers to."""
        rng = np.random.default_rng(0)
        groups = self._labelled(rng.permutation(self._rows)[: 3 * count], rng)
        spare = len(self._sample.topology.roles) - 1
        block, truth = max(
            groups, key=lambda each: len(each[0]) * max(each[0].n_jets - spare, 0) ** 2
        )
        return self._batch(block, truth, rng.permutation(len(block))[:count], None)

    def _labelled(
        self, rows: np.ndarray, rng: np.random.Generator | None
    ) -> list[tuple[Block, Arrays]]:
        """The events by their number of jets; varied if there is a generator."""
        sample, recipe, network = self._sample[rows], self._recipe, self._network
        file = sample.file[sample.objects.jet_event]
        sample = replace(
            sample, objects=scaled(sample.objects, self._uses["pt"][file], self._uses["mass"][file])
        )
        varied = vary(sample, recipe, network.spec, self._uses["redraw"][sample.file], rng)
        groups = self._groups(varied, network.spec.jets, network.learns_unmatched, whole=True)
        for n_jets in network.truncations if rng else ():
            groups += self._groups(varied, JetRange(n_jets + 1, n_jets), False, whole=False)
        shapes: dict[int, list[tuple[Block, Arrays]]] = {}
        for block, truth in groups:
            n_jets = network.spec.jets.most if network.mixes_multiplicities else block.n_jets
            padding = [(0, 0), (0, n_jets - block.n_jets), (0, 0)]
            block = replace(block, jets=np.pad(block.jets, padding), jet_origin=block.events)
            shapes.setdefault(n_jets, []).append((block, truth))
        return [
            (
                replace(blocks[0], **_joined([vars(block) for block in blocks])),
                _joined(truths),
            )
            for blocks, truths in (zip(*same, strict=True) for same in shapes.values())
        ]

    def _groups(
        self, varied: Varied, jets: JetRange, unmatched: bool, whole: bool
    ) -> list[tuple[Block, Arrays]]:
        sample, groups = varied.sample, []
        for block in split(sample.objects, jets, self._network.spec.jet_fields)[1]:
            true = match_dense(sample.topology, sample.objects.jets["nearby"][block.jet_origin])
            if not unmatched:
                matched = (true != NO_JET).all(axis=1)
                block, true = block[matched], true[matched]
            rows = block.events
            flags = ~varied.has_levels[rows]
            block.jets[flags, :, JET_FIELDS.index("tag")] /= MEDIUM_LEVEL
            partons = [sample.partons[name][:, rows].T for name in self._network.true_partons]
            truth = {
                "jets": true.astype(np.int32),
                "knows_down": sample.knows_down[rows].astype(np.float32),
                "whole": np.full(len(rows), whole, np.float32),
                "weight": (sample.weight[rows] / self._unit_weight).astype(np.float32),
                "btag_levels": (~flags).astype(np.float32),
                "jet_pt_cut": varied.cut[rows],
                "confidence_weight": self._uses["confidence_weight"][sample.file[rows]],
                **{f"sets_{key}": self._uses[key][sample.file[rows]] for key in CALIBRATED},
            } | ({"partons": np.stack(partons, axis=1)} if partons else {})
            groups += [(replace(block, tag_levels=False), truth)] * bool(len(block))
        return groups

    def _batch(
        self, block: Block, truth: Arrays, rows: np.ndarray, rng: np.random.Generator | None
    ) -> Batch:
        block, truth = block[rows], {name: values[rows] for name, values in truth.items()}
        inputs = block.inputs(self._sample.topology) | {
            name: truth.pop(name) for name in self._network.spec.inputs
        }
        weight = truth.pop("weight")
        return Batch(inputs, truth | self._network.further_truth(block, truth, rng), weight)


def _joined(parts: Sequence[Arrays]) -> Arrays:
    names = [name for name, values in parts[0].items() if isinstance(values, np.ndarray)]
    return {name: np.concatenate([part[name] for part in parts]) for name in names}
