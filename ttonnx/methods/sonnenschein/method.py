"""The solution as CMS analyses use it: smeared 100 times, and averaged with weights from m(lb)."""

import numba
import numpy as np

from ttonnx.core.assignments import NO_JET, permutations
from ttonnx.core.blocks import Block, JetRange
from ttonnx.core.kinematics import TOP_MASS, W_MASS, cartesian
from ttonnx.core.objects import VECTOR_FIELDS
from ttonnx.core.topology import DILEPTON
from ttonnx.methods.base import Answer, Method, Spec
from ttonnx.methods.sonnenschein.solver import Vector, dot, solve

SMEARINGS = 100
_W_WIDTH = 2.1
# Relative energy resolutions, and that of a jet's direction in radians
_JET_STOCHASTIC, _JET_CONSTANT, _LEPTON_RESOLUTION, _JET_ANGLE = 1.2, 0.08, 0.02, 0.04
_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


class Sonnenschein(Method):
    def __init__(self, name: str) -> None:
        self.spec = Spec(
            name=name,
            topology=DILEPTON,
            jets=JetRange(2, 6),
            outputs=("jet_index", "probability", "parton"),
            partons=("top", "antitop", "neutrino", "antineutrino"),
            batch_sizes=(1024,),
        )
        # Every event gets the same draws, so that a result does not depend on its neighbours.
        rng = np.random.default_rng(0)
        self._normal = rng.standard_normal((SMEARINGS, 2, 5))
        self._w_masses = W_MASS + 0.5 * _W_WIDTH * np.tan(rng.uniform(-1.4, 1.4, (SMEARINGS, 2)))

    def solve(self, block: Block, scores: bool) -> Answer:
        table, (tag,) = permutations(DILEPTON, block.n_jets), block.jet_fields("tag")
        met_pt, met_phi = block.met.T.astype(float)
        best, share, parton = _reconstruct(
            np.stack(
                cartesian(*block.jet_fields(*VECTOR_FIELDS).astype(float).transpose(0, 2, 1)), 2
            ),
            np.stack(cartesian(*np.moveaxis(block.leptons.astype(float), 2, 0)), 2),
            np.stack([met_pt * np.cos(met_phi), met_pt * np.sin(met_phi)], 1),
            table,
            np.ascontiguousarray(tag[table].sum(axis=1).T),
            self._normal,
            self._w_masses,
        )
        jet_index = np.where(best[:, None] < 0, NO_JET, table[best])
        return {"jet_index": jet_index, "probability": share, "parton": parton}


@_compiled
def _mlb_density(lepton: Vector, b: Vector) -> float:
    """At leading order, for a W that is 70% longitudinal and 30% left-handed."""
    limit = TOP_MASS**2 - W_MASS**2
    share = 2 * dot(lepton, b) / limit  # (1 + cos θ*) / 2
    if not 0 < share < 1:
        return 0.0
    return np.sqrt(share) * (1 - share) * (0.7 * 6 * share + 0.3 * 3 * (1 - share))


@_compiled
def _smeared_jet(jet: np.ndarray, draws: np.ndarray) -> Vector:
    width = np.sqrt(_JET_STOCHASTIC**2 / jet[3] + _JET_CONSTANT**2)
    scale, kick = np.exp(width * draws[0]), _JET_ANGLE * np.hypot(jet[0], jet[1])
    x, y, z = jet[0] + kick * draws[1], jet[1] + kick * draws[2], jet[2] + kick * draws[3]
    stretch = scale * np.sqrt((jet[0] ** 2 + jet[1] ** 2 + jet[2] ** 2) / (x * x + y * y + z * z))
    return x * stretch, y * stretch, z * stretch, jet[3] * scale


@_compiled
def _smeared_lepton(lepton: np.ndarray, draw: float) -> Vector:
    scale = 1 + _LEPTON_RESOLUTION * draw
    return lepton[0] * scale, lepton[1] * scale, lepton[2] * scale, lepton[3] * scale


@_compiled
def _average(
    b: np.ndarray,
    antib: np.ndarray,
    leptons: np.ndarray,
    met: np.ndarray,
    normal: np.ndarray,
    w_masses: np.ndarray,
    sums: np.ndarray,
) -> float:
    """One pairing's total weight; its weighted [tops, then neutrinos; 3] momenta go to `sums`."""
    work, solutions, total = np.empty((6, 5)), np.empty((4, 2, 4)), 0.0
    sums[:] = 0
    for i in range(len(normal)):
        quarks = _smeared_jet(b, normal[i, 0]), _smeared_jet(antib, normal[i, 1])
        charged = (
            _smeared_lepton(leptons[0], normal[i, 0, 4]),
            _smeared_lepton(leptons[1], normal[i, 1, 4]),
        )
        weight = _mlb_density(charged[0], quarks[0]) * _mlb_density(charged[1], quarks[1])
        if weight == 0:
            continue
        visible = [quarks[0][a] + quarks[1][a] + charged[0][a] + charged[1][a] for a in range(4)]
        missing = [
            met[a] + b[a] + antib[a] + leptons[0, a] + leptons[1, a] - visible[a] for a in range(2)
        ]
        masses = (w_masses[i, 0], w_masses[i, 1]), (TOP_MASS, TOP_MASS)
        lightest, chosen = np.inf, -1
        for k in range(solve(charged, quarks, (missing[0], missing[1]), *masses, work, solutions)):
            pair = solutions[k]
            mass2 = (visible[3] + pair[0, 3] + pair[1, 3]) ** 2 - (
                visible[2] + pair[0, 2] + pair[1, 2]
            ) ** 2
            if mass2 < lightest:  # all solutions have the same pT, so the lightest pair wins
                lightest, chosen = mass2, k
        if chosen < 0:
            continue
        total += weight
        for side in range(2):
            for axis in range(3):
                neutrino = solutions[chosen, side, axis]
                sums[side, axis] += weight * (neutrino + quarks[side][axis] + charged[side][axis])
                sums[2 + side, axis] += weight * neutrino
    return total


@_compiled
def _reconstruct(
    jets: np.ndarray,
    leptons: np.ndarray,
    met: np.ndarray,
    table: np.ndarray,
    tags: np.ndarray,
    normal: np.ndarray,
    w_masses: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairings with fewer tags are tried only if none with more has a solution."""
    best, share = np.full(len(jets), -1), np.zeros(len(jets), np.float32)
    parton, sums = np.zeros((len(jets), 4, 4), np.float32), np.empty((4, 3))
    parton[:, :2, 3] = TOP_MASS
    for event in range(len(jets)):
        highest = total = 0.0
        for n_tags in (2, 1, 0):
            for row in np.flatnonzero(tags[event] == n_tags):
                b, antib = jets[event, table[row, 0]], jets[event, table[row, 1]]
                weight = _average(b, antib, leptons[event], met[event], normal, w_masses, sums)
                total += weight
                if weight > highest:
                    highest, best[event], parton[event, :, :3] = weight, row, sums / weight
            if total > 0:
                share[event] = highest / total
                break
    return best, share, parton
