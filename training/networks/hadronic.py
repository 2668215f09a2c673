"""All-hadronic: it scores each (b, q, q) once, and picks the best two that share no jet."""

from functools import partial
from itertools import combinations

import numpy as np
import tensorflow as tf

from ttonnx.core.kinematics import Tensor
from ttonnx.core.topology import HADRONIC
from ttonnx.training.networks.assigner import Assigner, Assignment, Softmax
from ttonnx.training.networks.estimator import Estimate, Estimator, Sums
from ttonnx.training.networks.groups import (
    JETS,
    TRIPLES,
    Lookup,
    Rows,
    Tally,
    for_each_jet,
    group,
    members,
    sets_of,
    sum_of_jets,
    sum_within,
)
from ttonnx.training.networks.layers import Dense, motion
from ttonnx.training.networks.scene import Scene
from ttonnx.training.networks.tensors import ITEMS, cut, events_first, flat, join, looked_up, take
from ttonnx.training.networks.trunk import Trunk
from ttonnx.training.recipe import Recipe

# Of the harder top's jets, the softer top's, and all jets
_SUMS = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 1], [-1, 0, 1], [0, -1, 1]])
_MEMBERS = np.eye(2, 4)  # of: in the harder top, in the softer, the chances b and light

# A split is two triples that share no jet.
_SPLITS = Rows(
    (*one, *other) for one, other in combinations(TRIPLES.keys, 2) if not {*one} & {*other}
)
_sides = [Lookup(_SPLITS, TRIPLES, lambda *jets, i=i: jets[i : i + 3]) for i in (0, 3)]
_split_six = Lookup(_SPLITS, sets_of(6), group)
_splits_of_triple = Tally(TRIPLES, _SPLITS, (_sides[0].matrix | _sides[1].matrix).T)
_SPLIT_PARTS = np.stack([side.index for side in _sides], axis=1)
_SPLIT_ROW = np.full((len(TRIPLES), len(TRIPLES)), -1, np.int32)
_SPLIT_ROW[tuple(_SPLIT_PARTS.T)] = _SPLIT_ROW[tuple(_SPLIT_PARTS.T[::-1])] = np.arange(
    len(_SPLITS)
)
_JETS_OF_TRIPLE = members(TRIPLES).astype(np.float32)


class Hadronic(Assigner):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe, HADRONIC, (528, 272, 208, 80, 32))
        *trunk, split = recipe.layers[:4]
        self.trunk = Trunk(trunk, as_member=3)
        self.as_side = Dense("side1", 4, relu=False)
        self.split = [Dense("split1", split), Dense("split_score", 1, relu=False)]
        sums = Sums(_MEMBERS, _SUMS, (0, 1, 2))
        self.estimator = Estimator(self.spec, sums, recipe.layers[4:], pooled=16)
        self.create_weights()

    def assign(self, scene: Scene) -> Assignment:
        batch = scene.batch
        everything, totals = cut(
            sum_of_jets(join(scene.vectors, scene.pt, scene.tag, 0 * scene.pt + 1), batch), 4, 3
        )
        event = join(motion(everything), totals)
        features = {
            "place": scene.place,
            "without": motion(everything - scene.vectors),
            "event": for_each_jet(join(event, *scene.conditions.values()), batch),
            "lightness": scene.lightness,
            "tag": scene.tag,
            "eta": tf.abs(scene.eta),
            "softness": scene.softness,
        }
        encoded = self.trunk(scene, features, lambda triple: motion(everything - triple))
        tops = encoded.tops

        jets = sum_within(TRIPLES)(encoded.as_role["as_member"], batch)
        side = self.as_side({"triple": encoded.triple}, jets=jets, best=0.3 * tops.best)
        (one, one_best, one_total), (other, other_best, other_total) = (
            cut(lookup(join(side, tops.best, tops.total), batch), 4, 1, 1) for lookup in _sides
        )
        pair = _split_six(motion(sum_within(sets_of(6))(scene.vectors, batch)), batch)
        hidden = self.split[0]({"pair": pair}, both=one + other, gap=tf.abs(one - other))
        scores = self.split[1](hidden=hidden) + one_best + other_best
        softmax = Softmax(scores, _SPLITS, batch, one_total * other_total)
        chances = tops.chances(_splits_of_triple(softmax.weights, batch) * softmax.probability)

        triples = looked_up(_SPLIT_PARTS, softmax.best)
        x, y = cut(batch.pick(take(encoded.triple_vectors, 0, 1), triples))
        swap = tf.cast(tf.less(*tf.split(x * x + y * y, 2, ITEMS)), tf.int32)
        triples += swap * (tf.gather(triples, [1, 0], axis=ITEMS) - triples)
        inside = tf.gather(batch.first(_JETS_OF_TRIPLE, JETS, 1), tf.squeeze(triples, (0, 1)))
        choices = [tops.choose(triple, scene.pt) for triple in tf.split(triples, 2, ITEMS)]

        def loss(true: Tensor) -> tuple[Tensor, Tensor]:
            sides = [tf.unstack(side, 3) for side in tf.split(true, 2)]
            (one, behind), (other, other_behind) = (tops.true_triple(*side) for side in sides)
            row = tf.gather_nd(_SPLIT_ROW, tf.maximum(tf.stack([one[0], other[0]], 1), 0))
            of_some = sum(tops.partial_loss(chances, *side) for side in sides)
            return softmax.loss(row[None]) - behind - other_behind, of_some

        return Assignment(
            softmax,
            tf.concat([jets for each in choices for jets in (each.b, each.light)], ITEMS),
            encoded.jet,
            join(tf.transpose(inside, (0, 2, 1))[None], chances["b"], chances["light"]),
            None,
            {"event": event},
            flat(batch.pick(chances["best"], triples), 2),
            loss,
        )

    def ideal(self, estimate: Estimate, scene: Scene, partons: Tensor) -> Estimate:
        """The true tops in the order that fits the estimated ones better."""
        orders, ideal = (partons, partons[:, ::-1]), partial(super().ideal, estimate, scene)
        one, other = (self.estimator.momentum_loss(estimate, ideal(each)) for each in orders)
        return ideal(tf.where(events_first(one <= other)[:, None, None], *orders))
