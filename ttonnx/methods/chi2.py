"""Mass constraints alone: the permutation with the lowest χ²."""

from functools import cache, reduce

import numpy as np

from ttonnx.core.assignments import MAX_JETS, permutations
from ttonnx.core.blocks import MAX_INPUT_JETS, Block, JetRange
from ttonnx.core.kinematics import W_MASS, cartesian, invariant_mass, neutrino_of
from ttonnx.core.objects import VECTOR_FIELDS
from ttonnx.core.topology import HADRONIC, LJETS, Topology
from ttonnx.methods.base import Answer, Method, Spec, best_of, most_tagged_b

_TOP_MASS, _TOP_WIDTH, _W_WIDTH = 172.5, 30.0, 20.0


def _pull2(vector: np.ndarray, mass: float, width: float) -> np.ndarray:
    return np.square((invariant_mass(vector) - mass) * (1 / width))


def _of_top(boson: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _pull2(boson + b, _TOP_MASS, _TOP_WIDTH) + _pull2(boson, W_MASS, _W_WIDTH)


@cache
def _triplets(topology: Topology, n_jets: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct hadronic tops as [3, triplets], and [tops, permutations] rows of them."""
    table = permutations(topology, n_jets)
    sides = [table[:, topology.side(side)] for side in (0, 1) if not topology.leptonic[side]]
    triplets, rows = np.unique(np.concatenate(sides), axis=0, return_inverse=True)
    return triplets.T, rows.reshape(len(sides), -1)


def _hadronic_tops(topology: Topology, jets: np.ndarray) -> np.ndarray:
    """Their χ² as [permutations, events], from [4, jets, events]."""
    (b, q1, q2), rows = _triplets(topology, jets.shape[1])
    chi2 = _of_top(jets[:, q1] + jets[:, q2], jets[:, b])
    return reduce(np.add, (chi2[side] for side in rows))


def _lowest(topology: Topology, chi2: np.ndarray, block: Block) -> Answer:
    value = chi2.min(axis=0)
    fit = np.stack([value, np.ones_like(value)], axis=1)  # a search of all cannot fail
    return best_of(topology, -0.5 * chi2.T, block) | {"fit": fit}


class Chi2(Method):
    """The baseline of arXiv:1909.01144: the five hardest jets, no b-tags."""

    def __init__(self, name: str) -> None:
        self.spec = Spec(
            name=name,
            topology=LJETS,
            jets=JetRange(4, 5, tags_first_above=MAX_INPUT_JETS),
            outputs=("jet_index", "probability", "scores", "fit"),
            batch_sizes=(2048, 1024),
        )

    def solve(self, block: Block, scores: bool) -> Answer:
        jets = np.array(cartesian(*block.jet_fields(*VECTOR_FIELDS)))
        lepton = cartesian(*np.ascontiguousarray(block.leptons[:, 0].T))
        boson = np.add(lepton, neutrino_of(lepton, *np.ascontiguousarray(block.met.T)))
        b_lep = permutations(LJETS, block.n_jets)[:, LJETS.roles.index("b_lep")]
        return _lowest(
            LJETS, _hadronic_tops(LJETS, jets) + _of_top(boson[:, None], jets)[b_lep], block
        )


class HadronicChi2(Method):
    """The same terms for two hadronic tops, among the permutations that fit the tags best."""

    def __init__(self, name: str) -> None:
        self.spec = Spec(
            name=name,
            topology=HADRONIC,
            jets=JetRange(6, MAX_JETS),
            outputs=("jet_index", "probability", "fit"),
            batch_sizes=(1024, 256, 64, 32, 16),
        )

    def solve(self, block: Block, scores: bool) -> Answer:
        chi2 = _hadronic_tops(HADRONIC, np.array(cartesian(*block.jet_fields(*VECTOR_FIELDS))))
        return _lowest(HADRONIC, np.where(most_tagged_b(HADRONIC, block), chi2, np.inf), block)
