"""The second stage: parton-level momenta, how far to trust them, and the assignment's chances."""

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from ttonnx.core.assignments import MAX_JETS
from ttonnx.core.kinematics import TOP_MASS, Tensor, cartesian
from ttonnx.methods.base import Spec
from ttonnx.training.networks.base import Tensors
from ttonnx.training.networks.groups import sum_of_jets
from ttonnx.training.networks.layers import SQUARES, Dense, fixed_weight
from ttonnx.training.networks.maps import Map
from ttonnx.training.networks.scene import Scene
from ttonnx.training.networks.tensors import (
    CHANNELS,
    ITEMS,
    clip,
    constant,
    cut,
    events_first,
    flat,
    join,
    mix,
    over_items,
    take,
)

COVERAGE = 0.68
MAX_RAPIDITY, MAX_LOGIT = 6.0, 30.0
SPECTRUM_KNOTS, LOGIT_KNOTS = 12, 6
PAIR = 2  # the partons are the two tops, ttbar, and then any neutrinos
_LIGHT_CONE = np.array([[0, 0, 1, 1], [0, 0, -1, 1]])
# What a unit of each output means, in the order that they are used.
_STEPS = {"x": 20, "y": 20, "pt": 20, "mass": 50, "rapidity": 0.2, "top_mass": 20}
_TYPICAL_ERRORS = {"pt": 25.0, "rapidity": 0.2, "mass": 0.08}
_LESSER_PARTONS = {"ttbar": 0.3, "neutrino": 0.3, "antineutrino": 0.3}


@dataclass(frozen=True)
class Sums:
    """How a channel's partons begin as sums of its objects.

    Attributes:
        members: [weighted sums of jets, chances]: the chances that each sum's weights start from.
        matrix: [sums, (those, all jets, the channel's other vectors)].
        starts: The sum that each parton starts from.
    """

    members: np.ndarray
    matrix: np.ndarray
    starts: tuple[int, ...]


@dataclass(frozen=True)
class Estimate:
    direction: Tensor  # px and py of each parton, before they are stretched to its pT
    values: Tensor  # each pT, m_tt over its threshold, and each rapidity
    top_mass: Tensor
    # Of a match and of each confidence, then the logarithm of each uncertainty
    logits: Tensor = None


def _rapidity(forward: Tensor, backward: Tensor) -> Tensor:
    return 0.5 * tf.math.log(forward / backward)


def _robust(squared_error: Tensor) -> Tensor:
    """Quadratic near zero and linear beyond one, so that lost jets do not widen the core."""
    return tf.sqrt(squared_error + 0.25)


class Estimator(keras.Layer):
    """Corrects weighted sums of jets, so that it follows the data beyond the training spectrum.

    pT is an output of its own: regressing px and py leaves it low (arXiv:1909.01144). Any estimate
    that errs least is narrower than the truth, so each is then mapped onto the true spectrum.
    """

    def __init__(
        self, spec: Spec, sums: Sums, widths: list[int], pooled: int, floating: bool = False
    ) -> None:
        super().__init__(name="estimator")
        self._spec, self._sums, self._floating = spec, sums, floating
        count = self._count = len(spec.partons)
        self.member = Dense("member", pooled)
        self.member_weights = Dense("member_weights", len(sums.members), relu=False)
        self.head = [Dense(f"head{depth}", width) for depth, width in enumerate(widths)]
        rows = dict.fromkeys(("x", "y", "pt", "rapidity"), count) | {"mass": 1, "matched": 1}
        rows |= {"confidences": len(spec.confidences), "uncertainty": len(spec.uncertainties)}
        self.corrections = Dense("corrections", rows | {"top_mass": int(floating)}, relu=False)

        # Events that lack jets have a calibration of their own, for each number of them.
        gaps = max(len(spec.topology.roles) - spec.jets.fewest, 0)
        self._group = np.clip(len(spec.topology.roles) - np.arange(MAX_JETS + 1), 0, gaps)
        self.top_mass = fixed_weight(self, "top_mass", TOP_MASS)
        lowest = [0.0] * (count + 1) + [-MAX_RAPIDITY] * count
        self.spectrum = Map("spectrum", gaps + 1, lowest, SPECTRUM_KNOTS)
        n_logits = 1 + rows["confidences"] + rows["uncertainty"]
        self.calibration = Map("calibration", gaps + 1, [-MAX_LOGIT] * n_logits, LOGIT_KNOTS)
        if "btag_levels" in spec.inputs:  # what tag levels add to each calibrated logit
            self.level_shift = fixed_weight(
                self, "level_shift", np.zeros((gaps + 1, n_logits, 1, 1))
            )

    @property
    def uncertain(self) -> list[int]:
        """The position in `Estimate.values` of each quantity that has an uncertainty."""
        partons, positions = self._spec.partons, []
        for name in self._spec.uncertainties:
            parton, _, kind = name.rpartition("_")
            first = {"pt": 0, "mass": self._count - PAIR, "rapidity": self._count + 1}[kind]
            positions.append(first + partons.index(parton))
        return positions

    def shift_levels(self, group: int, logit: int, shift: float) -> None:
        shifts = self.level_shift.numpy()
        shifts[group, logit] = shift
        self.level_shift.assign(shifts)

    def group(self, scene: Scene) -> Tensor:
        return scene.batch.by_multiplicity(self._group)

    def __call__(
        self,
        scene: Scene,
        jet: Tensor,
        chances: Tensor,
        others: Tensor,
        event: Tensors,
        odds: Tensor,
    ) -> Estimate:
        """`others` are the channel's further four-vectors; `odds` are added to the first logits."""
        batch, (members, matrix, starts), count = (
            scene.batch,
            vars(self._sums).values(),
            self._count,
        )
        member = self.member(jet=jet, chances=2 * chances)
        start = mix(6 * members, chances, tf.fill([len(members)], -3.0))
        weights = tf.sigmoid(self.member_weights(member=member) + start)
        weighted = sum_of_jets(tf.transpose(weights, (1, 0, 2, 3)) * scene.vectors, batch)
        parts = [flat(weighted, 4 * len(members)), sum_of_jets(scene.vectors, batch)]
        parts = join(*parts, *[others] * (others is not None))
        sums = mix(matrix, tf.reshape(parts, (1, matrix.shape[1], 4, -1)))
        sizes = tf.sqrt(clip(over_items(SQUARES, sums * sums), 25.0))
        rapidity = _rapidity(*tf.split(clip(over_items(_LIGHT_CONE, sums), 1.0), 2, ITEMS))
        sums, sizes = flat(sums, 4 * len(matrix)), flat(sizes, 2 * len(matrix))
        raw = {"roots": tf.sqrt(sizes), "rapidity": rapidity, "parts": parts} | event
        hidden = self.head[0](raw, jets=sum_of_jets(member, batch))
        for layer in self.head[1:]:
            hidden = layer(hidden=hidden)

        first = np.array(starts)
        direction, excess, along, top_mass, logits = self._changes(hidden)
        direction += tf.gather(sums, np.concatenate([4 * first, 4 * first + 1]), axis=CHANNELS)
        excess += tf.gather(sizes, np.append(2 * first + 1, 2 * first[PAIR]), axis=CHANNELS)
        along += tf.gather(rapidity, first, axis=CHANNELS)
        usual = tf.convert_to_tensor(self.top_mass)
        top_mass = tf.maximum(top_mass + usual, 50.0) if self._floating else usual
        excess -= constant(*[0] * count, 2) * top_mass
        positive = 0.5 * (excess + tf.sqrt(excess * excess + 100))
        logits += mix(np.eye(logits.shape[CHANNELS], odds.shape[CHANNELS]), odds)
        return Estimate(direction, join(positive, along), top_mass, logits)

    def _changes(self, hidden: Tensor) -> list[Tensor]:
        """The last layer's outputs in their own units, regrouped by what happens to them next."""
        sizes = dict(self.corrections.rows)
        starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]), strict=False))
        order = [*_STEPS, *(name for name in sizes if name not in _STEPS)]
        rows = np.concatenate([starts[name] + np.arange(sizes[name]) for name in order])
        steps = np.repeat([_STEPS.get(name, 1) for name in order], [sizes[name] for name in order])
        kernel, bias = (tf.gather(each, rows) for each in self.corrections.folded(hidden))
        values = mix(
            kernel * steps[:, None].astype(np.float32), hidden, bias * steps.astype(np.float32)
        )
        runs = [2 * self._count, self._count + 1, self._count, *[1] * self._floating]
        parts = cut(values, *runs, len(rows) - sum(runs))
        return parts if self._floating else [*parts[:3], None, parts[3]]

    def mapped(self, estimate: Estimate, scene: Scene) -> Tensor:
        return self.spectrum(estimate.values, self.group(scene))

    def _pair_mass(self, values: Tensor, top_mass: Tensor) -> Tensor:
        return take(values, self._count) + 2 * top_mass

    def error_units(self, mapped: Tensor, top_mass: Tensor) -> Tensor:
        """Uncertainties are multiples of typical errors, which for m_tt are relative."""
        kinds = [name.rpartition("_")[2] for name in self._spec.uncertainties]
        typical, relative = (
            constant(*map(_TYPICAL_ERRORS.__getitem__, kinds)),
            constant(*(k == "mass" for k in kinds)),
        )
        at_threshold = typical * (1 - relative) + typical * relative * 2 * top_mass
        return at_threshold + typical * relative * take(mapped, self._count)

    def outputs(self, estimate: Estimate, scene: Scene, probability: Tensor) -> Tensors:
        spec, count, mapped = self._spec, self._count, self.mapped(estimate, scene)
        pt, excess, along = cut(mapped, count, 1, count)
        is_top = [name in spec.topology.tops for name in spec.partons]
        is_pair = constant(*np.eye(count)[PAIR])
        mass = (constant(*is_top) + 2 * is_pair) * estimate.top_mass + is_pair * excess
        x, y = cut(estimate.direction, count, count)
        stretch = pt / tf.sqrt(clip(x * x + y * y, 1e-12))
        growth = tf.exp(clip(along, high=MAX_RAPIDITY))
        z = tf.sqrt(pt * pt + mass * mass) * (0.5 * (growth - tf.math.reciprocal(growth)))
        momenta = tf.concat([*scene.frame.to_detector(x * stretch, y * stretch, z), mass], ITEMS)

        logits, n_parts = (
            self.calibration(estimate.logits, self.group(scene)),
            len(spec.confidences),
        )
        if "levels" in scene.conditions:
            logits += tf.gather(self.level_shift, self.group(scene)) * scene.conditions["levels"]
        if spec.uncertainties:
            logits, log_errors = cut(logits, 1 + n_parts, len(spec.uncertainties))
        matched, *parts = cut(tf.sigmoid(logits), 1, *[n_parts] * bool(n_parts))
        if self._group.any():
            matched *= scene.batch.by_multiplicity(np.float32(self._group == 0))
        outputs = {
            "parton": events_first(momenta, count, 4),
            "confidence": events_first(probability * matched),
        }
        if parts:
            outputs["confidences"] = events_first(parts[0], n_parts)
        if spec.uncertainties:
            errors = tf.exp(clip(log_errors, high=5.0)) * self.error_units(
                mapped, estimate.top_mass
            )
            outputs["uncertainty"] = events_first(errors, len(spec.uncertainties))
        return outputs

    def ideal(self, estimate: Estimate, scene: Scene, partons: Tensor) -> Estimate:
        """The momenta as they should be, from [events, (tops, neutrinos), 4]."""
        pt, eta, phi, mass = tf.unstack(tf.transpose(partons, (2, 1, 0))[:, None, :, None], 4)
        *momentum, energy = cartesian(pt, eta, phi, mass, tf.math)
        x, y, z, energy = (
            join(each[:, :PAIR], each[:, :1] + each[:, 1:PAIR], each[:, PAIR:])
            for each in (*scene.frame.from_detector(*momentum), energy)
        )
        pt2 = x * x + y * y
        pair_mass = tf.sqrt(tf.maximum(energy * energy - z * z - pt2, 1.0))[:, PAIR : PAIR + 1]
        excess = pair_mass - 2 * tf.stop_gradient(estimate.top_mass)
        along = _rapidity(tf.maximum(energy + z, 0.1), tf.maximum(energy - z, 0.1))
        top_mass = flat(tf.reduce_mean(partons[:, :PAIR, 3], axis=1), 1)
        return Estimate(join(x, y), join(tf.sqrt(pt2), excess, along), top_mass)

    def momentum_loss(self, estimate: Estimate, ideal: Estimate) -> Tensor:
        count = self._count
        direction, values, top_mass = map(
            tf.stop_gradient, (ideal.direction, ideal.values, ideal.top_mass)
        )

        def error(ours: Tensor, true: Tensor) -> Tensor:  # zero where the truth is not known
            return tf.where(tf.math.is_nan(true), tf.stop_gradient(ours), true) - ours

        dx, dy = cut(error(estimate.direction, direction), count, count)
        d_pt, _, d_rapidity = cut(error(estimate.values, values), count, 1, count)
        each = (
            _robust(tf.square(d_pt / _TYPICAL_ERRORS["pt"]))
            + _robust(tf.square(d_rapidity / _TYPICAL_ERRORS["rapidity"]))
            + 0.5 * _robust((dx * dx + dy * dy) / 40**2)
        )
        loss = mix([[_LESSER_PARTONS.get(name, 1.0) for name in self._spec.partons]], each)
        true_mass = tf.stop_gradient(self._pair_mass(values, estimate.top_mass))
        ratio = tf.math.log(self._pair_mass(estimate.values, estimate.top_mass) / true_mass)
        loss += _robust(tf.square(ratio / _TYPICAL_ERRORS["mass"]))
        if self._floating:
            loss += _robust(tf.square((estimate.top_mass - top_mass) / 15))
        return events_first(loss)

    def uncertainty_loss(self, estimate: Estimate, scene: Scene, ideal: Estimate) -> Tensor:
        """Lowest where each uncertainty is the 68% quantile of its error."""
        mapped = self.mapped(estimate, scene)
        errors = tf.abs(mapped - ideal.values)
        errors = tf.gather(errors, self.uncertain, axis=CHANNELS) / self.error_units(
            mapped, estimate.top_mass
        )
        beyond = tf.stop_gradient(tf.math.log(errors + 1e-3))
        beyond -= estimate.logits[:, -len(self.uncertain) :]
        pinball = tf.maximum(COVERAGE * beyond, (COVERAGE - 1) * beyond)
        return events_first(tf.reduce_sum(pinball, CHANNELS))
