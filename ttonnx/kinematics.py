"""Four-vector formulas shared by NumPy code and the Keras graphs.

`xp` is `numpy` or `keras.ops`. A four-vector is (px, py, pz, E) in GeV.
"""

from typing import Any

import numba
import numpy as np

W_MASS = 80.4
TOP_MASS = 173.0

Tensor = Any
Vector = tuple[Tensor, Tensor, Tensor, Tensor]


def cartesian(pt: Tensor, eta: Tensor, phi: Tensor, mass: Tensor = None, xp: Any = np) -> Vector:
    """The four-vector of a particle; massless unless `mass` is given."""
    # onnxruntime's Sinh and Cosh are a hundred times slower than its Exp.
    half, growth = 0.5 * pt, xp.exp(eta)
    forward, backward = half * growth, half / growth
    energy = forward + backward
    if mass is not None:
        energy = xp.sqrt(energy * energy + mass * mass)
    return pt * xp.cos(phi), pt * xp.sin(phi), forward - backward, energy


def neutrino_pz(
    lepton: Vector, met_x: Tensor, met_y: Tensor, xp: Any = np
) -> tuple[Tensor, Tensor]:
    """Both solutions of the W mass constraint, the smaller in magnitude first.

    Where they are complex, both are the real part.
    """
    x, y, z, energy = lepton
    pt2 = x * x + y * y
    overlap = 0.5 * W_MASS**2 + x * met_x + y * met_y
    discriminant = overlap * overlap - pt2 * (met_x * met_x + met_y * met_y)
    centre = overlap * z / pt2
    spread = energy * xp.sqrt(xp.maximum(discriminant, 0.0)) / pt2
    spread = xp.where(centre < 0, -spread, spread)
    return centre - spread, centre + spread


def massless(x: Tensor, y: Tensor, z: Tensor, xp: Any = np) -> Vector:
    return x, y, z, xp.sqrt(x * x + y * y + z * z)


def leptonic_pair(lepton: np.ndarray, met: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lepton and neutrino as [4, events], from [events, 3] and [events, 2]."""
    charged = cartesian(*np.ascontiguousarray(lepton.T))
    pt, phi = np.ascontiguousarray(met.T)
    x, y = pt * np.cos(phi), pt * np.sin(phi)
    return np.array(charged), np.array(massless(x, y, neutrino_pz(charged, x, y)[0]))


def invariant_mass(vector: Tensor) -> np.ndarray:
    x, y, z, energy = vector
    return np.sqrt(np.maximum(energy * energy - z * z - x * x - y * y, 0))


def polar(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """pT, η and φ in float32; η stays finite along the beam."""
    pt, growth, phi = _polar(*(np.ascontiguousarray(axis, np.float32) for axis in (x, y, z)))
    return pt, np.log(growth, out=growth), phi


# atan(t) / t as a polynomial in t², good to float32 rounding for t up to 1.
_ATAN = np.polynomial.Chebyshev.interpolate(lambda s: np.arctan(s**0.5) / s**0.5, 8, [0, 1])
_ATAN_TERMS = tuple(_ATAN.convert(kind=np.polynomial.Polynomial).coef[::-1].astype(np.float32))


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _polar(
    x: np.ndarray, y: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """pT, exp(η) and φ. Without AVX-512, NumPy's arctan2 and arcsinh are ten times slower."""
    pt, growth, phi = np.empty_like(x), np.empty_like(x), np.empty_like(x)
    tiny = np.float32(1e-6)
    for i in range(len(x)):
        pt2 = x[i] * x[i] + y[i] * y[i]
        pt[i] = np.sqrt(pt2)
        across, along = max(pt[i], tiny), max(np.sqrt(pt2 + z[i] * z[i]) + abs(z[i]), tiny)
        growth[i] = (along if z[i] > 0 else across) / (across if z[i] > 0 else along)
        ratio = min(abs(x[i]), abs(y[i])) / max(abs(x[i]), abs(y[i]), tiny)
        series = np.float32(0)
        for term in _ATAN_TERMS:
            series = series * (ratio * ratio) + term
        angle = ratio * series
        angle = np.float32(np.pi / 2) - angle if abs(y[i]) > abs(x[i]) else angle
        angle = np.float32(np.pi) - angle if x[i] < 0 else angle
        phi[i] = -angle if y[i] < 0 else angle
    return pt, growth, phi


def harder_first(roles: Tensor, pt: Tensor, xp: Any = np) -> Tensor:
    """[events, 4] jet indices with q1 the harder light jet, from [4, events] and [jets, events]."""
    b_had, b_lep, q1, q2 = roles[0], roles[1], roles[2], roles[3]
    jet = xp.cumsum(xp.ones_like(pt[:, :1], dtype="int32"), axis=0, dtype="int32") - 1
    lead = xp.sum(xp.multiply(pt, xp.equal(jet, q1)) - xp.multiply(pt, xp.equal(jet, q2)), axis=0)
    shift = xp.multiply(q2 - q1, lead < 0)
    return xp.stack([b_had, b_lep, q1 + shift, q2 - shift], axis=1)
