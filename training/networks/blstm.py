"""The regression network of arXiv:1909.01144."""

import keras
import numpy as np
from keras import ops

from ttonnx.core.blocks import JetRange
from ttonnx.core.kinematics import B_MASS, W_MASS, Tensor, cartesian
from ttonnx.core.objects import Arrays
from ttonnx.training.networks.base import Network, Tensors
from ttonnx.training.networks.frames import Frame, lepton_frame
from ttonnx.training.networks.layers import Scaler
from ttonnx.training.networks.tensors import events_first, fields_of
from ttonnx.training.recipe import Recipe

_MASSES = {"b_had": B_MASS, "b_lep": B_MASS, "w_had": W_MASS, "w_lep": W_MASS}
_MASSES |= {"top_had": 172.5, "top_lep": 172.5}


class BLSTM(Network):
    """It works in the lepton's frame, which removes the structure in φ that the paper reports."""

    true_partons = tuple(_MASSES)
    mixes_multiplicities = True  # batch normalisation must see them in their true shares

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(
            recipe,
            jets=JetRange(4, 5),
            outputs=("parton",),
            partons=self.true_partons,
            batch_sizes=(128,),
            batch_step=128,
        )
        self.scale_inputs = Scaler((6, 6), "inputs")
        self.scale_outputs = Scaler((6, 3), "outputs")
        activations = iter(recipe.activations)
        self.stack = []
        for depth, width in enumerate(recipe.layers):
            if 1 <= depth <= 3:
                # cuDNN's kernel has no ONNX counterpart.
                lstm = keras.layers.LSTM(width, return_sequences=True, use_cudnn=False, name="lstm")
                self.stack.append(keras.layers.Bidirectional(lstm, name=f"hidden{depth}"))
            else:
                self.stack.append(
                    keras.layers.Dense(width, next(activations), name=f"hidden{depth}")
                )
            self.stack.append(keras.layers.BatchNormalization(momentum=0.9, name=f"norm{depth}"))
        self.stack.append(keras.layers.Dense(3, kernel_initializer="zeros", name="output"))
        self._scaled_momenta(np.zeros((1, 6, 6), np.float32))
        self.built = True

    @staticmethod
    def _matrix(inputs: Tensors) -> tuple[Tensor, Frame]:
        pt, eta, phi, mass, tag = fields_of(inputs["jets"])
        lepton_pt, lepton_eta, azimuth = ops.unstack(inputs["lepton"], 3, axis=1)
        met_pt, met_phi = ops.unstack(inputs["met"], 2, axis=1)
        phi, met_phi = phi - azimuth, met_phi - azimuth
        sums = ops.sum(ops.sin(phi), 0), ops.sum(eta, 0)
        frame = lepton_frame(lepton_eta, azimuth, met_pt * ops.sin(met_phi), *sums)
        jets = cartesian(pt, eta * frame.z_sign, phi * frame.y_sign, mass, ops)
        rows = ops.stack([*jets, mass, tag], axis=2)
        rows = ops.concatenate([rows, 0 * rows[:1]])[:5]
        zero = 0 * met_pt  # the lepton's φ in this frame, and its arrival time
        x, y, z, _ = cartesian(lepton_pt, lepton_eta * frame.z_sign, zero, xp=ops)
        met_phi = ops.abs(met_phi - 2 * np.pi * ops.round(met_phi / (2 * np.pi)))
        first = ops.stack([x, y, z, zero, met_pt, met_phi], axis=1)
        matrix = ops.transpose(ops.concatenate([first[None], rows]), (1, 0, 2))
        return ops.reshape(matrix, (-1, 6, 6)), frame

    @staticmethod
    def _targets(partons: Tensor, frame: Frame) -> Tensor:
        pt, eta, phi, _ = ops.unstack(ops.transpose(partons, (2, 1, 0)), 4)
        momenta = frame.from_detector(*cartesian(pt, eta, phi, xp=ops)[:3])
        return ops.transpose(ops.stack(momenta), (2, 1, 0))

    def _scaled_momenta(self, matrix: Tensor, training: bool = False) -> Tensor:
        values = self.scale_inputs(matrix)
        for layer in self.stack:
            values = layer(values, training=training)
        return values

    def adapt(self, inputs: Arrays, truth: Arrays) -> None:
        if np.isnan(truth["partons"]).any():
            raise ValueError(f"blstm learns {', '.join(_MASSES)}, and the truth lacks some of them")
        matrix, frame = self._matrix(inputs)
        targets = self._targets(truth["partons"], frame)
        for scaler, tensor in ((self.scale_inputs, matrix), (self.scale_outputs, targets)):
            values = ops.convert_to_numpy(tensor)
            low, high = values.min(axis=0), values.max(axis=0)
            scaler.set((high + low) / 2, (high - low) / 2)

    def event_losses(self, inputs: Tensors, truth: Tensors, training: bool = False) -> Tensor:
        matrix, frame = self._matrix(inputs)
        targets = self.scale_outputs(self._targets(truth["partons"], frame))
        return ops.mean(ops.square(self._scaled_momenta(matrix, training) - targets), axis=(1, 2))

    def infer(self, inputs: Tensors) -> Tensors:
        matrix, frame = self._matrix(inputs)
        momenta = (
            self._scaled_momenta(matrix) * self.scale_outputs.scale + self.scale_outputs.offset
        )
        x, y, z = frame.to_detector(*ops.unstack(ops.transpose(momenta, (2, 1, 0)), 3))
        masses = 0 * x + np.array([*_MASSES.values()], np.float32)[:, None]
        return {"parton": events_first(ops.stack([x, y, z, masses], axis=1), 6, 4)}
