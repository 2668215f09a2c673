"""Both neutrinos from six constraints: two W masses, two top masses, and the missing px and py.

For one neutrino, with k = (mW² - ml²) / 2 and h = (mt² - mW² - mb²) / 2 - l·b, the masses give
l·ν = k and b·ν = h. These are linear, so they fix its E and pz from its px and py, and ν² = 0 is
then an ellipse in (px, py). The missing momentum turns the other neutrino's ellipse into a second
one in the same plane. Their resultant is a quartic in px, with a root for each intersection.
"""

import numba
import numpy as np

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
_UNIT = 100.0  # GeV; it keeps the quartic's coefficients alike in size
_REACH = 70.0  # in units: no neutrino has more than the beam energy

Vector = tuple[float, float, float, float]
Linear = tuple[float, float, float]  # the terms in 1, px and py


@_compiled
def dot(one: Vector, other: Vector) -> float:
    return one[3] * other[3] - one[0] * other[0] - one[1] * other[1] - one[2] * other[2]


@_compiled
def _energy_and_pz(
    lepton: Vector, b: Vector, w_mass: float, top_mass: float
) -> tuple[Linear, Linear]:
    k = 0.5 * (w_mass**2 - dot(lepton, lepton)) / _UNIT
    h = (0.5 * (top_mass**2 - w_mass**2 - dot(b, b)) - dot(lepton, b)) / _UNIT
    scale = 1 / (lepton[2] * b[3] - lepton[3] * b[2])
    ours, theirs = (k, lepton[0], lepton[1]), (h, b[0], b[1])
    return _combined(ours, -b[2] * scale, theirs, lepton[2] * scale), _combined(
        ours, -b[3] * scale, theirs, lepton[3] * scale
    )


@_compiled
def _combined(one: Linear, weight: float, other: Linear, other_weight: float) -> Linear:
    return (
        weight * one[0] + other_weight * other[0],
        weight * one[1] + other_weight * other[1],
        weight * one[2] + other_weight * other[2],
    )


@_compiled
def _of_the_rest(form: Linear, met_x: float, met_y: float) -> Linear:
    """A form in the second neutrino's px and py, in terms of the first's."""
    return form[0] + form[1] * met_x + form[2] * met_y, -form[1], -form[2]


@_compiled
def _ellipse(energy: Linear, z: Linear, x0: float, y0: float) -> tuple[float, ...]:
    """E² - pz² - (px - x0)² - (py - y0)², as py² + (a0 + a1 px) py + c0 + c1 px + c2 px²."""
    norm = 1 / (energy[2] ** 2 - z[2] ** 2 - 1)
    return (
        2 * (energy[0] * energy[2] - z[0] * z[2] + y0) * norm,
        2 * (energy[1] * energy[2] - z[1] * z[2]) * norm,
        (energy[0] ** 2 - z[0] ** 2 - x0**2 - y0**2) * norm,
        2 * (energy[0] * energy[1] - z[0] * z[1] + x0) * norm,
        (energy[1] ** 2 - z[1] ** 2 - 1) * norm,
    )


@_compiled
def _real_roots(work: np.ndarray) -> int:
    """Of the quartic in row 0, lowest power first. They go to row 4, and their number is returned.

    Each derivative's roots bracket those of the one before, so none is missed.
    """
    for order in range(1, 4):
        for power in range(5 - order):
            work[order, power] = (power + 1) * work[order - 1, power + 1]
    count = 0
    for order in range(3, -1, -1):
        work[5, :count], work[5, count] = work[4, :count], _REACH
        low, brackets, count = -_REACH, count + 1, 0
        for bracket in range(brackets):
            high = work[5, bracket]
            rising = _value(work[order], 4 - order, high)[0] > 0
            if (_value(work[order], 4 - order, low)[0] > 0) != rising:
                work[4, count] = _root_between(work[order], 4 - order, low, high, rising)
                count += 1
            low = high
    return count


@_compiled
def _value(terms: np.ndarray, degree: int, x: float) -> tuple[float, float]:
    value = slope = 0.0
    for power in range(degree, -1, -1):
        value, slope = value * x + terms[power], slope * x + value
    return value, slope


@_compiled
def _root_between(terms: np.ndarray, degree: int, low: float, high: float, rising: bool) -> float:
    """Newton's steps, and bisection where one would leave the bracket."""
    x = min(max(0.0, low + min(0.5, 0.5 * (high - low))), high - min(0.5, 0.5 * (high - low)))
    for _ in range(100):
        value, slope = _value(terms, degree, x)
        low, high = (low, x) if (value > 0) == rising else (x, high)
        step = value / slope
        if abs(step) < 1e-11:
            break
        x = x - step if low < x - step < high else 0.5 * (low + high)
    return x


@_compiled
def solve(
    leptons: tuple[Vector, Vector],
    quarks: tuple[Vector, Vector],
    met: tuple[float, float],
    w_masses: tuple[float, float],
    top_masses: tuple[float, float],
    work: np.ndarray,
    solutions: np.ndarray,
) -> int:
    """Writes up to four [2 neutrinos, (px, py, pz, E)] solutions. `work` is [6, 5]."""
    met_x, met_y = met[0] / _UNIT, met[1] / _UNIT
    energy, z = _energy_and_pz(leptons[0], quarks[0], w_masses[0], top_masses[0])
    other_energy, other_z = _energy_and_pz(leptons[1], quarks[1], w_masses[1], top_masses[1])
    other_energy, other_z = (
        _of_the_rest(other_energy, met_x, met_y),
        _of_the_rest(other_z, met_x, met_y),
    )
    a0, a1, c0, c1, c2 = _ellipse(energy, z, 0.0, 0.0)
    second = _ellipse(other_energy, other_z, met_x, met_y)
    # The ellipses' difference is linear in py: (d0 + d1 px) py = n0 + n1 px + n2 px².
    d0, d1, n0, n1, n2 = (
        a0 - second[0],
        a1 - second[1],
        second[2] - c0,
        second[3] - c1,
        second[4] - c2,
    )
    ad0, ad1, ad2 = a0 * d0 + n0, a0 * d1 + a1 * d0 + n1, a1 * d1 + n2
    dd0, dd1, dd2 = d0 * d0, 2 * d0 * d1, d1 * d1
    work[0, 0] = n0 * ad0 + c0 * dd0
    work[0, 1] = n0 * ad1 + n1 * ad0 + c0 * dd1 + c1 * dd0
    work[0, 2] = n0 * ad2 + n1 * ad1 + n2 * ad0 + c0 * dd2 + c1 * dd1 + c2 * dd0
    work[0, 3] = n1 * ad2 + n2 * ad1 + c1 * dd2 + c2 * dd1
    work[0, 4] = n2 * ad2 + c2 * dd2
    count = 0
    for root in range(_real_roots(work)):
        x = work[4, root]
        y = (n0 + (n1 + n2 * x) * x) / (d0 + d1 * x)
        found = solutions[count]
        found[0, 0], found[0, 1], found[1, 0], found[1, 1] = x, y, met_x - x, met_y - y
        for side, axis, form in ((0, 2, z), (0, 3, energy), (1, 2, other_z), (1, 3, other_energy)):
            found[side, axis] = form[0] + form[1] * x + form[2] * y
        found *= _UNIT
        count += found[0, 3] > 0 and found[1, 3] > 0
    return count
