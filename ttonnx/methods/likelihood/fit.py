"""The likelihood's maximum for each permutation, by damped Gauss-Newton steps.

A Breit-Wigner's -log is log(r² + M²Γ²) with r = m² - M², which is reweighted least squares. Each
resonance may be met or given up, and the neutrino has two solutions, so every fit has several
starts. With a fixed top mass the hadronic and leptonic sides do not interact: each is fitted once
and shared among permutations.

`measured` has a row for each particle: its direction, its energy and the three terms of its
variance; and for the neutrino MET's x, y and width. `work` is scratch space with the rows below.
All kernels are in this one file, since numba's cache would miss a change in another.
"""

from typing import Any

import numba
import numpy as np

from ttonnx.core.kinematics import B_MASS, W_MASS

W_WIDTH, TOP_WIDTH = 2.1, 1.5

# NumPy's integers, since numba compiles a function anew for each of Python's
_INTEGERS: Any = np.arange(10)
# Parameters: five energies, the neutrino's momentum, the top mass
_B_HAD, _Q1, _Q2, _B_LEP, _LEPTON, _NU, _, _, _MASS, _COUNT = _INTEGERS
# Resonances, in an order in which only neighbours share parameters
_W_HAD, _TOP_HAD, _TOP_LEP, _W_LEP = _INTEGERS[:4]
# The sides that are fitted, as bits. With both, the top mass floats.
_HADRONIC, _LEPTONIC, _BOTH = _INTEGERS[1:4]

_LOW, _HIGH, _START, _STEP, _RESIDUAL, _SLACK, _FORCE = range(7)
_GRADIENT, _SOFTNESS = 7, 8  # of the measurements' terms; softness is 1 / curvature
_JACOBIAN, _VECTORS, _ROWS = 9, 13, 19  # of each resonance; of each particle, with dp/dE

_MAX_STEPS, _FORCED_STEPS, _TOLERANCE = 60, 3, 1e-4
_PACE = 0.005  # the least share of the gap to another start's minimum that a step must close
_PZ_DAMPING = 1e-5  # in place of a measurement
_LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)

TOP_MASS_RANGE = (100.0, 1000.0)
# Each one's first and last daughter
PARTONS = {"b_had": (_B_HAD, _B_HAD), "b_lep": (_B_LEP, _B_LEP), "w_had": (_Q1, _Q2)}
PARTONS |= {"w_lep": (_LEPTON, _NU), "top_had": (_B_HAD, _Q2), "top_lep": (_B_LEP, _NU)}
_DAUGHTERS = np.array(list(PARTONS.values()))
_SETTLED = 0.05

# The sides, and the resonances that a start forces onto their peaks, as bits
_STARTS = np.array(
    [
        (sides, sum(1 << resonance for resonance in forced))
        for sides, starts in {
            _HADRONIC: ([], [_W_HAD], [_TOP_HAD], [_W_HAD, _TOP_HAD]),
            _LEPTONIC: ([_W_LEP], [_TOP_LEP], [_W_LEP, _TOP_LEP]),
            _BOTH: ([_W_LEP], [_W_LEP, _W_HAD], [_W_LEP, _TOP_LEP, _TOP_HAD], range(4)),
        }.items()
        for forced in starts
    ]
)

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
# Inlined, their loops have fixed lengths.
_inlined = numba.njit(forceinline=True, error_model="numpy")


@_inlined
def _particles(
    x: np.ndarray, measured: np.ndarray, work: np.ndarray, b: int, stop: int
) -> tuple[float, float]:
    """Half the sum of squared pulls, and the product of widths, from a b up to `stop`."""
    cost, variances = 0.0, 1.0
    for i in range(b, stop):
        energy = x[i]
        p = np.sqrt(energy * energy - B_MASS**2) if i == b else energy
        for axis in range(3):
            work[_VECTORS + i, axis] = p * measured[i, axis]
        work[_VECTORS + i, 3], work[_VECTORS + i, 4] = energy, energy / p if i == b else 1.0
        variance = (measured[i, 4] * energy + measured[i, 5]) * energy + measured[i, 6]
        miss, inverse = measured[i, 3] - energy, 1 / variance
        widening = (measured[i, 4] * energy + 0.5 * measured[i, 5]) * inverse
        lever = 1 + miss * widening
        work[_GRADIENT, i] = widening - miss * lever * inverse
        work[_SOFTNESS, i] = variance / max(lever * lever, 0.1)
        cost += 0.5 * miss * miss * inverse + _LOG_ROOT_2PI
        variances *= variance
    return cost, np.sqrt(variances)


@_inlined
def _neutrino(x: np.ndarray, measured: np.ndarray, work: np.ndarray) -> tuple[float, float]:
    cost, variance = 0.0, measured[_NU, 2] ** 2
    for axis in range(2):
        miss = x[_NU + axis] - measured[_NU, axis]
        work[_GRADIENT, _NU + axis], work[_SOFTNESS, _NU + axis] = miss / variance, variance
        cost += 0.5 * miss * miss / variance + _LOG_ROOT_2PI
    work[_SOFTNESS, _NU + 2] = 1 / _PZ_DAMPING
    for axis in range(3):
        work[_VECTORS + _NU, axis] = x[_NU + axis]
    work[_VECTORS + _NU, 3] = np.sqrt(x[_NU] ** 2 + x[_NU + 1] ** 2 + x[_NU + 2] ** 2 + 1e-12)
    return cost, variance


@_inlined
def _summed(work: np.ndarray, first: int, last: int) -> tuple[float, float, float, float]:
    """Of the particles from `first` to `last`, as `work` has them."""
    x = y = z = energy = 0.0
    for i in range(_VECTORS + first, _VECTORS + last + 1):
        x, y, z, energy = x + work[i, 0], y + work[i, 1], z + work[i, 2], energy + work[i, 3]
    return x, y, z, energy


@_inlined
def _resonance(
    x: np.ndarray, measured: np.ndarray, work: np.ndarray, resonance: int, first: int, last: int
) -> float:
    """1 / the Breit-Wigner of the particles from `first` to `last`."""
    px, py, pz, energy = _summed(work, first, last)
    row, peak, width = _JACOBIAN + resonance, W_MASS, W_WIDTH
    if _TOP_HAD <= resonance <= _TOP_LEP:
        peak, width, work[row, _MASS] = x[_MASS], TOP_WIDTH, -2 * x[_MASS]
    for i in range(first, min(last + 1, _NU)):
        along = px * measured[i, 0] + py * measured[i, 1] + pz * measured[i, 2]
        work[row, i] = 2 * (energy - along * work[_VECTORS + i, 4])
    if last == _NU:
        ratio = energy / work[_VECTORS + _NU, 3]
        work[row, _NU] = 2 * (ratio * x[_NU] - px)
        work[row, _NU + 1] = 2 * (ratio * x[_NU + 1] - py)
        work[row, _NU + 2] = 2 * (ratio * x[_NU + 2] - pz)
    residual = energy * energy - px * px - py * py - pz * pz - peak * peak
    work[_RESIDUAL, resonance], work[_SLACK, resonance] = residual, 0.5 * (peak * width) ** 2
    return residual * residual + (peak * width) ** 2


@_inlined
def _cost_at(x: np.ndarray, measured: np.ndarray, work: np.ndarray, sides: int) -> float:
    """-log L; the vectors and all that the next step needs go to `work`."""
    cost, product = 0.0, 1.0
    if sides & _HADRONIC:
        cost, product = _particles(x, measured, work, _B_HAD, _B_LEP)
        product *= _resonance(x, measured, work, _W_HAD, _Q1, _Q2)
        product *= _resonance(x, measured, work, _TOP_HAD, _B_HAD, _Q2)
    if sides & _LEPTONIC:
        visible, widths = _particles(x, measured, work, _B_LEP, _NU)
        missing, variance = _neutrino(x, measured, work)
        cost += visible + missing
        product *= widths * variance * _resonance(x, measured, work, _W_LEP, _LEPTON, _NU)
        product *= _resonance(x, measured, work, _TOP_LEP, _B_LEP, _NU)
    work[_SOFTNESS, _MASS] = 1e8 if sides == _BOTH else 0.0
    return cost + np.log(product)


@_inlined
def _newton_step(x: np.ndarray, work: np.ndarray, forced: int) -> None:
    """Resonances are springs between parameters; solving for their four forces gives the step.

    One whose bit is in `forced` is as stiff as on its peak.
    """
    for r in range(4):
        if not forced >> r & 1:
            work[_SLACK, r] += 0.5 * work[_RESIDUAL, r] ** 2
    stiffness = 1 / work[_SLACK, _TOP_HAD] + 1 / work[_SLACK, _TOP_LEP]
    work[_GRADIENT, _MASS] = stiffness * x[_MASS] * TOP_WIDTH**2
    if work[_SOFTNESS, _NU + 2] and not forced:
        # Where no pz meets a peak, the minimum has no slope, and only this curvature finds it.
        on_w = work[_RESIDUAL, _W_LEP] / work[_SLACK, _W_LEP]
        on_top = work[_RESIDUAL, _TOP_LEP] / work[_SLACK, _TOP_LEP]
        bend = 2 * (x[_NU] ** 2 + x[_NU + 1] ** 2) / work[_VECTORS + _NU, 3] ** 3
        bend *= (on_w + on_top) * x[_LEPTON] + on_top * x[_B_LEP]
        work[_SOFTNESS, _NU + 2] = 1 / (_PZ_DAMPING + max(bend, 0.0))
    for i in range(_COUNT):
        if x[i] <= work[_LOW, i] or x[i] >= work[_HIGH, i]:
            gradient = work[_GRADIENT, i]
            for r in range(4):
                gradient += work[_JACOBIAN + r, i] * work[_RESIDUAL, r] / work[_SLACK, r]
            if (gradient > 0) == (x[i] <= work[_LOW, i]):  # it presses on its bound, so hold it
                work[_SOFTNESS, i] = 0.0
    # The equations are tridiagonal; _STEP holds the couplings, over their pivots.
    coupling = carried = force = 0.0
    for r in range(4):
        pivot = work[_SLACK, r] - coupling * carried
        stretch, coupling = work[_RESIDUAL, r] - coupling * force, 0.0
        for i in range(_COUNT):
            give = work[_JACOBIAN + r, i] * work[_SOFTNESS, i]
            pivot += give * work[_JACOBIAN + r, i]
            stretch -= give * work[_GRADIENT, i]
            coupling += give * work[_JACOBIAN + min(r + 1, 3), i]
        work[_STEP, r] = carried = coupling / pivot
        work[_FORCE, r] = force = stretch / pivot
    for r in range(2, -1, -1):
        work[_FORCE, r] -= work[_STEP, r] * work[_FORCE, r + 1]
    for i in range(_COUNT):
        push = work[_GRADIENT, i]
        for r in range(4):
            push += work[_JACOBIAN + r, i] * work[_FORCE, r]
        work[_STEP, i] = -push * work[_SOFTNESS, i]


@_compiled
def _descend(
    x: np.ndarray, measured: np.ndarray, work: np.ndarray, sides: int, forced: int, to_beat: float
) -> float:
    """Move `x` to a nearby minimum of -log L, unless it is too slow to get below `to_beat`.

    Running out of steps leaves the best point so far.
    """
    for i in range(_COUNT):  # a side that is not fitted stays where it is
        work[_SOFTNESS, i], work[_SLACK, i] = 0.0, 1.0
    cost = _cost_at(x, measured, work, sides)
    for iteration in range(0 if forced else _FORCED_STEPS, _MAX_STEPS):
        forcing, before, length = iteration < _FORCED_STEPS, cost, 1.0
        enough = max(_TOLERANCE, _PACE * (before - to_beat))
        _newton_step(x, work, forced if forcing else 0)
        for i in range(_COUNT):
            work[_START, i] = x[i]
        for _ in range(6):
            for i in range(_COUNT):
                moved = work[_START, i] + length * work[_STEP, i]
                x[i] = min(max(moved, work[_LOW, i]), work[_HIGH, i])
            cost = _cost_at(x, measured, work, sides)
            if forcing or cost < before:
                break
            length *= 0.35
        else:
            for i in range(_COUNT):
                x[i] = work[_START, i]
            return before
        if not forcing and before - cost < enough:
            break
    return cost


@_compiled
def _set_bounds(measured: np.ndarray, work: np.ndarray) -> None:
    for i in range(_NU):
        lightest = B_MASS + 0.01 if i in (_B_HAD, _B_LEP) else 0.001
        reach = 7 * np.sqrt(measured[i, 3])
        work[_LOW, i] = max(measured[i, 3] - reach, lightest)
        work[_HIGH, i] = measured[i, 3] + reach + lightest
    for axis in range(2):
        work[_LOW, _NU + axis] = measured[_NU, axis] - 100
        work[_HIGH, _NU + axis] = measured[_NU, axis] + 100
    work[_LOW, _NU + 2], work[_HIGH, _NU + 2] = -1000.0, 1000.0
    work[_LOW, _MASS], work[_HIGH, _MASS] = TOP_MASS_RANGE


@_compiled
def _parton(work: np.ndarray, first: int, last: int) -> tuple[float, float, float, float]:
    px, py, pz, energy = _summed(work, first, last)
    return px, py, pz, np.sqrt(max(energy * energy - px * px - py * py - pz * pz, 0.0))


@_compiled
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """An assignment to a slice takes numba seconds to compile."""
    for i in range(len(source)):
        target[i] = source[i]


@_compiled
def _minimise(
    best: np.ndarray, measured: np.ndarray, work: np.ndarray, sides: int, top_mass: float
) -> None:
    """`best` gets the parameters, then the lowest -log L over all starts."""
    _set_bounds(measured, work)
    best[_COUNT], x = np.inf, np.empty(_COUNT + 1)
    for solution in range(2 if sides & _LEPTONIC else 1):
        for start in range(len(_STARTS)):
            if _STARTS[start, 0] != sides:
                continue
            for i in range(_NU):
                x[i] = measured[i, 3]
            x[_NU], x[_NU + 1], x[_MASS] = measured[_NU, 0], measured[_NU, 1], top_mass
            # Complex solutions share one real part; a nudge to each side finds both minima.
            x[_NU + 2] = measured[_NU, 3 + solution]
            if measured[_NU, 3] == measured[_NU, 4]:
                x[_NU + 2] += (2 * solution - 1) * (20 + 0.2 * abs(x[_NU + 2]))
            for i in range(_MASS):
                x[i] = min(max(x[i], work[_LOW, i]), work[_HIGH, i])
            if sides == _BOTH:
                _particles(x, measured, work, _B_HAD, _B_LEP)
                x[_MASS] = min(
                    max(_parton(work, _B_HAD, _Q2)[3], work[_LOW, _MASS]), work[_HIGH, _MASS]
                )
            x[_COUNT] = _descend(x, measured, work, sides, _STARTS[start, 1], best[_COUNT])
            if x[_COUNT] < best[_COUNT]:
                _copy(x, best)


@_compiled
def _is_minimum(x: np.ndarray, measured: np.ndarray, work: np.ndarray, sides: int) -> bool:
    """Whether `x` lies inside the bounds, and further steps, which move it, gain little."""
    _set_bounds(measured, work)
    for i in range(_B_LEP * (sides == _LEPTONIC), (0, _B_LEP, _MASS, _COUNT)[sides]):
        if x[i] <= work[_LOW, i] or x[i] >= work[_HIGH, i]:
            return False
    cost = _cost_at(x, measured, work, sides)
    return cost - _descend(x, measured, work, sides, _INTEGERS[0], cost) < _SETTLED


@_compiled
def fit_events(
    b_jets: np.ndarray,
    light_jets: np.ndarray,
    leptons: np.ndarray,
    neutrinos: np.ndarray,
    table: np.ndarray,
    allowed: np.ndarray,
    top_mass: float,
    floating: bool,
    scores: np.ndarray,
    partons: np.ndarray,
    top_masses: np.ndarray,
    converged: np.ndarray,
) -> None:
    """Fills in each allowed permutation's log likelihood, and the rest for the best one.

    `neutrinos` holds MET's x, y and width, and both pz solutions.
    """
    n_events, n_jets = b_jets.shape[:2]
    for event in range(n_events):
        measured, work, x = np.zeros((_NU + 1, 7)), np.zeros((_ROWS, _COUNT)), np.zeros(_COUNT + 1)
        # `_minimise`'s results for the sides that permutations share; a cost of 0 means none yet
        shared = np.zeros((n_jets**3 + n_jets, _COUNT + 1))
        _copy(leptons[event], measured[_LEPTON])
        _copy(neutrinos[event], measured[_NU])
        lowest = np.inf
        for row in range(len(table)):
            if not allowed[event, row]:
                continue
            b_had, b_lep, q1, q2 = table[row, 0], table[row, 1], table[row, 2], table[row, 3]
            for slot, jet in ((_B_HAD, b_had), (_B_LEP, b_lep)):
                _copy(b_jets[event, jet], measured[slot])
            for slot, jet in ((_Q1, q1), (_Q2, q2)):
                _copy(light_jets[event, jet], measured[slot])
            if floating:
                _minimise(x, measured, work, _BOTH, top_mass)
            else:
                hadronic = shared[n_jets + (b_had * n_jets + q1) * n_jets + q2]
                for sides, side in ((_HADRONIC, hadronic), (_LEPTONIC, shared[b_lep])):
                    if side[_COUNT] == 0:
                        _minimise(side, measured, work, sides, top_mass)
                _copy(shared[b_lep], x)
                _copy(hadronic[:_B_LEP], x)
                x[_COUNT] += hadronic[_COUNT]
            scores[event, row] = -x[_COUNT]
            if x[_COUNT] < lowest:
                lowest, top_masses[event] = x[_COUNT], x[_MASS]
                _cost_at(x, measured, work, _BOTH)
                for slot in range(len(_DAUGHTERS)):
                    vector = _parton(work, _DAUGHTERS[slot, 0], _DAUGHTERS[slot, 1])
                    for axis in range(4):
                        partons[event, slot, axis] = vector[axis]
                converged[event] = (
                    _is_minimum(x, measured, work, _BOTH)
                    if floating
                    else _is_minimum(x, measured, work, _HADRONIC)
                    and _is_minimum(x, measured, work, _LEPTONIC)
                )
