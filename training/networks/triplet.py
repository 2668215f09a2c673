"""Lepton+jets: it scores groups of jets once, and adds them up for each permutation."""

import numpy as np
import tensorflow as tf

from ttonnx.core.assignments import MAX_JETS, permutations
from ttonnx.core.kinematics import Tensor, w_constraint
from ttonnx.core.topology import LJETS
from ttonnx.training.networks.assigner import Assigner, Assignment
from ttonnx.training.networks.base import Tensors
from ttonnx.training.networks.estimator import Estimator, Sums
from ttonnx.training.networks.groups import (
    TRIPLES,
    Lookup,
    Rows,
    for_each_jet,
    group,
    sets_of,
    sum_of_jets,
    sum_within,
)
from ttonnx.training.networks.layers import SQUARES, Dense, motion, resonance, roots, squares
from ttonnx.training.networks.scene import Scene
from ttonnx.training.networks.splits import (
    SPLIT_ROW,
    SPLITS,
    Splits,
    best_split,
    best_sum,
    split_b,
    split_triple,
)
from ttonnx.training.networks.tensors import (
    ITEMS,
    clip,
    constant,
    events_first,
    join,
    over_items,
    take,
)
from ttonnx.training.networks.trunk import TOP_PEAK, TRIPLETS, Choice, Encoded, Trunk, chance_at
from ttonnx.training.recipe import Recipe

# m(lj), m(lνj) for both neutrinos and pT(lνj), from a jet's sums with `_leptonic_vectors`
_LEPTONIC = np.kron(np.eye(3), SQUARES)[[4, 0, 2, 1]]
_SUMS = np.array(
    [
        # hadronic jets, leptonic jets, light jets, all jets, W for each neutrino, lepton
        [1, 0, 0, 0, 0, 0, 0],
        [0, 1, 0, 0, 1, 0, 0],
        [1, 1, 0, 0, 1, 0, 0],
        [0, 1, 0, 0, 0, 1, 0],
        [1, 1, 0, 0, 0, 1, 0],
        [0, 0, 1, 0, 0, 0, 0],
        [0, 0, 0, 1, 1, 0, 0],
        [0, 0, 0, 0, 1, 0, -1],
    ]
)
_MEMBERS = np.array([[1, 0, 1], [0, 1, 0], [0, 0, 1]])  # of the chances b_had, b_lep and light
_POOLED = 12

_PERMUTATIONS = Rows(map(tuple, permutations(LJETS, MAX_JETS).tolist()))
_split_quad = Lookup(SPLITS, sets_of(4), group)
_permutation_triplet = Lookup(_PERMUTATIONS, TRIPLETS, lambda b, _, *light: (b, *light))
_permutation_split = Lookup(_PERMUTATIONS, SPLITS, lambda b, lep, *light: (lep, *group(b, *light)))


def _leptonic_vectors(scene: Scene) -> Tensor:
    """Side by side: the W for each of the neutrino's solutions, and the lepton."""
    met, (pt, y, z, energy) = scene.met, scene.leptons[0]["vector"]
    met2 = met["pt"] * met["pt"]
    centre, spread = w_constraint(pt, z, energy, met2, met["x"], tf.math)
    pz = (centre + constant(-1, 1) * spread) / pt
    neutrinos = join(met["x"], met["y"], pz, tf.sqrt(met2 + pz * pz), y)
    return take(join(pt, y, z, energy), *[0, 1, 2, 3] * 3) + take(
        neutrinos, *(0, 1, 2, 4), *(0, 1, 3, 5), *[6] * 4
    )


class Triplet(Assigner):
    truncations = (4, 5, 6)  # analyses often offer only the first few jets
    knows_top_mass = True

    def __init__(self, recipe: Recipe) -> None:
        # Rows of a power of two would compete for the same places in the cache.
        super().__init__(recipe, LJETS, (2000, 1296, 720, 464, 272, 208, 176), ("scores",))
        *trunk, split = recipe.layers[:4]
        roles = {"as_b_lep": 0 if split else 1, "as_used": 1}
        roles |= {"as_down": 3} if "down" in recipe.heads else {}
        self.trunk = Trunk(trunk, self.knows_top_mass, **roles)
        self.split = [Dense("split1", split), Dense("split_score", 1, relu=False)] if split else []
        if "down" in recipe.heads:
            self.down = [Dense("down1", 8), Dense("down_score", 1, relu=False)]
        sums = Sums(_MEMBERS, _SUMS, (0, 1, 2, 7))
        if "neutrino" not in recipe.heads:
            sums = Sums(_MEMBERS, _SUMS[:-1, :-1], (0, 1, 2))
        self.estimator = Estimator(
            self.spec, sums, recipe.layers[4:], _POOLED, not self.knows_top_mass
        )
        self.create_weights()

    def assign(self, scene: Scene) -> Assignment:
        batch, (lepton,) = scene.batch, scene.leptons
        others = _leptonic_vectors(scene)
        boson = take(others, 0, 1, 2, 3)
        leptonic = roots(squares(take(scene.vectors, *[0, 1, 2, 3] * 3) + others, _LEPTONIC))
        top_masses, met = take(leptonic, 1, 2), (scene.met["x"], scene.met["y"])
        event = join(tf.sqrt(lepton["pt"]), lepton["eta"], *met, sum_of_jets(scene.tag, batch))
        features = {"place": scene.place, "leptonic": leptonic}
        features |= {"peaks": resonance(top_masses, TOP_PEAK, 25.0)} if self.knows_top_mass else {}
        features |= {
            "event": for_each_jet(join(event, *scene.conditions.values()), batch),
            "lightness": scene.lightness,
            "tag": scene.tag,
            "etas": tf.abs(scene.eta - constant(0, 1) * lepton["eta"]),
            "softness": scene.softness,
        }
        recoil = None if self.split else lambda triple: motion(triple + boson)
        encoded = self.trunk(scene, features, recoil)
        tops = encoded.tops
        splits = self._splits(scene, encoded, boson, top_masses)
        softmax, choice = splits.softmax, tops.choose(splits.triple, scene.pt)
        chances = tops.chances(splits.triple_chances) | {"b_lep": splits.b_lep_chances}
        chosen = {"b": choice.b, "b_lep": splits.b_lep, "w": choice.w, "best": splits.triple}

        def log_chances() -> Tensor:
            """Of each split's best permutation."""
            return splits.scores() + split_triple(tops.best, batch) - softmax.evidence

        def loss(true: Tensor) -> tuple[Tensor, Tensor]:
            b_had, b_lep, q1, q2 = tf.unstack(true, 4)
            triple, behind = tops.true_triple(b_had, q1, q2)
            row = tf.gather_nd(SPLIT_ROW, tf.maximum(tf.stack([triple[0], b_lep], 1), 0))
            of_b_lep = -tf.math.log(chance_at(chances["b_lep"], b_lep[None], batch) + 1e-6)
            of_all = -events_first(batch.pick(log_chances(), tf.maximum(row, 0))) - behind
            return of_all, tops.partial_loss(chances, b_had, q1, q2) + of_b_lep

        def scores() -> Tensor:
            of_split = _permutation_split(splits.scores(), batch)
            return tf.squeeze(_permutation_triplet(tops.scores, batch) + of_split, (0, 1))

        def decisions() -> list[tuple[Tensor, Tensor]]:
            best = log_chances()
            whole = tf.exp(clip(best, -40.0)) * split_triple(tops.total, batch)
            return [(whole, best), (chances["triplet"], tops.behind)]

        return Assignment(
            softmax,
            tf.concat([choice.b, splits.b_lep, choice.light], ITEMS),
            encoded.jet,
            join(chances["b"], chances["b_lep"], chances["light"]),
            others if "neutrino" in self.recipe.heads else take(others, *range(8)),
            {"event": event},
            join(*(batch.pick(chances[name], index) for name, index in chosen.items())),
            loss,
            scores,
            decisions,
            {"down": self._down(scene, encoded, choice)} if "down" in self.recipe.heads else {},
        )

    def _splits(self, scene: Scene, encoded: Encoded, boson: Tensor, top_masses: Tensor) -> Splits:
        batch, quad_sum, b_lep = scene.batch, sum_within(sets_of(4)), encoded.as_role["as_b_lep"]
        if not self.split:
            used = sum_within(TRIPLES)(encoded.as_role["as_used"], batch)
            return best_sum(used, b_lep, encoded.tops, batch)
        used = _split_quad(quad_sum(encoded.as_role["as_used"], batch), batch)
        raw = {"pair": _split_quad(motion(quad_sum(scene.vectors, batch) + boson), batch)}
        triple = encoded.triple * constant(0.2, 0.2, *[1] * (encoded.triple.shape[1] - 2))
        triple = split_triple(triple, batch)
        if not self.knows_top_mass:  # then it is only known that the two are equal
            raw["mass_gaps"] = tf.abs(split_b(top_masses, batch) - 5 * take(triple, 0))
        hidden = self.split[0](raw, triple=triple, b_lep=split_b(b_lep, batch))
        return best_split(self.split[1](hidden=hidden) + used, encoded.tops, batch)

    def _down(self, scene: Scene, encoded: Encoded, choice: Choice) -> Tensor:
        """The odds that the harder light jet is the down-type quark, which lies nearer the b."""
        masses = scene.batch.pick(take(encoded.pair_squares, 0), choice.b_and_light)
        helicity = over_items([[1, -1], [-1, 1]], masses) / over_items(np.ones((2, 2)), masses)
        jets = scene.batch.pick(encoded.as_role["as_down"], choice.light)
        return over_items([[1, -1]], self.down[1](hidden=self.down[0](helicity=helicity, jet=jets)))

    def extra_loss(self, found: Assignment, truth: Tensors) -> Tensor:
        if "down" not in found.extra:
            return 0.0
        (q1, q2), (down, up) = (
            tf.unstack(found.jets[0, 0, 2:], 2),
            tf.unstack(truth["jets"][:, 2:], 2, 1),
        )
        pair_is_right = (q1 == down) & (q2 == up) | (q1 == up) & (q2 == down)
        loss = tf.nn.sigmoid_cross_entropy_with_logits(
            tf.cast(q1 == down, tf.float32), events_first(found.extra["down"])
        )
        return 5 * loss * tf.cast(pair_is_right, tf.float32) * truth["knows_down"]


class FloatingTriplet(Triplet):
    knows_top_mass = False
