"""The default network: it scores groups of jets once, and adds them up for each permutation."""

import numpy as np
from keras import ops

from ttonnx.kinematics import W_MASS, Tensor, cartesian, massless, neutrino_pz
from ttonnx.permutations import MAX_JETS, permutations
from ttonnx.training.networks.base import Inputs, LeptonFrame, Network, Scaler, chosen_jets, softmax
from ttonnx.training.networks.groups import groups
from ttonnx.training.networks.lean import argmax, fields_of
from ttonnx.training.networks.partons import PartonEstimator
from ttonnx.training.networks.rows import SQUARES, Dense, resonance, roots, velocity
from ttonnx.training.recipe import Recipe

_TOP_PEAK = 170.0
_MATCH_WEIGHT, _PARTON_WEIGHT = 0.5, 0.1
# m(lj), m(lνj) for both neutrinos and pT(lνj), from the three sums side by side
_LEPTONIC = np.kron(np.eye(3, dtype=np.float32), SQUARES)[[0, 2, 4, 3]]
# ΔR², Δη² and Δ√pT², from the squared differences of (√pT, η, cos φ, sin φ)
_DISTANCES = np.array([[0, 1, 1, 1], [0, 1, 0, 0], [1, 0, 0, 0]], np.float32)


class Triplet(Network):
    partons = ("top_had", "top_lep", "ttbar")
    has_confidence = True

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        jet, pair, triplet, split, *head = recipe.layers
        link, shared = max(triplet // 3, 1), max(triplet // 4, 1)
        self.n_extra = len(recipe.features)
        self.scalers = {
            name: Scaler((size,), f"{name}_inputs")
            for name, size in (
                ("jet", 20 + self.n_extra),
                ("pair", 7),
                ("triplet", 4),
                ("split", 3),
                ("head", PartonEstimator.N_FEATURES),
            )
        }

        def first(name: str, learned: int, outputs: int) -> Dense:
            scaler = self.scalers[name]
            return Dense(scaler.scale.shape[0] + learned, outputs, f"{name}1", scaler=scaler)

        self.jet1 = first("jet", 0, jet)
        self.jet_to_pair = Dense(jet, pair // 2 + 1, "jet_to_pair", relu=False)
        self.pair1 = first("pair", pair // 2 + 1, pair)
        self.pair2 = Dense(pair, pair, "pair2")
        self.jet2 = Dense(jet + pair, jet, "jet2")
        self.as_b_had = Dense(jet, link, "as_b_had", relu=False)
        self.as_b_lep = Dense(jet, link, "as_b_lep", relu=False)
        self.as_w = Dense(pair, link, "as_w", relu=False)
        self.in_triple = Dense(pair, shared, "in_triple", relu=False)
        self.as_used = Dense(jet, 1, "as_used", relu=False)
        self.triplet1 = first("triplet", shared + 2 * link, triplet)
        self.triplet_score = Dense(triplet, 1, "triplet_score", relu=False)
        self.split1 = first("split", 4 + link, split)
        self.split_score = Dense(split, 1, "split_score", relu=False)
        self.estimator = PartonEstimator(jet, head, self.scalers["head"])
        self.built = True

    def _forward(
        self, jets: Tensor, lepton: Tensor, met: Tensor
    ) -> tuple[dict[str, Tensor], LeptonFrame]:
        n_jets, tables = ops.shape(jets)[1], groups()
        pt, eta, phi, mass, tag, *extra = fields_of(jets)
        frame = LeptonFrame(eta, phi, lepton, met)
        x, y, z, energy = cartesian(pt, frame.jet_eta, frame.jet_phi, mass, ops)
        vectors = ops.stack([x, y, z, energy], axis=1)
        place = ops.stack([ops.sqrt(pt), frame.jet_eta, x / pt, y / pt], axis=1)

        charged = cartesian(frame.lepton_pt, frame.lepton_eta, 0 * frame.met_pt, xp=ops)
        met_x, met_y = frame.met_pt * ops.cos(frame.met_phi), frame.met_pt * ops.sin(frame.met_phi)
        solutions = neutrino_pz(charged, met_x, met_y, ops)
        charged_vector = ops.stack(charged)[None]
        bosons = [
            charged_vector + ops.stack(massless(met_x, met_y, pz, ops))[None] for pz in solutions
        ]
        leptonic = roots(
            ops.concatenate([vectors + v for v in (charged_vector, *bosons)], axis=1), _LEPTONIC
        )
        event = ops.stack(
            [ops.sqrt(frame.lepton_pt), frame.lepton_eta, met_x, met_y, ops.sum(tag, 0)]
        )
        jet = self.jet1(
            place,
            leptonic,
            resonance(leptonic[:, 1:3], _TOP_PEAK, 25.0),
            event + 0 * place[:, :1],
            ops.stack(
                [
                    mass / pt,
                    tag,
                    ops.abs(frame.jet_eta),
                    ops.abs(frame.jet_eta - frame.lepton_eta),
                    ops.reciprocal(pt),
                    *extra,
                ],
                axis=1,
            ),
        )

        pair_vectors = tables.pair_sum(vectors, n_jets)
        pair_roots = roots(pair_vectors)
        difference = tables.pair_difference(place, n_jets)
        pair = self.pair1(
            pair_roots,
            resonance(pair_roots[:, :1], W_MASS, 12.0),
            velocity(pair_vectors),
            ops.sqrt(ops.matmul(_DISTANCES, difference * difference) + 1e-3),
            tables.pair_sum(self.jet_to_pair(jet), n_jets),
        )
        pair = self.pair2(pair)
        jet = self.jet2(jet, tables.pairs_of_jet(pair, n_jets))

        triple_vectors = tables.triple_sum(vectors, n_jets)
        triple_roots = roots(triple_vectors)
        top_peak = resonance(triple_roots[:, :1], _TOP_PEAK, 22.0)
        triple = ops.concatenate([triple_roots, top_peak, velocity(triple_vectors)], axis=1)
        triangle = tables.triangle_sum(self.in_triple(pair), n_jets)
        triplet = self.triplet1(
            tables.triplet_triple(ops.concatenate([triple, triangle], axis=1), n_jets),
            tables.triplet_b(self.as_b_had(jet), n_jets),
            tables.triplet_w(self.as_w(pair), n_jets),
        )
        triplet_scores = self.triplet_score(triplet)

        both_tops = tables.quad_sum(vectors, n_jets) + bosons[0]
        split = self.split1(
            tables.split_quad(
                ops.concatenate([roots(both_tops), velocity(both_tops)], axis=1), n_jets
            ),
            tables.split_triple(triple * np.array([[0.2], [0.2], [1], [1]], np.float32), n_jets),
            tables.split_b(self.as_b_lep(jet), n_jets),
        )
        used = tables.split_quad(tables.quad_sum(ops.squeeze(self.as_used(jet), 1), n_jets), n_jets)
        split_scores = ops.squeeze(self.split_score(split), 1) + used

        scores = tables.permutation_triplet(ops.squeeze(triplet_scores, 1), n_jets)
        scores += tables.permutation_split(split_scores, n_jets)
        best = argmax(scores)
        weights, probability, evidence = softmax(scores, best)
        # The regression must not bend the assignment.
        chances = ops.stop_gradient(tables.roles_of_jet(weights, n_jets) * probability)
        chances = ops.reshape(chances, (n_jets, 3, -1))
        summary = ops.concatenate([event, ops.stop_gradient(ops.stack([probability, evidence]))])
        outputs = self.estimator(jet, vectors, chances, *bosons, summary[None])
        outputs["matched"] += evidence
        return outputs | {
            "scores": scores,
            "best": best,
            "jet_pt": pt,
            "probability": probability,
            "evidence": evidence,
        }, frame

    def adapt(self, events: dict[str, np.ndarray]) -> None:
        layers = [self.jet1, self.pair1, self.triplet1, self.split1, self.estimator.head[0]]
        for layer in layers:
            layer.adapting = True
        self._forward(
            *(ops.convert_to_tensor(events[name][:5000]) for name in ("jets", "lepton", "met"))
        )
        for layer in layers:
            layer.adapting = False
        self.estimator.top_mass.assign(
            round(float(np.median(events["partons"][:, -2:, 3].astype(float))), 1)
        )

    def call(self, inputs: Inputs, training: bool = False) -> dict[str, Tensor]:
        outputs, frame = self._forward(*inputs)
        del outputs["jet_pt"]
        turn = ops.stack([frame.azimuth, frame.y_sign, frame.z_sign])
        return outputs | {"scores": ops.transpose(outputs["scores"]), "turn": turn}

    def event_losses(self, x: Inputs, y: dict[str, Tensor], y_pred: dict[str, Tensor]) -> Tensor:
        matched = ops.cast(y["label"] >= 0, "float32")
        right = ops.sum(
            y_pred["scores"] * ops.one_hot(y["label"], ops.shape(y_pred["scores"])[1]), axis=1
        )
        loss = matched * (y_pred["evidence"] - right)
        # Events cut down to their first jets teach the assignment only.
        loss += y["whole"] * (
            _MATCH_WEIGHT * ops.binary_crossentropy(matched, y_pred["matched"], from_logits=True)
            + _PARTON_WEIGHT
            * self.estimator.error(y_pred, y["partons"], *ops.unstack(y_pred["turn"], 3))
        )
        return loss

    def calibrate(self, events: dict[str, np.ndarray]) -> None:
        self.estimator.calibrate(events)

    def infer(self, jets: Tensor, lepton: Tensor, met: Tensor) -> dict[str, Tensor]:
        outputs, frame = self._forward(jets, lepton, met)
        return {
            "jet_index": chosen_jets(outputs["best"], permutations(MAX_JETS), outputs["jet_pt"]),
            "scores": outputs["scores"],
            "probability": outputs["probability"],
            "confidence": outputs["probability"] * self.estimator.chance(outputs["matched"]),
            "parton": self.estimator.momenta(outputs, frame),
        }
