"""Spin correlations of dilepton top pairs, at leading order in QCD."""

import numpy as np

from ttonnx.core.kinematics import cartesian, in_rest_frame, invariant_mass

PARTICLES = ("top", "antitop", "lepton_plus", "lepton_minus")
GLUON_FUSION = 0.87  # its share at 13 TeV; an event's own incoming partons are not stored


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.maximum(np.linalg.norm(vector, axis=0), 1e-12)


def _in_pair_frame(*particles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The top in the pair's rest frame, and from there each lepton's direction in its top's."""
    vectors = [np.array(cartesian(*each.astype(float))) for each in particles]
    top, antitop, plus, minus = (in_rest_frame(each, vectors[0] + vectors[1]) for each in vectors)
    return top, _unit(in_rest_frame(plus, top)[:3]), _unit(in_rest_frame(minus, antitop)[:3])


def cos_phi(*particles: np.ndarray) -> np.ndarray:
    """Of the angle between the leptons, each in its top's rest frame.

    The PARTICLES are each [(pT, η, φ, mass), events].
    """
    _, plus, minus = _in_pair_frame(*particles)
    return np.sum(plus * minus, axis=0)


def spin_weights(*particles: np.ndarray, gluon_fusion: float = GLUON_FUSION) -> np.ndarray:
    """The weights that give uncorrelated decays the correlations of the Standard Model."""
    top, plus, minus = _in_pair_frame(*particles)
    beta2 = 1 - (invariant_mass(top) / top[3]) ** 2
    k, beam = _unit(top[:3]), np.array([[0.0], [0.0], [1.0]])
    cos = k[2]
    r, sin2 = _unit(beam - cos * k), 1 - cos**2
    n, twice = np.cross(r, k, axis=0), 2 * cos * np.sqrt(sin2) * np.sqrt(1 - beta2)
    # The production density matrices in the helicity basis: the rate, then kk, rr, nn and rk.
    fourth = beta2**2 * (1 + sin2**2)
    gluons = np.array(
        [
            1 + 2 * beta2 * sin2 - fourth,
            fourth + 2 * beta2 * sin2 * cos**2 - 1,
            beta2 * (2 - beta2) * (1 + sin2**2) - 1,
            2 * beta2 - fourth - 1,
            beta2 * sin2 * twice,
        ]
    )
    across = (2 - beta2) * sin2
    quarks = np.array([2 - beta2 * sin2, 2 - across, across, -beta2 * sin2, twice])
    kk, rr, nn, rk = (
        gluon_fusion * gluons[1:] / gluons[0] + (1 - gluon_fusion) * quarks[1:] / quarks[0]
    )
    (pk, pr, pn), (mk, mr, mn) = (
        [np.sum(each * axis, axis=0) for axis in (k, r, n)] for each in (plus, minus)
    )
    return 1 - (kk * pk * mk + rr * pr * mr + nn * pn * mn + rk * (pr * mk + pk * mr))
