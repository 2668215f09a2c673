"""Frames that are fixed to the event, so that anything computed in them is exactly symmetric."""

from dataclasses import dataclass

import tensorflow as tf

from ttonnx.core.kinematics import Tensor
from ttonnx.training.networks.tensors import sign

# Stored angles are rounded, so exact zeros occur; the jets then decide, with these weights.
TIE_BREAKERS = (0.00731, 0.000731)


@dataclass(frozen=True)
class Frame:
    """Turned about the beam by the angle with this cosine and sine, then mirrored in y and z."""

    cos: Tensor
    sin: Tensor
    y_sign: Tensor
    z_sign: Tensor

    def to_detector(self, x: Tensor, y: Tensor, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        y = y * self.y_sign
        return x * self.cos - y * self.sin, x * self.sin + y * self.cos, z * self.z_sign

    def from_detector(self, x: Tensor, y: Tensor, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        across = y * self.cos - x * self.sin
        return x * self.cos + y * self.sin, across * self.y_sign, z * self.z_sign


def lepton_frame(
    lepton_eta: Tensor, lepton_phi: Tensor, met_y: Tensor, jet_sines: Tensor, jet_etas: Tensor
) -> Frame:
    """The lepton lies at φ = 0 and positive η, and the missing momentum at positive y.

    `met_y` and the sums over the jets are those after turning.
    """
    return Frame(
        tf.cos(lepton_phi),
        tf.sin(lepton_phi),
        sign(met_y + TIE_BREAKERS[0] * jet_sines),
        sign(lepton_eta + TIE_BREAKERS[1] * jet_etas),
    )
