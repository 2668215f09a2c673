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
