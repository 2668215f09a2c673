"""The regression network of arXiv:1909.01144."""

import keras
import numpy as np
from keras import ops

from ttonnx.kinematics import Tensor, cartesian
from ttonnx.sample import STORED_PARTONS
from ttonnx.training.networks.base import Inputs, LeptonFrame, Network, Scaler
from ttonnx.training.networks.lean import events_first, fields_of
from ttonnx.training.recipe import Recipe

_MASSES = np.array([4.7, 4.7, 80.4, 80.4, 172.5, 172.5], np.float32)


class BLSTM(Network):
    """It works in the lepton's frame, which removes the structure in φ that the paper reports."""

    max_jets = 5
    partons = STORED_PARTONS
    assigns_jets = False

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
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
    def _matrix(jets: Tensor, lepton: Tensor, met: Tensor) -> tuple[Tensor, LeptonFrame]:
        pt, eta, phi, mass, tag = fields_of(jets)
        frame = LeptonFrame(eta, phi, lepton, met)
        rows = ops.stack(
            [*cartesian(pt, frame.jet_eta, frame.jet_phi, mass, ops), mass, tag], axis=2
        )
        rows = ops.concatenate([rows, 0 * rows[:1]])[:5]
        zero = 0 * frame.met_pt  # the lepton's φ in this frame, and its arrival time
        x, y, z, _ = cartesian(frame.lepton_pt, frame.lepton_eta, zero, xp=ops)
        met_phi = ops.abs(frame.met_phi - 2 * np.pi * ops.round(frame.met_phi / (2 * np.pi)))
        first = ops.stack([x, y, z, zero, frame.met_pt, met_phi], axis=1)
        matrix = ops.transpose(ops.concatenate([first[None], rows]), (1, 0, 2))
        return ops.reshape(matrix, (-1, 6, 6)), frame

    @staticmethod
    def _targets(partons: Tensor, frame: LeptonFrame) -> Tensor:
        pt, eta, phi, _ = ops.unstack(ops.transpose(partons, (2, 1, 0)), 4)
        x, y, z, _ = cartesian(pt, eta * frame.z_sign, (phi - frame.azimuth) * frame.y_sign, xp=ops)
        return ops.transpose(ops.stack([x, y, z]), (2, 1, 0))

    def _scaled_momenta(self, matrix: Tensor, training: bool = False) -> Tensor:
        values = self.scale_inputs(matrix)
        for layer in self.stack:
            values = layer(values, training=training)
        return values

    def adapt(self, events: dict[str, np.ndarray]) -> None:
        matrix, frame = self._matrix(events["jets"], events["lepton"], events["met"])
        targets = self._targets(events["partons"].astype(np.float32), frame)
        for scaler, tensor in ((self.scale_inputs, matrix), (self.scale_outputs, targets)):
            values = ops.convert_to_numpy(tensor)
            low, high = values.min(axis=0), values.max(axis=0)
            scaler.set((high + low) / 2, (high - low) / 2)

    def call(self, inputs: Inputs, training: bool = False) -> dict[str, Tensor]:
        return {"momenta": self._scaled_momenta(self._matrix(*inputs)[0], training)}

    def event_losses(self, x: Inputs, y: dict[str, Tensor], y_pred: dict[str, Tensor]) -> Tensor:
        targets = self.scale_outputs(self._targets(y["partons"], self._matrix(*x)[1]))
        return ops.mean(ops.square(y_pred["momenta"] - targets), axis=(1, 2))

    def infer(self, jets: Tensor, lepton: Tensor, met: Tensor) -> dict[str, Tensor]:
        matrix, frame = self._matrix(jets, lepton, met)
        momenta = (
            self._scaled_momenta(matrix) * self.scale_outputs.scale + self.scale_outputs.offset
        )
        x, y, z = frame.to_detector(*ops.unstack(ops.transpose(momenta, (2, 1, 0)), 3))
        return {"parton": events_first([x, y, z, 0 * x + _MASSES[:, None]], 6)}
