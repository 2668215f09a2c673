"""Layers and features for tensors shaped [1, channels, items, events]."""

from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from ttonnx.core.kinematics import Tensor
from ttonnx.training.networks.tensors import CHANNELS, clip, cut, join, mix, take

Parts = Mapping[str, Tensor]
# m² and pT² from the squares of (px, py, pz, E)
SQUARES = np.array([[-1, -1, -1, 1], [1, 1, 0, 0]], np.float32)


class Scaler(keras.Layer):
    def __init__(self, shape: tuple[int, ...], name: str) -> None:
        super().__init__(name=name)
        self.offset = fixed_weight(self, "offset", np.zeros(shape))
        self.scale = fixed_weight(self, "scale", np.ones(shape))
        self.built = True

    def set(self, offset: np.ndarray, scale: np.ndarray) -> None:
        """A constant input keeps a scale of one."""
        self.offset.assign(offset)
        self.scale.assign(np.where(scale > 1e-5 * (np.abs(offset) + 0.1), scale, 1))

    def call(self, values: Tensor) -> Tensor:
        return (values - self.offset) / self.scale


def fixed_weight(layer: keras.Layer, name: str, start: float | np.ndarray) -> keras.Variable:
    weight = layer.add_weight(np.shape(start), "zeros", trainable=False, name=name)
    weight.assign(start)
    return weight


class Dense(keras.Layer):
    """A dense layer on named runs of channels; it takes its size from its first inputs.

    The names let a network with more inputs or outputs start from one with fewer. `raw` inputs are
    standardised, by a scaler that folds into the weights.
    """

    def __init__(self, name: str, outputs: int | dict[str, int], relu: bool = True) -> None:
        super().__init__(name=name)
        self.rows = tuple(({"": outputs} if isinstance(outputs, int) else outputs).items())
        self.columns: tuple[tuple[str, int], ...] = ()
        self.relu, self.plain, self.adapting = relu, False, False
        self.scaler: Scaler | None = None

    @property
    def size(self) -> int:
        return sum(size for _, size in self.rows)

    def _create(self, raw: Parts, learned: Parts) -> None:
        self.columns = tuple((name, v.shape[CHANNELS]) for name, v in {**raw, **learned}.items())
        inputs = sum(size for _, size in self.columns)
        start = keras.initializers.RandomNormal(0, np.sqrt((2.0 if self.relu else 0.5) / inputs))
        self.kernel = self.add_weight((self.size, inputs), start, name="kernel")
        self.bias = self.add_weight((self.size,), keras.initializers.Constant(0.01), name="bias")
        if raw:
            scaled = sum(values.shape[CHANNELS] for values in raw.values())
            self.scaler = Scaler((scaled,), f"{self.name.rstrip('0123456789')}_inputs")
        self.built = True

    def folded(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel and the bias for unscaled inputs."""
        if not self.columns:
            self._create({}, {"": values})
        kernel, bias = tf.convert_to_tensor(self.kernel), tf.convert_to_tensor(self.bias)
        if self.scaler is None:
            return kernel, bias
        scaled = self.scaler.scale.shape[0]
        if self.adapting:
            seen = values.numpy()[0, :scaled].astype(float)
            self.scaler.set(seen.mean(axis=(1, 2)), seen.std(axis=(1, 2)))
        rest = [(0, kernel.shape[1] - scaled)]
        kernel = kernel / tf.pad(self.scaler.scale, rest, constant_values=1)
        return kernel, bias - tf.reduce_sum(kernel * tf.pad(self.scaler.offset, rest), axis=1)

    def __call__(self, raw: Parts | None = None, **learned: Tensor) -> Tensor:
        if not self.columns:
            self._create(raw or {}, learned)
        values = join(*(raw or {}).values(), *learned.values())
        kernel, bias = self.folded(values)
        values = mix(kernel, values, bias)
        if not self.relu:
            return values
        # Plain ReLU is faster, but in layers this narrow it loses half the units of a fresh start.
        return tf.nn.relu(values) if self.plain else tf.nn.leaky_relu(values, 0.1)


def project(values: Tensor, layers: Mapping[str, Dense]) -> dict[str, Tensor]:
    """Several linear layers on the same input, as one operator."""
    kernels, biases = zip(*(layer.folded(values) for layer in layers.values()), strict=True)
    together = mix(tf.concat(kernels, 0), values, tf.concat(biases, 0))
    return dict(zip(layers, cut(together, *(each.size for each in layers.values())), strict=True))


def squares(vectors: Tensor, matrix: np.ndarray = SQUARES) -> Tensor:
    # The floor hides rounding noise near zero, which roots would magnify.
    return clip(mix(matrix, vectors * vectors), 25.0)


def roots(squared: Tensor) -> Tensor:
    """√m and √pT: as compressive as a logarithm needs to be, at half its cost."""
    return tf.sqrt(tf.sqrt(squared))


def resonance(root_mass: Tensor, mass: float, width: float) -> Tensor:
    """A peak at `mass`, which a narrow layer would otherwise spend several units on."""
    distance = root_mass - mass**0.5
    return tf.math.reciprocal(distance * distance + width**2 / (4 * mass))


def velocity(vectors: Tensor) -> Tensor:
    """tanh of the rapidity."""
    return take(vectors, 2) / take(vectors, 3)


def motion(vectors: Tensor) -> Tensor:
    """√m, √pT and the velocity along the beam."""
    return join(roots(squares(vectors)), velocity(vectors))
