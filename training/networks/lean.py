"""Operators whose `keras.ops` versions export badly from TensorFlow."""

import keras
import tensorflow as tf
from keras import ops

from ttonnx.kinematics import Tensor

_ON_TENSORFLOW = keras.backend.backend() == "tensorflow"


def gather(items: Tensor, index: Tensor) -> Tensor:
    """ops.take wraps negative indices first: a dozen ONNX operators each time."""
    return tf.gather(items, index) if _ON_TENSORFLOW else ops.take(items, index, axis=0)


def argmax(scores: Tensor) -> Tensor:
    """ops.argmax inspects sign bits, which ONNX cannot express."""
    return tf.argmax(scores, 0, tf.int32) if _ON_TENSORFLOW else ops.argmax(scores, axis=0)


def sign(values: Tensor) -> Tensor:
    """±1, never 0."""
    return 1 - 2 * ops.cast(values < 0, "float32")


def fields_of(jets: Tensor) -> list[Tensor]:
    """[events, jets, fields] as one [jets, events] for each field.

    Here and below: onnxruntime transposes a matrix many times faster than three axes.
    """
    events, n_jets, n_fields = ops.shape(jets)
    rows = ops.transpose(ops.reshape(jets, (-1, n_jets * n_fields)))
    return ops.unstack(ops.reshape(rows, (n_jets, n_fields, events)), n_fields, axis=1)


def events_first(fields: list[Tensor], n_items: int) -> Tensor:
    """The reverse: one [items, events] for each field, as [events, items, fields]."""
    rows = ops.reshape(ops.stack(fields, axis=1), (n_items * len(fields), -1))
    return ops.reshape(ops.transpose(rows), (-1, n_items, len(fields)))
