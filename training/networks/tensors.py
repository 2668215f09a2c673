"""Operators on tensors shaped [1, channels, items, events].

With events on the last axis every operator runs on long vectors. A dense layer is one convolution,
a sum over items one matrix product, and nothing is reshaped in between. These are TensorFlow's own
operators, since those of `keras.ops` export as up to a dozen each.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import tensorflow as tf

from ttonnx.core.kinematics import Tensor

CHANNELS, ITEMS = 1, 2
_exporting = ContextVar("exporting", default=False)


@contextmanager
def exporting() -> Iterator[None]:
    """Trace the forms that onnxruntime runs fastest, in place of those that train fastest."""
    token = _exporting.set(True)
    try:
        yield
    finally:
        _exporting.reset(token)


def is_exporting() -> bool:
    return _exporting.get()


def constant(*values: float) -> np.ndarray:
    """One value for each channel."""
    return np.array(values, np.float32).reshape(1, -1, 1, 1)


def join(*parts: Tensor) -> Tensor:
    return tf.concat(parts, CHANNELS) if len(parts) > 1 else parts[0]


def cut(values: Tensor, *sizes: int) -> list[Tensor]:
    """Into runs of channels; without sizes, into single ones."""
    return tf.split(values, list(sizes) or values.shape[CHANNELS], CHANNELS)


def mix(kernel: Tensor, values: Tensor, bias: Tensor = None) -> Tensor:
    """Linear combinations of the channels, by an [outputs, inputs] kernel."""
    kernel = tf.cast(kernel, tf.float32)
    if is_exporting():
        values = tf.nn.conv2d(values, tf.transpose(kernel)[None, None], 1, "VALID", "NCHW")
        return values if bias is None else tf.nn.bias_add(values, bias, "NCHW")
    flat = tf.matmul(kernel, tf.reshape(values, (kernel.shape[1], -1)))
    flat = flat if bias is None else flat + bias[:, None]
    return tf.reshape(flat, (1, kernel.shape[0], tf.shape(values)[ITEMS], -1))


def over_items(matrix: Tensor, values: Tensor) -> Tensor:
    """Linear combinations of the items."""
    return tf.matmul(tf.cast(matrix, tf.float32), values)


def flat(values: Tensor, channels: int) -> Tensor:
    """Everything that an event has, as the channels of one item."""
    return tf.reshape(values, (1, channels, 1, -1))


def event_channels(*tables: Tensor) -> Tensor:
    """From tables of [events, fields]."""
    rows = tf.concat([tf.transpose(table) for table in tables], 0)
    return flat(rows, rows.shape[0])


def events_first(values: Tensor, *shape: int) -> Tensor:
    """As [events, *shape]; onnxruntime transposes a matrix many times faster than more axes."""
    if not shape:
        return tf.reshape(values, (-1,))
    rows = tf.transpose(tf.reshape(values, (int(np.prod(shape)), -1)))
    return tf.reshape(rows, (-1, *shape)) if len(shape) > 1 else rows


def sign(values: Tensor) -> Tensor:
    """±1, never 0."""
    return 1 - 2 * tf.cast(values < 0, tf.float32)


def fields_of(jets: Tensor) -> list[Tensor]:
    """[events, jets, fields] as one [jets, events] for each field."""
    n_jets, n_fields = tf.shape(jets)[1], jets.shape[2]
    rows = tf.transpose(tf.reshape(jets, (-1, n_jets * n_fields)))
    return tf.unstack(tf.reshape(rows, (n_jets, n_fields, -1)), n_fields, axis=1)
