"""Layers and features for tensors shaped [items, channels, events].

With events on the last axis, a gather copies whole rows and every operator runs on long vectors.
"""

import keras
import numpy as np
from keras import ops

from ttonnx.kinematics import Tensor
from ttonnx.training.networks.base import Scaler

# m² and pT² from the squares of (px, py, pz, E)
SQUARES = np.array([[-1, -1, -1, 1], [1, 1, 0, 0]], np.float32)


class Dense(keras.Layer):
    """A dense layer on the channels. A scaler for its leading inputs folds into the weights."""

    def __init__(
        self, inputs: int, outputs: int, name: str, relu: bool = True, scaler: Scaler | None = None
    ) -> None:
        super().__init__(name=name)
        self.relu = relu
        spread = np.sqrt((2.0 if relu else 0.5) / inputs)
        self.kernel = self.add_weight(
            shape=(outputs, inputs),
            initializer=keras.initializers.RandomNormal(0, spread),
            name="kernel",
        )
        self.bias = self.add_weight(
            shape=(outputs,), initializer=keras.initializers.Constant(0.01), name="bias"
        )
        self.scaler = scaler
        self.adapting = False
        self.built = True

    def call(self, *parts: Tensor) -> Tensor:
        values = ops.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
        kernel, bias = self.kernel, self.bias
        if self.scaler is not None:
            scaled = self.scaler.scale.shape[0]
            if self.adapting:
                seen = ops.convert_to_numpy(values)[:, :scaled].astype(float)
                self.scaler.set(seen.mean(axis=(0, 2)), seen.std(axis=(0, 2)))
            rest = [(0, kernel.shape[1] - scaled)]
            kernel = kernel / ops.pad(self.scaler.scale, rest, constant_values=1)
            bias = bias - ops.sum(kernel * ops.pad(self.scaler.offset, rest), axis=1)
        values = ops.matmul(kernel, values) + bias[:, None]
        # In layers this narrow, plain ReLU loses half its units early in training.
        return ops.leaky_relu(values, 0.1) if self.relu else values


def roots(vectors: Tensor, squares: np.ndarray = SQUARES) -> Tensor:
    """√m and √pT of four-vectors: as compressive as a logarithm needs to be, at half its cost."""
    # The floor hides rounding noise near zero, which the roots would magnify.
    return ops.sqrt(ops.sqrt(ops.maximum(ops.matmul(squares, vectors * vectors), 25.0)))


def resonance(root_mass: Tensor, mass: float, width: float) -> Tensor:
    """A peak at `mass`, which a narrow layer would otherwise spend several units on."""
    distance = root_mass - mass**0.5
    return ops.reciprocal(distance * distance + width**2 / (4 * mass))


def velocity(vectors: Tensor) -> Tensor:
    """tanh of the rapidity."""
    return vectors[:, 2:3] / vectors[:, 3:]
