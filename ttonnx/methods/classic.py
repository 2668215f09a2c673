"""The baselines that need no fit: χ² and PseudoTop."""

import numba
import numpy as np

from ttonnx.blocks import Block
from ttonnx.kinematics import W_MASS, cartesian, harder_first, leptonic_pair
from ttonnx.methods.base import Answer, Method, best_of, in_pieces
from ttonnx.permutations import permutations

_TOP_MASS, _TOP_WIDTH, _W_WIDTH = 172.5, 30.0, 20.0


class Chi2(Method):
    """The baseline of arXiv:1909.01144: the five hardest jets, no b-tags."""

    name = "chi2"
    max_jets = 5
    tags_first = False

    def __call__(self, block: Block, scores: bool = False) -> Answer:
        return in_pieces(self._solve, block, 4096, scores)

    @staticmethod
    def _solve(block: Block) -> Answer:
        jets = np.array(cartesian(*np.ascontiguousarray(block.jets.T[:4])))
        lepton, neutrino = leptonic_pair(block.lepton, block.met)
        return best_of(_scores(jets, lepton + neutrino, permutations(block.n_jets)).T, block)


@numba.njit(cache=True, nogil=True, inline="always")
def _pull2(x: float, y: float, z: float, energy: float, mass: float, width: float) -> float:
    measured = np.sqrt(np.maximum(energy * energy - z * z - x * x - y * y, np.float32(0)))
    return ((measured - np.float32(mass)) * np.float32(1 / width)) ** 2


@numba.njit(cache=True, nogil=True)
def _scores(jets: np.ndarray, boson: np.ndarray, table: np.ndarray) -> np.ndarray:
    """-χ²/2 as [permutations, events], from [4, jets, events] and the leptonic W."""
    x, y, z, e = jets[0], jets[1], jets[2], jets[3]
    leptonic = np.empty_like(x)
    for jet in range(len(x)):
        for i in range(x.shape[1]):
            wx, wy, wz, we = boson[0, i], boson[1, i], boson[2, i], boson[3, i]
            leptonic[jet, i] = _pull2(wx, wy, wz, we, W_MASS, _W_WIDTH) + _pull2(
                wx + x[jet, i],
                wy + y[jet, i],
                wz + z[jet, i],
                we + e[jet, i],
                _TOP_MASS,
                _TOP_WIDTH,
            )
    scores = np.empty((len(table), x.shape[1]), np.float32)
    for row in range(len(table)):
        b, b_lep, q1, q2 = table[row]
        for i in range(x.shape[1]):
            wx, wy = x[q1, i] + x[q2, i], y[q1, i] + y[q2, i]
            wz, we = z[q1, i] + z[q2, i], e[q1, i] + e[q2, i]
            top = _pull2(
                wx + x[b, i], wy + y[b, i], wz + z[b, i], we + e[b, i], _TOP_MASS, _TOP_WIDTH
            )
            scores[row, i] = -0.5 * (
                leptonic[b_lep, i] + top + _pull2(wx, wy, wz, we, W_MASS, _W_WIDTH)
            )
    return scores


class PseudoTop(Method):
    """The two hardest tagged jets are the b jets, and the nearer to the lepton is b_lep."""

    name = "pseudotop"
    max_jets = 4
    has_scores = False

    def __call__(self, block: Block, scores: bool = False) -> Answer:
        # The paper's order puts the two b jets first, then the two hardest others.
        pt, eta, phi, _, tag = block.jets.T
        d_phi = (phi[:2] - block.lepton[:, 2] + np.pi) % (2 * np.pi) - np.pi
        distance = (eta[:2] - block.lepton[:, 1]) ** 2 + d_phi**2
        b_lep = (distance[1] < distance[0]).astype(np.int32)
        jet_index = harder_first(
            [1 - b_lep, b_lep, np.full_like(b_lep, 2), np.full_like(b_lep, 3)], pt
        )
        jet_index[tag[1] == 0] = -1
        return Answer(jet_index)
