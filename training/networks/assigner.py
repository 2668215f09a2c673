"""What the default networks of all channels share: choose jets, then estimate the partons."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from ttonnx.core.assignments import MAX_JETS, NO_JET, swap_sides
from ttonnx.core.blocks import JetRange
from ttonnx.core.errors import FileError
from ttonnx.core.kinematics import Tensor
from ttonnx.core.objects import Arrays
from ttonnx.core.topology import Slot, Topology
from ttonnx.methods.base import INPUTS
from ttonnx.training.networks.base import Network, Tensors
from ttonnx.training.networks.calibration import calibrate
from ttonnx.training.networks.estimator import PAIR, Estimate, Estimator
from ttonnx.training.networks.groups import EVENT, Batch, Rows, Sum
from ttonnx.training.networks.layers import Dense
from ttonnx.training.networks.scene import Scene, scene_of
from ttonnx.training.networks.tensors import (
    CHANNELS,
    ITEMS,
    clip,
    cut,
    events_first,
    is_exporting,
    join,
)
from ttonnx.training.recipe import Recipe

_MATCH_WEIGHT, _PART_WEIGHT, _HEAD_WEIGHT = 0.5, 0.15, 0.1
_SAME_IN_A_TEACHER = ("name", "jets", "inputs", "features", "partons")
_VECTOR = 16  # events in the widest register that a kernel uses


class Softmax:
    """The best of some [1, 1, rows, events] scores, and each row's probability.

    A row may stand for several permutations, whose weights add up to `multiplicity` times its own.
    """

    def __init__(
        self, scores: Tensor, rows: Rows, batch: Batch, multiplicity: Tensor = None
    ) -> None:
        self.scores, self._batch = scores, batch
        self.best = tf.argmax(tf.squeeze(scores, (0, 1)), 0, tf.int32)
        peak = tf.stop_gradient(batch.pick(scores, self.best))
        weights = tf.exp(clip(scores - peak, -40.0))  # denormal numbers would be slow
        self.weights = weights if multiplicity is None else weights * multiplicity
        total = Sum(EVENT, rows, np.ones((1, len(rows))))(self.weights, batch)
        self.probability = tf.math.reciprocal(total)
        self.evidence = peak + tf.math.log(total)

    def loss(self, row: Tensor) -> Tensor:
        """-log of the probability of each event's [1, events] row."""
        return events_first(self.evidence - self._batch.pick(self.scores, tf.maximum(row, 0)))


@dataclass(frozen=True)
class Assignment:
    softmax: Softmax
    jets: Tensor  # of each role, as items; a slot beyond the last jet stands for none
    hidden: Tensor  # of each jet
    chances: Tensor  # of each jet, for each of Sums.members' columns
    others: Tensor  # the four-vectors that follow the jets in Sums.matrix
    event: Tensors
    part_chances: Tensor  # the probability of each chosen part that has a confidence
    loss: Callable[[Tensor], tuple[Tensor, Tensor]]  # if all true jets are there, and if only some
    scores: Callable[[], Tensor] | None = None
    # For each step of the choice: its options' probabilities, and their terms in log(probability)
    decisions: Callable[[], list[tuple[Tensor, Tensor]]] = list
    extra: Tensors = field(default_factory=dict)

    def cross_entropy(self, teacher: "Assignment") -> Tensor:
        """Over all permutations, for each event."""
        return -sum(
            tf.reduce_sum(tf.stop_gradient(chances) * logarithms, (0, CHANNELS, ITEMS))
            for (chances, _), (_, logarithms) in zip(
                teacher.decisions(), self.decisions(), strict=True
            )
        )


class Assigner(Network):
    estimator: Estimator

    def __init__(
        self,
        recipe: Recipe,
        topology: Topology,
        batch_sizes: tuple[int, ...],
        outputs: tuple[str, ...] = (),
        most_jets: int = MAX_JETS,
    ) -> None:
        heads, tops = recipe.heads, topology.tops
        neutrinos = [
            name
            for name in topology.named(Slot.up)
            if name not in topology.roles and "neutrino" in heads
        ]
        errors = [f"{top}_{kind}" for kind in ("pt", "rapidity") for top in tops]
        outputs += tuple(name for name in ("confidences", "down", "uncertainty") if name in heads)
        fewest = 2 if "few_jets" in recipe.inputs else len(topology.roles)
        super().__init__(
            recipe,
            jets=JetRange(fewest, most_jets, most_jets),
            outputs=("jet_index", "probability", "confidence", "parton", *outputs),
            batch_sizes=batch_sizes,
            batch_step=_VECTOR,
            inputs=tuple(name for name in INPUTS if name in recipe.inputs),
            partons=(*tops, "ttbar", *neutrinos),
            confidences=tuple(topology.parts) * ("confidences" in heads),
            uncertainties=(*errors, "ttbar_mass") * ("uncertainty" in heads),
        )
        self.true_partons = (*tops, *neutrinos)
        self._teacher: Callable[[Tensors], tuple[Scene, Assignment, Estimate]] | None = None

    def dense_layers(self) -> list[Dense]:
        return [layer for layer in self.all_layers() if isinstance(layer, Dense)]

    def learn_from(self, teacher: Network) -> None:
        """Its answers stand in for the truth, and have none of its noise."""
        ours, theirs = self.spec, teacher.spec
        if not isinstance(teacher, Assigner) or (
            any(getattr(ours, key) != getattr(theirs, key) for key in _SAME_IN_A_TEACHER)
        ):
            raise FileError(
                f"{self.recipe.teacher}: a teacher must be a {ours.name} network "
                "with the same inputs, features and heads"
            )
        self._teacher = teacher._run  # Keras would train the weights of a network kept here

    def create_weights(self) -> None:
        for layer in self.dense_layers():
            # The heads run once an event, so a leak costs them little.
            layer.plain = self.recipe.plain_relu and not layer.name.startswith(("head", "down"))
        topology, ones = self.spec.topology, np.ones(1, np.float32)
        inputs = {name: np.ones((1, 3), np.float32) for name in topology.leptons}
        inputs["jets"] = np.ones((1, len(topology.roles), len(self.spec.jet_fields)), np.float32)
        self._run(inputs | {"met": np.ones((1, 2), np.float32)} | dict.fromkeys(INPUTS, ones))
        self.built = True

    def assign(self, scene: Scene) -> Assignment:
        raise NotImplementedError

    def _run(self, inputs: Tensors) -> tuple[Scene, Assignment, Estimate]:
        scene = scene_of(inputs, self.spec)
        found = self.assign(scene)
        # The second stage must not bend the assignment, except that a match needs evidence.
        odds = found.softmax.evidence
        choice = tf.stop_gradient(join(found.softmax.probability, odds))
        event = found.event | {"choice": choice} | scene.conditions
        if self.spec.confidences:
            event["chances"] = tf.stop_gradient(found.part_chances)
            odds = join(odds, tf.math.log(clip(event["chances"], 1e-4)))
        chances = tf.stop_gradient(found.chances)
        return scene, found, self.estimator(scene, found.hidden, chances, found.others, event, odds)

    def infer(self, inputs: Tensors) -> Tensors:
        scene, found, estimate = self._run(inputs)
        jets = found.jets
        if self.spec.jets.fewest < len(self.spec.topology.roles):
            present = tf.cast(jets < tf.cast(scene.batch.n_jets, tf.int32), tf.int32)
            jets = present * (jets - NO_JET) + NO_JET
        outputs = self.estimator.outputs(estimate, scene, found.softmax.probability)
        outputs |= {
            "jet_index": events_first(jets, len(self.spec.topology.roles)),
            "probability": events_first(found.softmax.probability),
        }
        if (scores := found.scores) and is_exporting():
            # onnxruntime computes every output, whether it is asked for or not.
            none = tf.zeros((1, 1))
            outputs["scores"] = tf.cond(inputs["with_scores"], scores, lambda: none)
        elif scores:
            outputs["scores"] = scores()
        return outputs | {name: events_first(tf.sigmoid(v)) for name, v in found.extra.items()}

    def _right(self, chosen: Tensor, true: Tensor) -> Tensor:
        """[1, (all, then each part), 1, events], as `agreement` has it."""
        topology, flags = self.spec.topology, []
        orders = [np.arange(len(topology.roles))]
        orders += [swap_sides(topology, orders[0])] * topology.twins

        def in_order(jets: Tensor) -> Tensor:
            rows = tf.unstack(jets, len(topology.roles))
            for one, other in topology.light_pairs:
                rows[one], rows[other] = (
                    tf.minimum(rows[one], rows[other]),
                    tf.maximum(rows[one], rows[other]),
                )
            return tf.stack(rows)

        chosen = in_order(chosen[0, 0])
        same = tf.stack([chosen == tf.gather(in_order(true), order) for order in orders])
        for roles in (topology.roles, *(topology.parts[name] for name in self.spec.confidences)):
            rows = tf.gather(same, [topology.roles.index(role) for role in roles], axis=1)
            flags.append(tf.reduce_any(tf.reduce_all(rows, axis=1), axis=0))
        return tf.cast(tf.stack(flags), tf.float32)[None, :, None]

    def ideal(self, estimate: Estimate, scene: Scene, partons: Tensor) -> Estimate:
        return self.estimator.ideal(estimate, scene, partons)

    def extra_loss(self, found: Assignment, truth: Tensors) -> Tensor:
        return 0.0

    def event_losses(self, inputs: Tensors, truth: Tensors, training: bool = False) -> Tensor:
        scene, found, estimate = self._run(inputs)
        true, n_jets = tf.transpose(truth["jets"]), tf.cast(scene.batch.n_jets, tf.int32)
        # If the jets are too few but all belong to quarks, the empty slots are the other roles.
        lost = tf.cast(true == NO_JET, tf.int32)
        explained = tf.reduce_sum(lost, axis=0) == tf.maximum(true.shape[0] - n_jets, 0)
        slots = tf.where(explained & (lost > 0), n_jets + tf.cumsum(lost, exclusive=True), true)
        complete = tf.cast(n_jets >= true.shape[0], tf.float32)
        partial = self.recipe.partial_weight
        ideal = self.ideal(estimate, scene, truth["partons"])
        if self._teacher and training:
            _, taught, wanted = self._teacher(inputs)
            matchable = tf.stop_gradient(events_first(tf.sigmoid(wanted.logits[:, :1])))
            counts = complete * tf.where(truth["whole"] > 0, matchable, 1.0)
            loss = (partial + (1 - partial) * counts) * found.cross_entropy(taught)
        else:
            wanted, matchable = ideal, tf.cast(explained, tf.float32)
            of_all, of_some = found.loss(slots)
            loss = tf.where(
                explained, (complete + (1 - complete) * partial) * of_all, partial * of_some
            )

        n_parts = len(self.spec.confidences)
        matched, parts, _ = cut(estimate.logits, 1, n_parts, len(self.spec.uncertainties))
        cross_entropy = tf.nn.sigmoid_cross_entropy_with_logits
        chances = _MATCH_WEIGHT * complete * cross_entropy(matchable, events_first(matched))
        if n_parts:
            right = self._right(found.jets, true)[:, 1:]
            chances += _PART_WEIGHT * events_first(
                tf.reduce_sum(cross_entropy(right, parts), CHANNELS)
            )
        heads = self.recipe.parton_weight * self.estimator.momentum_loss(estimate, wanted)
        heads += self.extra_loss(found, truth)
        if self.spec.uncertainties:
            heads += self.estimator.uncertainty_loss(estimate, scene, ideal)
        return loss + truth["whole"] * (truth["confidence_weight"] * chances + _HEAD_WEIGHT * heads)

    def adapt(self, inputs: Arrays, truth: Arrays) -> None:
        layers = self.dense_layers()
        self.estimator.top_mass.assign(round(float(np.median(truth["partons"][:, :PAIR, 3])), 1))
        for layer in layers:
            layer.adapting = True
        self._run(inputs)
        for layer in layers:
            layer.adapting = False

    def uncalibrated(self, inputs: Tensors, truth: Tensors) -> Tensors:
        scene, found, estimate = self._run(inputs)
        estimator, probability = self.estimator, found.softmax.probability
        events = {
            "values": estimate.values,
            "true": self.ideal(estimate, scene, truth["partons"]).values,
            "logits": estimate.logits,
            "right": self._right(found.jets, tf.transpose(truth["jets"])),
            "probability": probability,
            "top_mass": 0 * probability + estimate.top_mass,
            "levels": 0 * probability + scene.conditions.get("levels", 0.0),
            "group": 0 * probability + tf.cast(estimator.group(scene), tf.float32),
        }
        return {name: values[0, :, 0] for name, values in events.items()}

    def calibrate(self, events: Arrays, weights: Arrays) -> None:
        calibrate(self.estimator, events, weights)
