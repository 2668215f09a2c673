"""Rising, piecewise-linear corrections, fitted after training."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from ttonnx.core.kinematics import Tensor
from ttonnx.core.objects import Arrays
from ttonnx.training.networks.layers import fixed_weight
from ttonnx.training.networks.tensors import over_items


def straight_lines(
    lowest: Sequence[float],
    n_knots: int,
    slope: np.ndarray | float = 1.0,
    offset: np.ndarray | float = 0.0,
) -> Arrays:
    """One group's tables for slope · value + offset, of values above `lowest`."""
    ones = np.ones(len(lowest))
    return {
        "knots": np.outer(lowest, np.ones(n_knots)),
        "slopes": np.outer(slope * ones, np.eye(n_knots)[0]),
        "intercepts": offset * ones,
    }


class Map(keras.Layer):
    """intercept + Σ slope · max(value, knot), for each channel and each group of events."""

    def __init__(self, name: str, groups: int, lowest: Sequence[float], n_knots: int) -> None:
        super().__init__(name=name)
        self.knots, self.slopes, self.intercepts = (
            fixed_weight(self, name, np.array([table] * groups))
            for name, table in straight_lines(lowest, n_knots).items()
        )
        self.built = True

    def __call__(self, values: Tensor, group: Tensor) -> Tensor:
        tables = (
            self.knots[:, :, :, None],
            self.slopes[:, :, None],
            self.intercepts[:, :, None, None],
        )
        knots, slopes, intercepts = (tf.gather(table, group) for table in tables)
        return over_items(slopes, tf.maximum(values, knots)) + intercepts

    def set(self, group: int, channel: int, x: np.ndarray, y: np.ndarray) -> None:
        """Through these points, and on with a slope of one, which bends no resonance out there."""
        # Knots that nearly coincide would need slopes that float32 cannot cancel.
        distinct = np.append(True, np.diff(x) > 1e-3 * (x[-1] - x[1]) + 1e-4)
        y = np.interp(x, x[distinct], y[distinct])
        slopes = np.diff(np.append(np.diff(y) / np.maximum(np.diff(x), 1e-9), 1.0), prepend=0)
        for weight, entry in (
            (self.knots, x),
            (self.slopes, slopes),
            (self.intercepts, y[0] - slopes @ x),
        ):
            table = weight.numpy()
            table[group, channel] = entry
            weight.assign(table)
