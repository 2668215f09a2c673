"""Dilepton: it pairs jets with the leptons, and shares the missing momentum out."""

import numpy as np
import tensorflow as tf

from ttonnx.core.assignments import MAX_JETS, permutations
from ttonnx.core.kinematics import TOP_MASS, W_MASS, Tensor, massless
from ttonnx.core.topology import DILEPTON
from ttonnx.training.networks.assigner import Assigner, Assignment, Softmax
from ttonnx.training.networks.estimator import Estimator, Sums
from ttonnx.training.networks.groups import (
    JETS,
    Lookup,
    Rows,
    for_each_jet,
    row_in,
    row_table,
    sum_of_jets,
)
from ttonnx.training.networks.layers import SQUARES, Dense, motion, project, roots, squares
from ttonnx.training.networks.scene import Scene
from ttonnx.training.networks.tensors import ITEMS, clip, cut, join, looked_up, mix
from ttonnx.training.networks.trunk import chance_at
from ttonnx.training.recipe import Recipe

_MOST_JETS = 6
_LEAST_MASS = (
    70.0  # of lepton and jet; below it the ellipse is too large for its middle to be likely
)
_SUMS = np.array(
    [
        # b, anti-b, all jets, both leptons, missing momentum, both likely neutrinos
        [1, 0, 0, 1, 0, 0.3, 0.5, 0],
        [0, 1, 0, 0, 1, 0.3, 0, 0.5],
        [1, 1, 0, 1, 1, 0.6, 0.5, 0.5],
        [0, 0, 0, 0, 0, 0.3, 0.5, 0],
        [0, 0, 0, 0, 0, 0.3, 0, 0.5],
        [1, 0, 0, 1, 0, 0, 0, 0],
        [0, 1, 0, 0, 1, 0, 0, 0],
        [1, 1, 0, 1, 1, 0, 0, 0],
        [0, 0, 0, 1, 1, 0, 0, 0],
        [0, 0, 0, 1, 0, 1, 0, 0],
        [0, 0, 0, 0, 1, 1, 0, 0],
        [0, 0, 1, 1, 1, 1, 0, 0],
        [1, 1, 0, 1, 1, 0, 1, 1],
        [0, 0, 0, 0, 0, 1, -1, -1],
    ]
)
_PAIRINGS = Rows(map(tuple, permutations(DILEPTON, MAX_JETS).tolist()))
_roles = [Lookup(_PAIRINGS, JETS, lambda *jets, i=i: jets[i : i + 1]) for i in (0, 1)]
_pairings_of_jet = [role.back() for role in _roles]
_PAIRING_ROW = row_table(_PAIRINGS, lambda *jets: jets, 2)


def _likely_neutrino(lepton: Tensor, jets: Tensor) -> Tensor:
    """The middle of the ellipse that the W and top masses leave a neutrino, for each b."""
    mass2 = clip(mix([[-2, -2, -2, 2]], lepton * jets), _LEAST_MASS**2, TOP_MASS**2 - W_MASS**2)
    return ((TOP_MASS**2 - W_MASS**2 - mass2) * lepton + W_MASS**2 * jets) / mass2


class Dilepton(Assigner):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe, DILEPTON, (2048, 1024, 1024, 512), ("scores",), _MOST_JETS)
        jet, pair, *head = recipe.layers
        self.jet1, self.jet2 = Dense("jet1", jet), Dense("jet2", jet)
        self.as_role = {
            role: Dense(f"as_{role}", pair // 3 + 1, relu=False) for role in DILEPTON.roles
        }
        self.pair1, self.pair2 = Dense("pair1", pair), Dense("pair2", pair // 2 + 1)
        self.pair_score = Dense("pair_score", 1, relu=False)
        sums = Sums(np.eye(2), _SUMS, (0, 1, 2, 3, 4)[: len(self.spec.partons)])
        self.estimator = Estimator(self.spec, sums, head, pooled=16)
        self.create_weights()

    def assign(self, scene: Scene) -> Assignment:
        batch, met_x, met_y = scene.batch, scene.met["x"], scene.met["y"]
        leptons = [join(*lepton["vector"]) for lepton in scene.leptons]
        missing = join(*massless(met_x, met_y, 0 * met_x, tf.math))
        event = join(
            *(join(tf.sqrt(lepton["pt"]), lepton["eta"]) for lepton in scene.leptons),
            leptons[1][:, :2] / scene.leptons[1]["pt"],
            met_x,
            met_y,
            sum_of_jets(join(scene.tag, 0 * scene.tag + 1), batch),
        )
        with_lepton = [scene.vectors + lepton for lepton in leptons]
        masses = [motion(each) for each in with_lepton]
        neutrinos = [_likely_neutrino(lepton, scene.vectors) for lepton in leptons]
        etas = [lepton["eta"] for lepton in scene.leptons]
        features = {
            "place": scene.place,
            "leptonic": join(*masses),
            "event": for_each_jet(join(event, *scene.conditions.values()), batch),
            "lightness": scene.lightness,
            "tag": scene.tag,
            "etas": tf.abs(scene.eta - join(0 * met_x, *etas)),
            "softness": scene.softness,
        }
        jet = self.jet2(jet=self.jet1(features | scene.optional))
        (b, b_vector, neutrino), (antib, antib_vector, antineutrino) = (
            cut(lookup(join(hidden, *vectors), batch), hidden.shape[1], 4, 4)
            for lookup, hidden, *vectors in zip(
                _roles, project(jet, self.as_role).values(), with_lepton, neutrinos, strict=True
            )
        )
        visible = b_vector + antib_vector
        raw = {
            "visible": motion(visible),
            "recoil": tf.abs((visible + missing)[:, :2]),
            "apart": tf.abs(b_vector - antib_vector),
            "unexplained": roots(squares(missing - neutrino - antineutrino, SQUARES[1:])),
            "both_tops": motion(visible + neutrino + antineutrino),
        }
        hidden = self.pair2(pair=self.pair1(raw, b=b, antib=antib))
        softmax = Softmax(self.pair_score(pair=hidden), _PAIRINGS, batch)
        chances = [
            total(softmax.weights, batch) * softmax.probability for total in _pairings_of_jet
        ]
        jets = looked_up(np.array(_PAIRINGS.keys, np.int32), softmax.best)

        def loss(true: Tensor) -> tuple[Tensor, Tensor]:
            known = [chance_at(chances[i], true[i : i + 1], batch) for i in (0, 1)]
            row = row_in(_PAIRING_ROW, *tf.unstack(true, 2))
            return softmax.loss(row), -tf.math.log(known[0] * known[1] + 1e-6)

        return Assignment(
            softmax,
            jets,
            jet,
            join(*chances),
            join(
                *leptons,
                missing,
                *(
                    sum_of_jets(tf.stop_gradient(c) * v, batch)
                    for c, v in zip(chances, neutrinos, strict=True)
                ),
            ),
            {"event": event},
            join(*map(batch.pick, chances, tf.split(jets, 2, ITEMS))),
            loss,
            lambda: tf.squeeze(softmax.scores, (0, 1)),
        )
