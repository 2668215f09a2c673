"""Keras networks to an ONNX graph, through tf2onnx."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from keras import ops
from onnx import numpy_helper

from ttonnx.core.kinematics import Tensor
from ttonnx.core.objects import LEPTON_FIELDS, MET_FIELDS, Arrays
from ttonnx.methods.base import Spec
from ttonnx.training.networks import Network
from ttonnx.training.networks.assigner import Assigner
from ttonnx.training.networks.base import Tensors
from ttonnx.training.networks.tensors import ITEMS, exporting

OPSET = 17


def default_inputs(network: Network) -> Arrays:
    """The inputs that a caller may leave out."""
    spec = network.spec
    values = {"btag_levels": 0.0, "jet_pt_cut": spec.selection.jet_pt}
    defaults = {name: np.array([values[name]], np.float32) for name in spec.inputs}
    skips_scores = isinstance(network, Assigner) and "scores" in spec.outputs
    return defaults | ({"with_scores": np.array(True)} if skips_scores else {})


def _signature(spec: Spec, defaults: Arrays) -> list[tf.TensorSpec]:
    n_jets = spec.jets.most if spec.jets.fewest == spec.jets.most else None
    shapes: dict[str, tuple[int | None, ...]] = {"jets": (n_jets, len(spec.jet_fields))}
    shapes |= dict.fromkeys(spec.topology.leptons, (len(LEPTON_FIELDS),))
    shapes |= {"met": (len(MET_FIELDS),)} if spec.topology.leptons else {}
    return [
        *(tf.TensorSpec((None, *shape), tf.float32, name) for name, shape in shapes.items()),
        *[tf.TensorSpec((None,), tf.int64, "event_number")] * (spec.folds > 1),
        *(tf.TensorSpec(values.shape, values.dtype, name) for name, values in defaults.items()),
    ]


def infer_in_folds(networks: Sequence[Network], inputs: Tensors) -> Tensors:
    """Score each event with network `event_number mod folds`; folds without events do not run."""
    # tf2onnx's remainder keeps a negative number's sign.
    fold = ops.mod(ops.mod(inputs["event_number"], len(networks)) + len(networks), len(networks))
    shapes = (
        tf.function(networks[0].infer, autograph=False)
        .get_concrete_function(inputs)
        .structured_outputs
    )
    parts = []
    for index, network in enumerate(networks):
        mine = ops.equal(fold, index)

        def run(network: Network = network, mine: Tensor = mine) -> Tensors:
            outputs = network.infer(inputs)
            for name, values in outputs.items():
                shape = (1, -1) if name == "scores" else (-1,) + (1,) * (values.ndim - 1)
                outputs[name] = values * ops.reshape(ops.cast(mine, values.dtype), shape)
            return outputs

        def skip() -> Tensors:
            return {
                name: ops.zeros((1,) * like.ndim, like.dtype.name) for name, like in shapes.items()
            }

        parts.append(tf.cond(ops.any(mine), run, skip))
    return {name: sum(part[name] for part in parts) for name in shapes}


def _replace(_graph: Any, node: Any, _name: str, attributes: list[tuple[str, int]]) -> None:
    """tf2onnx has already renamed the node."""
    node.attr.clear()
    for attribute in attributes:
        node.set_attr(*attribute)


_OPERATORS = {
    "ClipByValue": (_replace, ["Clip"]),
    "PyFuncStateless": (_replace, ["GatherElements", ("axis", ITEMS)]),
}


def convert(networks: Sequence[Network]) -> onnx.ModelProto:
    spec, defaults = networks[0].spec, default_inputs(networks[0])
    signature = _signature(spec, defaults)

    @tf.function(input_signature=signature, autograph=False)
    def infer(*values: Tensor) -> Tensors:
        inputs = {each.name: value for each, value in zip(signature, values, strict=True)}
        return infer_in_folds(networks, inputs) if spec.folds > 1 else networks[0].infer(inputs)

    # It warns of `gather_elements`, whose shape the next operator states.
    logging.getLogger("tf2onnx.shape_inference").setLevel(logging.ERROR)
    with exporting():
        # from_keras does not support Keras 3.
        model, _ = tf2onnx.convert.from_function(
            infer, signature, OPSET, custom_op_handlers=_OPERATORS
        )
    graph = model.graph
    for value in (*graph.input, *graph.output):
        if value.name not in defaults:
            value.type.tensor_type.shape.dim[value.name == "scores"].dim_param = "events"
    if spec.jets.fewest < spec.jets.most:
        graph.input[0].type.tensor_type.shape.dim[1].dim_param = "jets"
    graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in defaults.items())
    return model
