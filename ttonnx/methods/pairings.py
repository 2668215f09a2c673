"""The baselines that only decide which b jet goes with a lepton."""

import numpy as np

from ttonnx.core.assignments import MAX_JETS, NO_JET, permutations
from ttonnx.core.blocks import Block, JetRange
from ttonnx.core.kinematics import cartesian, delta_r2, invariant_mass
from ttonnx.core.objects import VECTOR_FIELDS
from ttonnx.core.topology import DILEPTON, LJETS
from ttonnx.methods.base import Answer, Method, Spec, in_record_order, most_tagged_b


class PseudoTop(Method):
    """The two hardest tagged jets are the b jets, and the nearer to the lepton is b_lep."""

    def __init__(self, name: str) -> None:
        self.spec = Spec(
            name=name,
            topology=LJETS,
            jets=JetRange(4, 4),
            outputs=("jet_index",),
            batch_sizes=(2**15,),
        )

    def solve(self, block: Block, scores: bool) -> Answer:
        # The paper's order puts the two b jets first, then the two hardest others.
        eta, phi, tag = block.jet_fields("eta", "phi", "tag")[:, :2]
        _, lepton_eta, lepton_phi = block.leptons[:, 0].T
        first, second = delta_r2(eta, phi, lepton_eta, lepton_phi)
        jet_index = np.where((second < first)[:, None], [0, 1, 2, 3], [1, 0, 2, 3])
        jet_index = in_record_order(LJETS, jet_index, block)
        jet_index[tag[1] == 0] = NO_JET
        return {"jet_index": jet_index}


def lepton_jet_masses(block: Block) -> np.ndarray:
    """[(b, antib), permutations, events], each with its own lepton."""
    jets = np.array(cartesian(*block.jet_fields(*VECTOR_FIELDS)))
    leptons = np.array(cartesian(*block.leptons.T))
    masses = invariant_mass(jets[:, None] + leptons[:, :, None])
    return np.array(
        [
            each[role]
            for each, role in zip(masses, permutations(DILEPTON, block.n_jets).T, strict=True)
        ]
    )


class Mlb(Method):
    """Of the pairings with the most tags, the one with the smallest sum of m(lb)²."""

    def __init__(self, name: str) -> None:
        self.spec = Spec(
            name=name,
            topology=DILEPTON,
            jets=JetRange(2, MAX_JETS),
            outputs=("jet_index",),
            batch_sizes=(4096,),
        )

    def solve(self, block: Block, scores: bool) -> Answer:
        cost = np.where(
            most_tagged_b(DILEPTON, block), np.sum(lepton_jet_masses(block) ** 2, axis=0), np.inf
        )
        return {"jet_index": permutations(DILEPTON, block.n_jets)[cost.argmin(axis=0)]}
