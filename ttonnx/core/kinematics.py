"""Four-vector formulas shared by NumPy code and the Keras graphs.

`xp` is `numpy` or `keras.ops`. A four-vector is (px, py, pz, E) in GeV.
"""

from typing import Any

import numpy as np

W_MASS = 80.4
TOP_MASS = 173.0
B_MASS = 4.7

Tensor = Any
Vector = tuple[Tensor, Tensor, Tensor, Tensor]

# atan(t) / t as a polynomial in t², good to float32 rounding for t up to 1.
_ATAN = np.polynomial.Chebyshev.interpolate(lambda s: np.arctan(s**0.5) / s**0.5, 8, [0, 1])
_ATAN_TERMS = _ATAN.convert(kind=np.polynomial.Polynomial).coef[::-1].astype(np.float32)


def cartesian(pt: Tensor, eta: Tensor, phi: Tensor, mass: Tensor = None, xp: Any = np) -> Vector:
    """The four-vector of a particle; massless unless `mass` is given."""
    return pt * xp.cos(phi), pt * xp.sin(phi), *along_beam(pt, eta, mass, xp)


def along_beam(pt: Tensor, eta: Tensor, mass: Tensor = None, xp: Any = np) -> tuple[Tensor, Tensor]:
    """pz and E."""
    # onnxruntime's Sinh and Cosh are a hundred times slower than its Exp.
    half, growth = 0.5 * pt, xp.exp(eta)
    forward, backward = half * growth, half / growth
    energy = forward + backward
    if mass is not None:
        energy = xp.sqrt(energy * energy + mass * mass)
    return forward - backward, energy


def massless(x: Tensor, y: Tensor, z: Tensor, xp: Any = np) -> Vector:
    return x, y, z, xp.sqrt(x * x + y * y + z * z)


def w_constraint(
    pt: Tensor, z: Tensor, energy: Tensor, met2: Tensor, met_along: Tensor, xp: Any = np
) -> tuple[Tensor, Tensor]:
    """A lepton's pT times the neutrino's pz is centre ± spread; the two have the same sign."""
    reach = 0.5 * W_MASS**2 / pt + met_along
    centre, spread = reach * z, energy * xp.sqrt(xp.maximum(reach * reach - met2, 0.0))
    return centre, spread * xp.sign(centre + 1e-30)  # never 0


def neutrino_pz(lepton: Vector, met_x: Tensor, met_y: Tensor) -> tuple[Tensor, Tensor]:
    """Both solutions of the W mass constraint, the smaller in magnitude first.

    Where they are complex, both are the real part.
    """
    x, y, z, energy = lepton
    pt = np.sqrt(x * x + y * y)
    along = (x * met_x + y * met_y) / pt
    centre, spread = w_constraint(pt, z, energy, met_x * met_x + met_y * met_y, along)
    return (centre - spread) / pt, (centre + spread) / pt


def neutrino_of(lepton: Vector, met_pt: np.ndarray, met_phi: np.ndarray) -> Vector:
    x, y = met_pt * np.cos(met_phi), met_pt * np.sin(met_phi)
    return massless(x, y, neutrino_pz(lepton, x, y)[0])


def invariant_mass(vector: Tensor) -> np.ndarray:
    x, y, z, energy = vector
    return np.sqrt(np.maximum(energy * energy - z * z - x * x - y * y, 0))


def rapidity(pt: np.ndarray, eta: np.ndarray, mass: np.ndarray) -> np.ndarray:
    return np.arcsinh(pt * np.sinh(eta) / np.maximum(np.hypot(pt, mass), 1e-6))


def delta_phi(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    difference = one - other
    return difference - np.rint(difference / (2 * np.pi)) * (2 * np.pi)


def delta_r2(eta: Tensor, phi: Tensor, other_eta: Tensor, other_phi: Tensor) -> np.ndarray:
    return (eta - other_eta) ** 2 + delta_phi(phi, other_phi) ** 2


def polar(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """pT, η and φ; η stays finite along the beam.

    Without AVX-512, NumPy's arctan2 and arcsinh are ten times slower than this.
    """
    tiny = np.float32(1e-6)
    pt2 = x * x + y * y
    pt = np.sqrt(pt2)
    eta = np.log((np.sqrt(pt2 + z * z) + np.abs(z) + tiny) / (pt + tiny))
    # The angle from the y axis is π/4 + atan(ratio), which needs no branch.
    across, up = np.abs(x), np.abs(y)
    ratio = (across - up) / (across + up + np.float32(1e-30))
    square = ratio * ratio
    angle = square * _ATAN_TERMS[0]
    for term in _ATAN_TERMS[1:-1]:
        angle += term
        angle *= square
    angle += _ATAN_TERMS[-1]
    angle *= ratio
    angle += np.float32(np.pi / 4)
    return pt, _signed(eta, z), _signed(np.float32(np.pi / 2) - _signed(angle, x), y)


def _signed(magnitude: np.ndarray, sign: np.ndarray) -> np.ndarray:
    """np.copysign, which NumPy does not vectorise."""
    return magnitude * (1 - 2 * (sign < 0).view(np.int8))


def measured(vector: Tensor) -> np.ndarray:
    """(pT, η, φ, mass) of (px, py, pz, E)."""
    return np.array([*polar(*vector[:3]), invariant_mass(vector)])


def summed(*particles: np.ndarray) -> np.ndarray:
    """The sum of particles, each and all as (pT, η, φ, mass), in double precision."""
    return measured(np.sum([cartesian(*each.astype(float)) for each in particles], axis=0))


def in_rest_frame(vector: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """A four-vector as seen from the rest frame of another, reached by a pure boost."""
    mass = invariant_mass(frame)
    energy = (vector[3] * frame[3] - np.sum(vector[:3] * frame[:3], axis=0)) / mass
    return np.array([*(vector[:3] - frame[:3] * (vector[3] + energy) / (frame[3] + mass)), energy])
