"""Layers for jets, then pairs, then jets again, and a score for each hadronic top."""

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from ttonnx.core.kinematics import W_MASS, Tensor
from ttonnx.training.networks.base import Tensors
from ttonnx.training.networks.groups import (
    JETS,
    PAIRS,
    TRIPLES,
    Batch,
    Lookup,
    Rows,
    Sum,
    containment,
    group,
    row_in,
    row_table,
    sum_within,
)
from ttonnx.training.networks.layers import Dense, project, resonance, roots, squares, velocity
from ttonnx.training.networks.scene import Scene
from ttonnx.training.networks.tensors import CHANNELS, ITEMS, clip, join, looked_up, mix, take

TOP_PEAK = 170.0  # where the jets of a top add up to
# ΔR², Δη² and Δ√pT², from the squared differences of (√pT, η, cos φ, sin φ)
_DISTANCES = np.array([[0, 1, 1, 1], [0, 1, 0, 0], [1, 0, 0, 0]])

# A triplet is (b, q, q): each triple has three, one after the other.
TRIPLETS = Rows((b, *(q for q in triple if q != b)) for triple in TRIPLES.keys for b in triple)
_triplet_triple = Lookup(TRIPLETS, TRIPLES, group)
_triplet_b = Lookup(TRIPLETS, JETS, lambda b, *_: (b,))
_triplet_w = Lookup(TRIPLETS, PAIRS, lambda _, *light: light)
_nth_triplet = [
    Lookup(TRIPLES, TRIPLETS, lambda *jets, n=n: (jets[n], *jets[:n], *jets[n + 1 :]))
    for n in range(3)
]
_TRIPLET_ROW = row_table(TRIPLETS, lambda b, *light: (b, *group(*light)), 3)
_PAIR_ROW = row_table(PAIRS, group, 2)
# For each triplet: its jets, and the rows of its pairs qq, bq and the other bq
_PARTS = np.array(
    [
        (b, q, r, *(PAIRS.position[group(*pair)] for pair in ((q, r), (b, q), (b, r))))
        for b, q, r in TRIPLETS.keys
    ],
    np.int32,
)
# Its light jets, those parts, and how the parts change if the light jets swap
_CHOICES = np.hstack([_PARTS[:, 1:3], _PARTS, _PARTS[:, [0, 2, 1, 3, 5, 4]] - _PARTS])
_pair_difference = Sum(PAIRS, JETS, np.diff(np.eye(len(JETS))[PAIRS.keys,], axis=1)[:, 0])
_pairs_of_jet = Sum(JETS, PAIRS, containment(PAIRS, JETS).T / 4)
_triples_of_jet = Sum(JETS, TRIPLES, containment(TRIPLES, JETS).T)
_b_of_triplet, _w_of_triplet = (
    Sum(rows, TRIPLES, np.array([lookup.matrix[n::3].T for n in range(3)]))
    for rows, lookup in ((JETS, _triplet_b), (PAIRS, _triplet_w))
)
_ALL_THREE = np.ones((1, 3))


@dataclass(frozen=True)
class Choice:
    """One triplet for each event, with indices as items."""

    b: Tensor
    light: Tensor  # two, the harder first
    w: Tensor  # their pair
    b_and_light: Tensor  # two pairs


class Tops:
    """The scores of all triplets, by triple: which of a triple's jets is the b is decided first."""

    def __init__(self, scores: Tensor, batch: Batch) -> None:
        self.scores, self._batch = scores, batch
        options = [lookup(scores, batch) for lookup in _nth_triplet]
        self.best = tf.stop_gradient(tf.maximum(tf.maximum(*options[:2]), options[2]))
        self.behind = join(*options) - self.best
        self._weights = tf.exp(clip(self.behind, -40.0))
        self.total = mix(_ALL_THREE, self._weights)  # of each triple's weights, over the best

    def choose(self, triple: Tensor, pt: Tensor) -> Choice:
        """The best triplet of each event's triple."""
        which = tf.argmax(self._batch.pick(self.behind, triple), CHANNELS, tf.int32)
        light, parts, change = tf.split(looked_up(_CHOICES, 3 * triple + which), [2, 6, 6], ITEMS)
        swapped = tf.cast(tf.less(*tf.split(self._batch.pick(pt, light), 2, ITEMS)), tf.int32)
        return Choice(*tf.split(parts + swapped * change, [1, 2, 1, 2], ITEMS))

    def chances(self, of_triple: Tensor) -> Tensors:
        """From each triple's probability, those of what it is made of."""
        of_best = of_triple / self.total
        of_triplet = self._weights * of_best
        b = mix(_ALL_THREE, _b_of_triplet(of_triplet, self._batch))
        return {
            "best": of_best,
            "triplet": of_triplet,
            "b": b,
            "light": _triples_of_jet(of_triple, self._batch) - b,
            "w": mix(_ALL_THREE, _w_of_triplet(of_triplet, self._batch)),
        }

    def true_triple(self, b: Tensor, q1: Tensor, q2: Tensor) -> tuple[Tensor, Tensor]:
        """The triple of these jets, or -1, and how far their triplet's score is behind its best."""
        row = row_in(_TRIPLET_ROW, b, q1, q2)
        return row // 3, self._of_triplet(self.behind, row)

    def partial_loss(self, chances: Tensors, b: Tensor, q1: Tensor, q2: Tensor) -> Tensor:
        """-log of the probability of all that is known of a top."""
        triplet, pair = row_in(_TRIPLET_ROW, b, q1, q2), row_in(_PAIR_ROW, q1, q2)
        known = tf.where(
            triplet[0] >= 0,
            self._of_triplet(chances["triplet"], triplet),
            chance_at(chances["w"], pair, self._batch)
            * chance_at(chances["b"], b[None], self._batch),
        )
        return -tf.math.log(known + 1e-6)

    def _of_triplet(self, values: Tensor, row: Tensor) -> Tensor:
        options = self._batch.pick(values, tf.maximum(row, 0) // 3)[0, :, 0]
        return tf.reduce_sum(options * tf.one_hot(row[0] % 3, 3, axis=0), axis=0)


def chance_at(chances: Tensor, row: Tensor, batch: Batch) -> Tensor:
    """[events], and 1 where the [1, events] row is -1."""
    return tf.where(row[0] >= 0, tf.reshape(batch.pick(chances, tf.maximum(row, 0)), (-1,)), 1.0)


@dataclass(frozen=True)
class Encoded:
    jet: Tensor
    as_role: Tensors  # the projections of `jet` that the network asked for
    pair_squares: Tensor
    triple_vectors: Tensor
    triple: Tensor  # √m, √pT, the top's peak if its mass is known, and velocity
    tops: Tops


class Trunk(keras.Layer):
    """The same weights serve every multiplicity and jet order."""

    def __init__(self, widths: list[int], knows_top_mass: bool = True, **roles: int) -> None:
        super().__init__(name="trunk")
        jet, pair, triplet = widths
        link, shared = max(triplet // 3, 1), max(triplet // 4, 1)
        self._knows_top_mass = knows_top_mass
        self.jet1, self.jet2 = Dense("jet1", jet), Dense("jet2", jet)
        self.jet_to_pair = Dense("jet_to_pair", pair // 2 + 1, relu=False)
        self.pair1, self.pair2 = Dense("pair1", pair), Dense("pair2", pair)
        self.of_jet = {
            name: Dense(name, size or link, relu=False)
            for name, size in ({"as_b_had": link} | roles).items()
        }
        self.of_pair = {
            name: Dense(name, size, relu=False)
            for name, size in (("as_w", link), ("in_triple", shared))
        }
        self.triplet1 = Dense("triplet1", triplet)
        self.triplet_score = Dense("triplet_score", 1, relu=False)

    def __call__(self, scene: Scene, features: Tensors, recoil: Tensor = None) -> Encoded:
        """`recoil` gives further features of each triple from its four-vector."""
        batch = scene.batch
        jet = self.jet1(features | scene.optional)

        pair_vectors = sum_within(PAIRS)(scene.vectors, batch)
        pair_squares, difference = squares(pair_vectors), _pair_difference(scene.place, batch)
        pair_roots = roots(pair_squares)
        of_pair = {
            "roots": pair_roots,
            "peak": resonance(take(pair_roots, 0), W_MASS, 12.0),
            "velocity": velocity(pair_vectors),
            "distances": tf.sqrt(mix(_DISTANCES, difference * difference, tf.fill([3], 1e-3))),
        }
        pair = self.pair1(of_pair, jets=sum_within(PAIRS)(self.jet_to_pair(jet=jet), batch))
        pair = self.pair2(pair=pair)
        jet = self.jet2(jet=jet, pairs=_pairs_of_jet(pair, batch))
        as_role, as_pair = project(jet, self.of_jet), project(pair, self.of_pair)

        vectors = sum_within(TRIPLES)(scene.vectors, batch)
        triple_roots = roots(squares(vectors))
        peak = [resonance(take(triple_roots, 0), TOP_PEAK, 22.0)] if self._knows_top_mass else []
        triple = join(triple_roots, *peak, velocity(vectors))
        measured = triple if recoil is None else join(triple, recoil(vectors))
        triplet = self.triplet1(
            {"triple": _triplet_triple(measured, batch)},
            triangle=_triplet_triple(
                sum_within(TRIPLES, PAIRS)(as_pair["in_triple"], batch), batch
            ),
            b=_triplet_b(as_role["as_b_had"], batch),
            w=_triplet_w(as_pair["as_w"], batch),
        )
        tops = Tops(self.triplet_score(triplet=triplet), batch)
        return Encoded(jet, as_role, pair_squares, vectors, triple, tops)
