"""What every reconstruction method says of itself, takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ttonnx.core.assignments import NO_JET, light_jets_by, permutations, swap_sides
from ttonnx.core.blocks import Block, JetRange
from ttonnx.core.kinematics import cartesian
from ttonnx.core.objects import JET_FIELDS, Arrays, feature_field
from ttonnx.core.topology import Topology
from ttonnx.selection.cuts import Selection

Answer = Arrays
"""A method's outputs for a Block, each with events on its first axis:

jet_index    [roles]: positions in the block, or NO_JET; all NO_JET means no answer
probability  the chosen permutation's share
scores       [permutations]: the logarithm of each one's weight, only where asked for
confidence   the chance that all roles are right
confidences  [Spec.confidences]
down         the chance that the first light jet is the down-type quark
parton       [Spec.partons, (px, py, pz, mass)]
uncertainty  [Spec.uncertainties]
fit          [(value, converged)]
"""
OUTPUTS = (
    *("jet_index", "probability", "scores", "confidence", "confidences"),
    *("down", "parton", "uncertainty", "fit"),
)
INPUTS = ("btag_levels", "jet_pt_cut")


@dataclass(frozen=True, kw_only=True)
class Spec:
    """All that the rest of ttonnx knows of a method.

    Attributes:
        inputs: Those of INPUTS that it makes use of.
        outputs: Those of OUTPUTS that it gives.
        batch_sizes: Events that it solves at a time, from its fewest jets up; the last goes on.
        batch_step: Smaller batches are filled up to a multiple of this.
        selection: The one that it was trained with.
    """

    name: str
    topology: Topology
    jets: JetRange
    outputs: tuple[str, ...]
    batch_sizes: tuple[int, ...]
    batch_step: int = 1
    inputs: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    folds: int = 1
    partons: tuple[str, ...] = ()
    confidences: tuple[str, ...] = ()
    uncertainties: tuple[str, ...] = ()
    selection: Selection = field(default_factory=Selection)

    @property
    def jet_fields(self) -> tuple[str, ...]:
        return (*JET_FIELDS, *map(feature_field, self.features))

    @property
    def scores_are_sigmoids(self) -> bool:
        """A network that scores permutations one by one has neither a confidence nor a fit."""
        return not {"confidence", "fit"} & {*self.outputs}

    def batch_size(self, n_jets: int) -> int:
        extra_jets = max(n_jets - len(self.topology.roles), 0)
        return self.batch_sizes[min(extra_jets, len(self.batch_sizes) - 1)]


class Method:
    """A way to reconstruct events, with its options set.

    `load_model` makes one. Pass it as `model=` anywhere; it can be pickled, and so travels to
    workers with a processor.

    Attributes:
        spec: What it is: its `name`, its `topology`, the `jets` that it takes, its `inputs` and
            `outputs`, and the `selection` that it was trained with.
    """

    spec: Spec

    def solve(self, block: Block, scores: bool) -> Answer:
        """The answer for at most one batch of events."""
        raise NotImplementedError

    def __call__(self, block: Block, scores: bool = False) -> Answer:
        return in_batches(self.solve, block, self.spec.batch_size(block.n_jets), scores)

    @property
    def settings(self) -> dict[str, Any]:
        """What identifies this method in an output file."""
        return {"name": self.spec.name}

    @property
    def training(self) -> dict[str, Any]:
        """The recipe and the events that it learned from, if it learned."""
        return {}

    def __repr__(self) -> str:
        return f"<ttonnx model {self.spec.name}>"


def in_batches(
    solve: Callable[[Block, bool], Answer], block: Block, size: int, scores: bool
) -> Answer:
    """So that working memory stays in the cache."""
    batches = (
        [block[i : i + size] for i in range(0, len(block), size)] if len(block) > size else [block]
    )
    parts = [
        {k: v for k, v in solve(b, scores).items() if scores or k != "scores"} for b in batches
    ]
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def in_record_order(topology: Topology, jet_index: np.ndarray, block: Block) -> np.ndarray:
    """[events, roles] indices with the harder light jets, and the harder of twin tops, first."""
    chosen = np.take_along_axis(block.jets, jet_index[:, :, None], axis=1)
    jet_index = light_jets_by(topology, jet_index, chosen[:, :, 0])
    if not topology.twins:
        return jet_index
    x, y, _, _ = cartesian(*chosen.T[:3])
    first, second = (
        np.hypot(x[roles].sum(axis=0), y[roles].sum(axis=0))
        for roles in (list(topology.side(side)) for side in (0, 1))
    )
    return np.where((first < second)[:, None], swap_sides(topology, jet_index), jet_index)


def most_tagged_b(topology: Topology, block: Block) -> np.ndarray:
    """[permutations, events]: whether one gives the b quarks as many tagged jets as any does."""
    (tag,), table = block.jet_fields("tag"), permutations(topology, block.n_jets)
    tags = sum(tag[table[:, role]] for role in topology.b_roles)
    return tags == np.minimum(tag.sum(axis=0), len(topology.b_roles))


def best_of(topology: Topology, scores: np.ndarray, block: Block) -> Answer:
    """Choose by [events, permutations] log weights; an event with no finite one has no answer."""
    best = scores.argmax(axis=1)
    peak = scores[np.arange(len(best)), best]
    solved = np.isfinite(peak)
    weights = np.exp(np.maximum(scores - np.where(solved, peak, 0)[:, None], -80))
    total = weights.sum(axis=1, dtype=float)  # in float32 the chunk's length would show
    jet_index = in_record_order(topology, permutations(topology, block.n_jets)[best], block)
    jet_index[~solved] = NO_JET
    return {"jet_index": jet_index, "probability": 1 / total, "scores": scores}
