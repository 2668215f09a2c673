"""Keras networks to an ONNX graph, through tf2onnx."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from keras import ops
from onnx import helper, numpy_helper

from ttonnx.kinematics import Tensor
from ttonnx.training.networks import Network

OPSET = 17


def infer_in_folds(
    networks: Sequence[Network], inputs: Sequence[Tensor], numbers: Tensor
) -> dict[str, Tensor]:
    """Score each event with network `event_number mod folds`; folds without events do not run."""
    # tf2onnx's remainder keeps a negative number's sign.
    fold = ops.mod(ops.mod(numbers, len(networks)) + len(networks), len(networks))
    shapes = tf.function(networks[0].infer).get_concrete_function(*inputs).structured_outputs
    parts = []
    for index, network in enumerate(networks):
        mine = ops.equal(fold, index)

        def run(network: Network = network, mine: Tensor = mine) -> dict[str, Tensor]:
            outputs = network.infer(*inputs)
            for name, values in outputs.items():
                shape = (1, -1) if name == "scores" else (-1,) + (1,) * (values.ndim - 1)
                outputs[name] = values * ops.reshape(ops.cast(mine, values.dtype), shape)
            return outputs

        def skip() -> dict[str, Tensor]:
            return {
                name: ops.zeros((1,) * like.ndim, like.dtype.name) for name, like in shapes.items()
            }

        parts.append(ops.cond(ops.any(mine), run, skip))
    return {name: sum(part[name] for part in parts) for name in shapes}


def convert(networks: Sequence[Network]) -> onnx.ModelProto:
    network = networks[0]
    n_jets = network.min_jets if network.min_jets == network.max_jets else None
    signature = [
        tf.TensorSpec((None, n_jets, 5 + len(network.recipe.features)), tf.float32, "jets"),
        tf.TensorSpec((None, 3), tf.float32, "lepton"),
        tf.TensorSpec((None, 2), tf.float32, "met"),
    ]
    if len(networks) > 1:
        signature.append(tf.TensorSpec((None,), tf.int64, "event_number"))

    @tf.function(input_signature=signature, autograph=False)
    def infer(*inputs: Tensor) -> dict[str, Tensor]:
        if len(networks) == 1:
            return network.infer(*inputs)
        return infer_in_folds(networks, inputs[:3], inputs[3])

    # from_keras does not support Keras 3.
    model, _ = tf2onnx.convert.from_function(infer, signature, opset=OPSET)
    _streamline(model.graph, {})
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[value.name == "scores"].dim_param = "events"
    if n_jets is None:
        model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "jets"
    return model


def _streamline(graph: onnx.GraphProto, outer: dict[str, onnx.TensorProto]) -> None:
    """Fuse the dense layers, here and in each fold's subgraph."""
    constants = outer | {tensor.name: tensor for tensor in graph.initializer}
    producer = {name: node for node in graph.node for name in node.output}
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _streamline(attribute.g, constants)
        if node.op_type == "Add":
            _fuse_dense(graph, node, producer, constants)
    _drop_unused(graph)


def _fuse_dense(
    graph: onnx.GraphProto,
    add: onnx.NodeProto,
    producer: dict[str, onnx.NodeProto],
    constants: dict[str, onnx.TensorProto],
) -> None:
    """kernel @ rows + bias becomes a Conv of width one, which onnxruntime fuses with its ReLU."""
    product, bias = add.input if add.input[1] in constants else reversed(add.input)
    matmul = producer.get(product)
    if (
        matmul is None
        or matmul.op_type != "MatMul"
        or not {matmul.input[0], bias} <= set(constants)
    ):
        return
    kernel, offsets = (numpy_helper.to_array(constants[name]) for name in (matmul.input[0], bias))
    if offsets.ndim < 2 or offsets.shape[-2:] != (kernel.shape[-2], 1):
        return
    names = [f"{add.name}/kernel", f"{add.name}/bias"]
    graph.initializer.append(
        numpy_helper.from_array(kernel.reshape(*kernel.shape[-2:], 1), names[0])
    )
    graph.initializer.append(numpy_helper.from_array(np.ravel(offsets), names[1]))
    add.CopyFrom(helper.make_node("Conv", [matmul.input[1], *names], list(add.output), add.name))


def _uses(graph: onnx.GraphProto) -> Counter[str]:
    uses = Counter(value.name for value in graph.output)
    for node in graph.node:
        uses.update(node.input)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                uses += _uses(attribute.g)
    return uses


def _drop_unused(graph: onnx.GraphProto) -> None:
    uses = _uses(graph)
    for position in reversed(range(len(graph.node))):
        if not any(uses[name] for name in graph.node[position].output):
            uses.subtract(graph.node[position].input)
            del graph.node[position]
    for position in reversed(range(len(graph.initializer))):
        if not uses[graph.initializer[position].name]:
            del graph.initializer[position]
