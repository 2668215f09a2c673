"""Operators on tensors shaped [1, channels, items, events].

With events on the last axis every operator runs on long vectors. A dense layer is one convolution,
a sum over items one matrix product, and nothing is reshaped in between. These are TensorFlow's own
operators, since those of `keras.ops` export as up to a dozen each.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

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


def clip(values: Tensor, low: float = -np.inf, high: float = np.inf) -> Tensor:
    if not is_exporting():
        return tf.clip_by_value(values, low, high)
    # As ONNX's Clip, it joins the convolution before it, and alone takes half the time of Max.
    return tf.raw_ops.ClipByValue(t=values, clip_value_min=low, clip_value_max=high)


def gather_elements(values: Tensor, index: Tensor) -> Tensor:
    """TensorFlow has no such operator; the export puts ONNX's in place of this call."""
    along_items = partial(np.take_along_axis, axis=ITEMS)
    found = tf.numpy_function(along_items, (values, index), tf.float32, stateful=False)
    return tf.ensure_shape(found, index.shape)


def constant(*values: float) -> np.ndarray:
    """One value for each channel."""
    return np.array(values, np.float32).reshape(1, -1, 1, 1)


def join(*parts: Tensor) -> Tensor:
    return tf.concat(parts, CHANNELS) if len(parts) > 1 else parts[0]


def cut(values: Tensor, *sizes: int) -> list[Tensor]:
    """Into runs of channels; without sizes, into single ones."""
    return tf.split(values, list(sizes) or values.shape[CHANNELS], CHANNELS)


def take(values: Tensor, *channels: int) -> Tensor:
    return tf.gather(values, channels, axis=CHANNELS)


def largest_of_runs(values: Tensor, length: int) -> Tensor:
    """Of each run of so many items, in one channel."""
    if is_exporting():  # five times as fast as ReduceMax, for up to 2,048 events
        return tf.nn.max_pool2d(values, (length, 1), (length, 1), "VALID", "NCHW")
    return tf.reduce_max(tf.reshape(values, (1, 1, -1, length, tf.shape(values)[-1])), ITEMS + 1)


def looked_up(table: np.ndarray, rows: Tensor) -> Tensor:
    """Each event's row of a table, as items."""
    found = tf.transpose(tf.gather(table, tf.reshape(rows, (-1,))))
    return tf.reshape(found, (1, 1, table.shape[1], -1))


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
    return tf.sign(values + 1e-30)


def fields_of(jets: Tensor) -> list[Tensor]:
    """[events, jets, fields] as one [jets, events] for each field."""
    n_jets, n_fields = tf.shape(jets)[1], jets.shape[2]
    rows = tf.transpose(tf.reshape(jets, (-1, n_jets * n_fields)))
    return tf.unstack(tf.reshape(rows, (n_jets, n_fields, -1)), n_fields, axis=1)
