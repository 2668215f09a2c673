"""The networks of arXiv:1907.11181, which score one permutation at a time."""

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from ttonnx.core.assignments import permutations, row_of, with_spare_jets
from ttonnx.core.blocks import Block, JetRange
from ttonnx.core.errors import FileError
from ttonnx.core.kinematics import Tensor
from ttonnx.core.objects import Arrays
from ttonnx.core.topology import LJETS
from ttonnx.methods.metadata import dense_batch_size
from ttonnx.methods.registry import PERMUTATION_NETWORKS, load_model
from ttonnx.training.networks.base import Network, Tensors
from ttonnx.training.networks.layers import Scaler
from ttonnx.training.networks.tensors import fields_of, sign
from ttonnx.training.recipe import Recipe

# Keeps each sigmoid near its permutation's own chance while the shares are trained.
_ANCHOR = 0.05
_TEACHER_TEMPERATURE = 2.5
N_JETS = dict(zip(PERMUTATION_NETWORKS, (4, 5, 6), strict=True))


class PermutationNetwork(Network):
    learns_unmatched = False

    def __init__(self, recipe: Recipe) -> None:
        n_jets = N_JETS[recipe.model]
        super().__init__(
            recipe,
            jets=JetRange(n_jets, n_jets),
            outputs=("jet_index", "probability", "scores"),
            batch_sizes=(dense_batch_size(n_jets),),
            batch_step=8,
        )
        self.n_jets, self.n_inputs = n_jets, 7 + 6 * n_jets
        self.standardise = Scaler((self.n_inputs,), "inputs")
        self.stack = []
        for depth, width in enumerate(recipe.layers):
            penalty = keras.regularizers.L2(recipe.l2 / 2**depth) if recipe.l2 else None
            self.stack.append(
                keras.layers.Dense(
                    round(width / (1 - recipe.dropout)),
                    "relu",
                    kernel_initializer="he_uniform",
                    kernel_regularizer=penalty,
                    name=f"hidden{depth}",
                )
            )
            if recipe.dropout:
                self.stack.append(keras.layers.Dropout(recipe.dropout, name=f"dropout{depth}"))
        self.stack.append(keras.layers.Dense(1, name="output"))
        self._logits(np.zeros((1, self.n_inputs), np.float32))
        self.built = True

    def _features(self, jets: Tensor, lepton: Tensor, met: Tensor, table: np.ndarray) -> Tensor:
        """[permutations x events, inputs]; spare jets come last, so that 4jet can seed 5jet.

        Each permutation is turned to q1's azimuth and mirrored, which leaves less to learn.
        """
        pt, eta, phi, mass, tag = fields_of(jets)
        lepton, met = ops.transpose(lepton), ops.transpose(met)
        n_jets, n_rows = self.n_jets, len(table)
        order = np.concatenate(
            [table.T, np.full((1, n_rows), n_jets), np.full((1, n_rows), n_jets + 1)]
        )

        def permuted(*rows: Tensor, count: int) -> Tensor:
            picked = tf.gather(ops.concatenate(rows), order[:count].astype(np.int32))
            return ops.reshape(picked, (count, -1))

        ((q1, q2),) = LJETS.light_pairs
        log_pt = ops.log(ops.concatenate([pt, lepton[:1], met[:1] + 10]))
        eta = permuted(eta, lepton[1:2], count=n_jets + 1)
        phi = permuted(phi, lepton[2:], met[1:], count=n_jets + 2)
        phi -= phi[q1]
        sin = ops.sin(phi)
        channels = [
            permuted(log_pt, count=n_jets + 2),
            ops.cos(phi),
            sin * sign(sin[q2]),
            eta * sign(eta[q1]),
            permuted(ops.sqrt(ops.abs(mass)), count=n_jets),
            permuted(tag, count=n_jets),
        ]
        owner = np.concatenate([np.arange(channel.shape[0]) for channel in channels])
        by_object = np.argsort((owner + 2) % (n_jets + 2), kind="stable").astype(np.int32)
        return ops.transpose(tf.gather(ops.concatenate(channels), by_object))

    def _logits(self, features: Tensor, training: bool = False) -> Tensor:
        values = self.standardise(features)
        for layer in self.stack:
            values = layer(values, training=training)
        return values

    def adapt(self, inputs: Arrays, truth: Arrays) -> None:
        table = with_spare_jets(LJETS, self.n_jets)
        count = 200_000 // len(table)
        jets, lepton, met = (inputs[name][:count] for name in ("jets", "lepton", "met"))
        features = ops.convert_to_numpy(self._features(jets, lepton, met, table))
        self.standardise.set(features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float))

    def further_truth(self, block: Block, truth: Arrays, rng: np.random.Generator | None) -> Arrays:
        """The jets of each permutation to learn from, and the output that it should get."""
        table = with_spare_jets(LJETS, self.n_jets)
        label = row_of(LJETS, truth["jets"], self.n_jets)
        target = (np.arange(len(table)) == label[:, None]).astype(np.float32)
        priority = 100 * target
        if self.recipe.teacher and rng is not None:
            scores = self._teacher_scores(self.recipe.teacher, block)
            target = np.exp(np.maximum(scores, -30))
            target /= target.sum(axis=1, keepdims=True)
            priority = np.where(scores == 0, 100, scores / _TEACHER_TEMPERATURE)
        rows = np.broadcast_to(np.arange(len(table)), target.shape)
        if rng is not None and self.recipe.permutations:
            # Gumbel noise samples without replacement: mostly the hard ones, at times any.
            rows = np.argsort(-priority - rng.gumbel(size=target.shape))
            rows = rows[:, : self.recipe.permutations]
        return {
            "permuted": block.jets[np.arange(len(block))[:, None, None], table[rows]],
            "target": np.take_along_axis(target, rows, axis=1).astype(np.float32),
        }

    def _teacher_scores(self, name: str, block: Block) -> np.ndarray:
        teacher = load_model(name)
        spec, fits = teacher.spec, teacher.spec.jets.fewest <= self.n_jets <= teacher.spec.jets.most
        if not fits or spec.topology is not LJETS or "scores" not in spec.outputs or spec.features:
            raise FileError(
                f"{name}: a teacher must score {self.n_jets} jets, with no extra features"
            )
        scores = teacher(block, scores=True)["scores"]
        return scores - scores.max(axis=1, keepdims=True)

    def event_losses(self, inputs: Tensors, truth: Tensors, training: bool = False) -> Tensor:
        target = truth["target"]
        count = ops.shape(target)[1]
        features = self._features(
            ops.reshape(truth["permuted"], (-1, self.n_jets, 5)),
            ops.repeat(inputs["lepton"], count, axis=0),
            ops.repeat(inputs["met"], count, axis=0),
            np.arange(self.n_jets)[None],
        )
        logits = ops.reshape(self._logits(features, training), (-1, count))
        loss = ops.binary_crossentropy(target, logits, from_logits=True)
        if self.recipe.loss == "cross-entropy":
            return ops.mean(loss, axis=1)
        share = target / ops.sum(target, axis=1, keepdims=True)
        return ops.sum(_ANCHOR * loss - share * ops.log_softmax(ops.log_sigmoid(logits)), axis=1)

    def infer(self, inputs: Tensors) -> Tensors:
        jets, table = inputs["jets"], with_spare_jets(LJETS, self.n_jets)
        logits = self._logits(self._features(jets, inputs["lepton"], inputs["met"], table))
        logits = ops.reshape(logits, (len(table), -1))
        # log sigmoid, in a form that cannot overflow
        scores = ops.minimum(logits, 0.0) - ops.log(1 + ops.exp(-ops.abs(logits)))
        weights = ops.exp(ops.maximum(scores - ops.max(scores, axis=0), -40.0))
        # A sigmoid saturates in float32; its logit still tells permutations apart.
        best = tf.gather(permutations(LJETS, self.n_jets), tf.argmax(logits, 0, tf.int32))
        b_had, b_lep, q1, q2 = ops.unstack(best, 4, axis=1)
        second = tf.one_hot(q2, self.n_jets) - tf.one_hot(q1, self.n_jets)
        shift = (q2 - q1) * ops.cast(ops.sum(jets[:, :, 0] * second, axis=1) > 0, "int32")
        return {
            "jet_index": ops.stack([b_had, b_lep, q1 + shift, q2 - shift], axis=1),
            "probability": ops.reciprocal(ops.sum(weights, axis=0)),
            "scores": scores,
        }
