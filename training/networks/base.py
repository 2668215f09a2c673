"""What every network offers to training and export."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from ttonnx.core.blocks import Block
from ttonnx.core.kinematics import Tensor
from ttonnx.core.objects import Arrays
from ttonnx.core.topology import topology_named
from ttonnx.methods.base import Spec
from ttonnx.methods.registry import METHODS
from ttonnx.training.networks.layers import Scaler
from ttonnx.training.recipe import Recipe

Tensors = dict[str, Tensor]


class Network(keras.Model):
    """`inputs` are those of the ONNX graph. `truth` has, with events first:

    jets        each role's true jet, or NO_JET
    partons     (pT, η, φ, mass) of `true_partons`; NaN where it is not known
    knows_down  whether the first light role is the down-type quark
    whole       0 for an event that was cut down to its first jets
    confidence_weight, sets_confidence, sets_spectrum: how the recipe uses the event's file
    """

    true_partons: tuple[str, ...] = ()
    truncations: tuple[int, ...] = ()  # it also learns from only so many of an event's jets
    learns_unmatched = True
    mixes_multiplicities = False  # whether a batch has them all, padded with zeros

    def __init__(self, recipe: Recipe, **spec: Any) -> None:
        super().__init__(name="network")
        self.recipe = recipe
        self.spec = Spec(
            name=recipe.model,
            topology=topology_named(METHODS[recipe.model].channel),
            features=tuple(recipe.features),
            folds=recipe.folds,
            selection=recipe.selection,
            **spec,
        )

    def infer(self, inputs: Tensors) -> Tensors:
        """The outputs of the exported graph."""
        raise NotImplementedError

    def event_losses(self, inputs: Tensors, truth: Tensors, training: bool = False) -> Tensor:
        raise NotImplementedError

    def adapt(self, inputs: Arrays, truth: Arrays) -> None:
        """Fit the scalers to a batch of typical events."""
        raise NotImplementedError

    def further_truth(self, block: Block, truth: Arrays, rng: np.random.Generator | None) -> Arrays:
        """What else `event_losses` needs of a batch; `rng` is there in training."""
        return {}

    def uncalibrated(self, inputs: Tensors, truth: Tensors) -> Tensors:
        """What `calibrate` needs, with events last; nothing if there is nothing to calibrate."""
        return {}

    def calibrate(self, events: Arrays, weights: Arrays) -> None:
        raise NotImplementedError

    def all_layers(self) -> Iterator[keras.Layer]:
        return iter(self._flatten_layers(include_self=False))

    def scaler(self) -> dict[str, dict[str, list[float]]]:
        """Every scaler's parameters: it computes (x - offset) / scale."""
        return {
            layer.name: {key: getattr(layer, key).numpy().tolist() for key in ("offset", "scale")}
            for layer in self.all_layers()
            if isinstance(layer, Scaler)
        }
