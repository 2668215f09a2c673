"""The second stage of `triplet`: parton-level tops, and the chance that the event is matchable."""

from itertools import pairwise

import keras
import numpy as np
from keras import ops
from scipy.optimize import minimize
from scipy.special import expit

from ttonnx.kinematics import TOP_MASS, Tensor, cartesian, invariant_mass
from ttonnx.training.networks.base import LeptonFrame, Scaler
from ttonnx.training.networks.lean import events_first
from ttonnx.training.networks.rows import Dense, roots

_POOLED = 12
# Sums of (hadronic jets, leptonic jets, light jets, all jets, W for each neutrino). The first
# three are the starting points for top_had, top_lep and ttbar.
_SUMS = np.array(
    [
        [1, 0, 0, 0, 0, 0],
        [0, 1, 0, 0, 1, 0],
        [1, 1, 0, 0, 1, 0],
        [0, 1, 0, 0, 0, 1],
        [1, 1, 0, 0, 0, 1],
        [0, 0, 1, 0, 0, 0],
        [0, 0, 0, 1, 1, 0],
    ],
    np.float32,
)
# Starting weights: b_had and light jets, b_lep, and light jets alone.
_MEMBERS = np.array([[6, 0, 6], [0, 6, 0], [0, 0, 6]], np.float32)


def _rapidity(z: Tensor, energy: Tensor) -> Tensor:
    return 0.5 * ops.log(ops.maximum(energy + z, 1.0) / ops.maximum(energy - z, 1.0))


def _positive(values: Tensor) -> Tensor:
    return 0.5 * (values + ops.sqrt(values * values + 100))


def _robust(squared_error: Tensor) -> Tensor:
    """Quadratic near zero and linear beyond one, so that lost jets do not widen the core."""
    return ops.sqrt(squared_error + 0.25)


class PartonEstimator(keras.Layer):
    """Corrects weighted sums of jets, so that it follows the data beyond the training spectrum.

    pT is an output of its own: regressing px and py leaves it low (arXiv:1909.01144).
    """

    N_FEATURES = 3 * len(_SUMS) + 24 + 7

    def __init__(self, jet_width: int, widths: list[int], scaler: Scaler) -> None:
        super().__init__(name="estimator")
        self.member = Dense(jet_width + 3, _POOLED, "member")
        self.member_weights = Dense(_POOLED, 3, "member_weights", relu=False)
        self.head = [
            Dense(inputs, outputs, f"head{depth}", scaler=None if depth else scaler)
            for depth, (inputs, outputs) in enumerate(
                pairwise([self.N_FEATURES + _POOLED, *widths])
            )
        ]
        self.corrections = Dense(widths[-1], 14, "corrections", relu=False)

        def constant(name: str, value: float | list[float]) -> keras.Variable:
            start = keras.initializers.Constant(value)
            return self.add_weight(
                shape=np.shape(value), initializer=start, trainable=False, name=name
            )

        self.top_mass = constant("top_mass", TOP_MASS)
        self.pt_scale = constant("pt_scale", [1.0] * 3)
        self.mass_scale = constant("mass_scale", 1.0)
        self.logit_line = constant("logit_line", [1.0, 0.0])
        self.built = True

    def call(
        self,
        jet: Tensor,
        vectors: Tensor,
        chances: Tensor,
        boson: Tensor,
        other_boson: Tensor,
        event: Tensor,
    ) -> dict[str, Tensor]:
        member = self.member(jet, 2 * chances)
        weights = ops.sigmoid(self.member_weights(member) + ops.matmul(_MEMBERS, chances) - 3)
        jet_sums = [
            ops.sum(vectors * weights[:, k : k + 1], axis=0, keepdims=True) for k in range(3)
        ]
        parts = ops.concatenate(
            [*jet_sums, ops.sum(vectors, axis=0, keepdims=True), boson, other_boson]
        )
        sums = ops.reshape(ops.matmul(_SUMS, ops.reshape(parts, (6, -1))), (len(_SUMS), 4, -1))
        sum_roots, rapidity = roots(sums), _rapidity(sums[:, 2], sums[:, 3])
        hidden = self.head[0](
            ops.reshape(sum_roots, (1, 2 * len(_SUMS), -1)),
            rapidity[None],
            ops.reshape(parts, (1, 24, -1)),
            event,
            ops.sum(member, axis=0, keepdims=True),
        )
        for layer in self.head[1:]:
            hidden = layer(hidden)
        change = ops.squeeze(self.corrections(hidden), 0)
        mass_and_pt = sum_roots[:3] * sum_roots[:3]
        threshold = 2 * self.top_mass
        return {
            "x": sums[:3, 0] + 20 * change[:3],
            "y": sums[:3, 1] + 20 * change[3:6],
            "pt": _positive(mass_and_pt[:, 1] + 20 * change[6:9]),
            "rapidity": rapidity[:3] + 0.2 * change[9:12],
            "mass": threshold + _positive(mass_and_pt[2, 0] - threshold + 50 * change[12]),
            "matched": change[13],
        }

    def error(
        self,
        estimate: dict[str, Tensor],
        partons: Tensor,
        azimuth: Tensor,
        y_sign: Tensor,
        z_sign: Tensor,
    ) -> Tensor:
        pt, eta, phi, mass = ops.unstack(ops.transpose(partons[:, -2:], (2, 1, 0)), 4)
        tops = cartesian(pt, eta * z_sign, (phi - azimuth) * y_sign, mass, ops)
        x, y, z, energy = (ops.concatenate([v, ops.sum(v, axis=0, keepdims=True)]) for v in tops)
        pt2 = x * x + y * y
        pair_mass = ops.sqrt(ops.maximum(energy[2] ** 2 - z[2] ** 2 - pt2[2], 1.0))
        each = (
            _robust(ops.square((estimate["pt"] - ops.sqrt(pt2)) / 25))
            + _robust(ops.square((estimate["rapidity"] - _rapidity(z, energy)) / 0.2))
            + 0.5 * _robust((ops.square(estimate["x"] - x) + ops.square(estimate["y"] - y)) / 40**2)
        )
        weights = np.array([[1], [1], [0.3]], np.float32)
        return ops.sum(weights * each, axis=0) + _robust(
            ops.square(ops.log(estimate["mass"] / pair_mass) / 0.08)
        )

    def chance(self, matched: Tensor) -> Tensor:
        return ops.sigmoid(matched * self.logit_line[0] + self.logit_line[1])

    def momenta(self, estimate: dict[str, Tensor], frame: LeptonFrame) -> Tensor:
        """[events, 3, (px, py, pz, mass)] in the detector's frame."""
        x, y, pt = estimate["x"], estimate["y"], estimate["pt"] * self.pt_scale[:, None]
        pair_mass = (estimate["mass"] * self.mass_scale)[None]
        top_mass = 0 * pair_mass + self.top_mass
        mass = ops.concatenate([top_mass, top_mass, pair_mass])
        stretch = pt / ops.sqrt(x * x + y * y + 1e-12)
        growth = ops.exp(ops.clip(estimate["rapidity"], -6.0, 6.0))
        z = 0.5 * ops.sqrt(pt * pt + mass * mass) * (growth - ops.reciprocal(growth))
        return events_first([*frame.to_detector(x * stretch, y * stretch, z), mass], 3)

    def calibrate(self, events: dict[str, np.ndarray]) -> None:
        """Match the mean pT, the median m_tt, and the fraction right, with signed weights."""
        weight = events["weight"].astype(float)
        tops = np.array(cartesian(*events["partons"][:, -2:].astype(float)))
        true = np.concatenate([tops, tops.sum(axis=1, keepdims=True)], axis=1)
        self.pt_scale.assign((np.hypot(true[0], true[1]) @ weight) / (events["pt"] @ weight))

        def median(values: np.ndarray) -> float:
            order = np.argsort(values)
            return float(values[order[np.argmax(np.cumsum(weight[order]) >= weight.sum() / 2)]])

        self.mass_scale.assign(median(invariant_mass(true[:, 2])) / median(events["mass"]))

        def squared_error(line: np.ndarray) -> float:
            # Unlike a log loss, this stays bounded under negative weights.
            confidence = events["probability"] * expit(
                line[0] * events["matched"].astype(float) + line[1]
            )
            return float(np.average((confidence - events["right"]) ** 2, weights=weight))

        self.logit_line.assign(
            minimize(squared_error, [1, 0], bounds=[(0.2, 3), (-4, 4)], tol=1e-12).x
        )
