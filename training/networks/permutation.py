"""The networks of arXiv:1907.11181, which score one permutation at a time."""

import keras
import numpy as np
from keras import ops

from ttonnx.kinematics import Tensor
from ttonnx.permutations import ROLES, permutations, with_spare_jets
from ttonnx.training.networks.base import Inputs, Network, Scaler, chosen_jets, softmax
from ttonnx.training.networks.lean import argmax, fields_of, gather, sign
from ttonnx.training.recipe import Recipe

# Keeps each sigmoid near its permutation's own chance while the shares are trained.
_ANCHOR = 0.05


class PermutationNetwork(Network):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.min_jets = self.max_jets = int(recipe.model[0])
        self.n_inputs = 7 + 6 * self.max_jets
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
        n_jets, n_rows = self.max_jets, len(table)
        order = np.concatenate(
            [table.T, np.full((1, n_rows), n_jets), np.full((1, n_rows), n_jets + 1)]
        )

        def permuted(*rows: Tensor, count: int) -> Tensor:
            picked = gather(ops.concatenate(rows), order[:count].astype(np.int32))
            return ops.reshape(picked, (count, -1))

        q1, q2 = ROLES.index("q1"), ROLES.index("q2")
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
        return ops.transpose(gather(ops.concatenate(channels), by_object))

    def _logits(self, features: Tensor, training: bool = False) -> Tensor:
        values = self.standardise(features)
        for layer in self.stack:
            values = layer(values, training=training)
        return values

    def adapt(self, events: dict[str, np.ndarray]) -> None:
        table = with_spare_jets(self.max_jets)
        jets, lepton, met = (
            events[name][: 200_000 // len(table)] for name in ("jets", "lepton", "met")
        )
        features = ops.convert_to_numpy(self._features(jets, lepton, met, table))
        self.standardise.set(features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float))

    def call(self, inputs: Inputs, training: bool = False) -> dict[str, Tensor]:
        """Logits of permuted jets, [events, permutations, jets, 5]: training uses a few of them."""
        jets, lepton, met = inputs
        count = ops.shape(jets)[1]
        features = self._features(
            ops.reshape(jets, (-1, self.max_jets, 5)),
            ops.repeat(lepton, count, axis=0),
            ops.repeat(met, count, axis=0),
            np.arange(self.max_jets)[None],
        )
        return {"scores": ops.reshape(self._logits(features, training), (-1, count))}

    def event_losses(self, x: Inputs, y: dict[str, Tensor], y_pred: dict[str, Tensor]) -> Tensor:
        logits, target = y_pred["scores"], y["target"]
        loss = ops.binary_crossentropy(target, logits, from_logits=True)
        if self.recipe.loss == "share":
            share = target / ops.sum(target, axis=1, keepdims=True)
            loss = ops.sum(
                _ANCHOR * loss - share * ops.log_softmax(ops.log_sigmoid(logits)), axis=1
            )
        else:
            loss = ops.mean(loss, axis=1)
        return loss

    def infer(self, jets: Tensor, lepton: Tensor, met: Tensor) -> dict[str, Tensor]:
        table = permutations(self.max_jets)
        logits = self._logits(self._features(jets, lepton, met, with_spare_jets(self.max_jets)))
        logits = ops.reshape(logits, (len(table), -1))
        # log sigmoid, in a form that cannot overflow
        scores = ops.minimum(logits, 0.0) - ops.log(1 + ops.exp(-ops.abs(logits)))
        # A sigmoid saturates in float32; its logit still tells permutations apart.
        best = argmax(logits)
        probability = softmax(scores, best)[1]
        return {
            "jet_index": chosen_jets(best, table, fields_of(jets)[0]),
            "probability": probability,
            "scores": scores,
        }
