"""What every network offers to training and export."""

import keras
import numpy as np
from keras import ops

from ttonnx.kinematics import Tensor, harder_first
from ttonnx.permutations import MAX_JETS, MIN_JETS
from ttonnx.training.networks.lean import gather, sign
from ttonnx.training.recipe import Recipe

Inputs = tuple[Tensor, Tensor, Tensor]  # jets, lepton and met, shaped as in a Block


class Network(keras.Model):
    min_jets = MIN_JETS
    max_jets = MAX_JETS
    partons: tuple[str, ...] = ()
    assigns_jets = True
    has_confidence = False

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(name="network")
        self.recipe = recipe

    def infer(self, jets: Tensor, lepton: Tensor, met: Tensor) -> dict[str, Tensor]:
        """The outputs of the exported graph."""
        raise NotImplementedError

    def adapt(self, events: dict[str, np.ndarray]) -> None:
        """Fit the scalers to events with a Sample's fields."""
        raise NotImplementedError

    def event_losses(self, x: Inputs, y: dict[str, Tensor], y_pred: dict[str, Tensor]) -> Tensor:
        raise NotImplementedError

    def compute_loss(
        self, x: Inputs, y: Tensor, y_pred: Tensor, *_: object, **__: object
    ) -> Tensor:
        return ops.sum(y["weight"] * self.event_losses(x, y, y_pred)) + sum(self.losses)

    def calibrate(self, events: dict[str, np.ndarray]) -> None:
        """Correct the trained estimates, given `call`'s outputs and the truth, events last."""

    def scaler(self) -> dict[str, dict[str, list[float]]]:
        """Every scaler's parameters: it computes (x - offset) / scale."""
        return {
            layer.name: {key: getattr(layer, key).numpy().tolist() for key in ("offset", "scale")}
            for layer in self.layers
            if isinstance(layer, Scaler)
        }


class Scaler(keras.Layer):
    def __init__(self, shape: tuple[int, ...], name: str) -> None:
        super().__init__(name=name)
        self.offset = self.add_weight(
            shape=shape, initializer="zeros", trainable=False, name="offset"
        )
        self.scale = self.add_weight(shape=shape, initializer="ones", trainable=False, name="scale")
        self.built = True

    def set(self, offset: np.ndarray, scale: np.ndarray) -> None:
        """A constant input keeps a scale of one."""
        self.offset.assign(offset)
        self.scale.assign(np.where(scale > 1e-5 * (np.abs(offset) + 0.1), scale, 1))

    def call(self, values: Tensor) -> Tensor:
        return (values - self.offset) / self.scale


class LeptonFrame:
    """The event turned to the lepton's azimuth, and mirrored to positive MET y and lepton η.

    Anything computed in it is exactly symmetric. Tensors are [jets, events] and [events].
    """

    def __init__(self, jet_eta: Tensor, jet_phi: Tensor, lepton: Tensor, met: Tensor) -> None:
        self.lepton_pt, lepton_eta, self.azimuth = ops.unstack(lepton, 3, axis=1)
        self.met_pt, met_phi = ops.unstack(met, 2, axis=1)
        jet_phi, met_phi = jet_phi - self.azimuth, met_phi - self.azimuth
        # Stored angles are rounded, so exact zeros occur; the jets then decide.
        self.y_sign = sign(self.met_pt * ops.sin(met_phi) + 0.00731 * ops.sum(ops.sin(jet_phi), 0))
        self.z_sign = sign(lepton_eta + 0.000731 * ops.sum(jet_eta, 0))
        self.jet_eta, self.lepton_eta = jet_eta * self.z_sign, lepton_eta * self.z_sign
        self.jet_phi, self.met_phi = jet_phi * self.y_sign, met_phi * self.y_sign

    def to_detector(self, x: Tensor, y: Tensor, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        cos, sin, y = ops.cos(self.azimuth), ops.sin(self.azimuth), y * self.y_sign
        return x * cos - y * sin, x * sin + y * cos, z * self.z_sign


def softmax(scores: Tensor, best: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For [permutations, events] scores: weights that peak at 1, 1 / their sum, and log Σ exp."""
    # Looking the peak up is several times faster in onnxruntime than a second search.
    events = ops.shape(scores)[1]
    position = best * events + ops.arange(events, dtype="int32")
    peak = gather(ops.reshape(ops.stop_gradient(scores), (-1,)), position)
    weights = ops.exp(ops.maximum(scores - peak, -40.0))  # denormal numbers would be slow
    total = ops.sum(weights, axis=0)
    return weights, ops.reciprocal(total), peak + ops.log(total)


def chosen_jets(best: Tensor, table: np.ndarray, pt: Tensor) -> Tensor:
    return harder_first(ops.unstack(ops.transpose(gather(table, best)), 4), pt, ops)
