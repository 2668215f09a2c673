"""The likelihood's maximum for each permutation, by damped Gauss-Newton steps.

A Breit-Wigner's -log is log(r² + M²Γ²) with r = m² - M², which is reweighted least squares. Each
resonance may be met or given up, and the neutrino has two solutions, so every fit has several
starts. With a fixed top mass the hadronic and leptonic sides do not interact: each is fitted once
and shared among permutations.
"""

import numba
import numpy as np

from ttonnx.core.kinematics import B_MASS, W_MASS

TOP_MASS_RANGE = (100.0, 1000.0)
W_WIDTH, TOP_WIDTH = 2.1, 1.5
PARTONS = ("b_had", "b_lep", "w_had", "w_lep", "top_had", "top_lep")

# Parameters: five energies, the neutrino's momentum, the top mass. Each side is a range of them.
_B_HAD, _Q1, _Q2, _B_LEP, _LEPTON, _NU, _MASS, _COUNT = 0, 1, 2, 3, 4, 5, 8, 9
# Resonances, as bits; a start may force some of them onto their peaks.
_W_HAD, _TOP_HAD, _W_LEP, _TOP_LEP = 1, 2, 4, 8
_MAX_STEPS, _FORCED_STEPS, _TOLERANCE = 60, 4, 1e-4
_SETTLED = 0.05
_LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")

# Rows of the scratch array, which saves allocating in the inner loop.
_GRADIENT, _STEP, _TRIAL, _LOW, _HIGH, _JACOBIAN, _HESSIAN = 0, 1, 2, 3, 4, 5, 6


@_compiled
def _momenta(
    x: np.ndarray, measured: np.ndarray, vectors: np.ndarray, first: int, last: int
) -> None:
    """Four-vectors of the five measured particles and the neutrino; column 4 is dp/dE."""
    for i in range(first, min(last, _NU)):
        p = np.sqrt(x[i] ** 2 - B_MASS**2) if i in (_B_HAD, _B_LEP) else x[i]
        for axis in range(3):
            vectors[i, axis] = p * measured[i, axis]
        vectors[i, 3], vectors[i, 4] = x[i], x[i] / p
    if last > _NU:
        for axis in range(3):
            vectors[_NU, axis] = x[_NU + axis]
        vectors[_NU, 3] = np.sqrt(x[_NU] ** 2 + x[_NU + 1] ** 2 + x[_NU + 2] ** 2 + 1e-12)


@_compiled
def _sum(vectors: np.ndarray, resonance: int) -> tuple[float, float, float, float, int]:
    """A resonance's (px, py, pz, E) and the first of its consecutive daughters."""
    first = (_Q1, _B_HAD, _LEPTON, _B_LEP)[resonance]
    x = y = z = energy = 0.0
    for i in range(first, _B_LEP if resonance < 2 else _NU + 1):
        x, y, z, energy = (
            x + vectors[i, 0],
            y + vectors[i, 1],
            z + vectors[i, 2],
            energy + vectors[i, 3],
        )
    return x, y, z, energy, first


@_compiled
def _cost(
    x: np.ndarray,
    measured: np.ndarray,
    vectors: np.ndarray,
    work: np.ndarray,
    first: int,
    last: int,
    forced: int,
    derivatives: bool,
) -> float:
    """-log L of the parameters in [first, last). Row 5 of `measured` is MET x, y and its width."""
    _momenta(x, measured, vectors, first, last)
    cost, product = 0.0, 1.0
    if derivatives:
        for i in range(first, last):
            work[_GRADIENT, i] = 0.0
            for j in range(first, last):
                work[_HESSIAN + i, j] = 0.0
    for i in range(first, min(last, _NU)):
        variance = (measured[i, 4] * x[i] + measured[i, 5]) * x[i] + measured[i, 6]
        sigma = np.sqrt(variance)
        pull = (measured[i, 3] - x[i]) / sigma
        cost += 0.5 * pull * pull + _LOG_ROOT_2PI
        product *= sigma
        if derivatives:
            widening = (measured[i, 4] * x[i] + 0.5 * measured[i, 5]) / variance
            slope = -1 / sigma - pull * widening
            work[_GRADIENT, i] += pull * slope + widening
            work[_HESSIAN + i, i] += max(slope * slope, 0.1 / variance)
    if last > _NU:
        sigma = measured[_NU, 2]
        for axis in range(2):
            pull = (x[_NU + axis] - measured[_NU, axis]) / sigma
            cost += 0.5 * pull * pull + _LOG_ROOT_2PI
            product *= sigma
            if derivatives:
                work[_GRADIENT, _NU + axis] += pull / sigma
                work[_HESSIAN + _NU + axis, _NU + axis] += 1 / sigma**2
        if derivatives:
            work[_HESSIAN + _NU + 2, _NU + 2] += 1e-5  # pz is unmeasured; this only damps it
    for resonance in range(0 if first == _B_HAD else 2, 4 if last > _NU else 2):
        px, py, pz, energy, daughter = _sum(vectors, resonance)
        is_top = resonance % 2 == 1
        peak, width = (x[_MASS], TOP_WIDTH) if is_top else (W_MASS, W_WIDTH)
        residual = energy * energy - px * px - py * py - pz * pz - peak * peak
        floor = (peak * width) ** 2
        product *= residual * residual + floor
        if not derivatives:
            continue
        work[_JACOBIAN, first:last] = 0.0
        for i in range(daughter, _B_LEP if resonance < 2 else _NU):
            along = px * measured[i, 0] + py * measured[i, 1] + pz * measured[i, 2]
            work[_JACOBIAN, i] = 2 * (energy - along * vectors[i, 4])
        if resonance >= 2:
            for axis, total in enumerate((px, py, pz)):
                work[_JACOBIAN, _NU + axis] = 2 * (energy * x[_NU + axis] / vectors[_NU, 3] - total)
        weight = 2 / (floor if forced >> resonance & 1 else residual * residual + floor)
        if is_top and last > _MASS:
            work[_JACOBIAN, _MASS] = -2 * peak
            work[_GRADIENT, _MASS] += weight * peak * width * width
        for i in range(daughter, last):
            scaled = weight * work[_JACOBIAN, i]
            work[_GRADIENT, i] += scaled * residual
            for j in range(daughter, i + 1):
                work[_HESSIAN + i, j] += scaled * work[_JACOBIAN, j]
    return cost + np.log(product)


@_compiled
def _newton_step(x: np.ndarray, work: np.ndarray, first: int, last: int) -> None:
    """Solve for the step by LDLᵀ in place, holding parameters that press on their bounds."""
    for i in range(first, last):
        gradient = work[_GRADIENT, i]
        if (x[i] <= work[_LOW, i] and gradient > 0) or (x[i] >= work[_HIGH, i] and gradient < 0):
            work[_HESSIAN + i, i] += 1e12
        work[_STEP, i] = -gradient
    for k in range(first, last):
        inverse = 1 / work[_HESSIAN + k, k]
        for i in range(last - 1, k, -1):
            factor = work[_HESSIAN + i, k] * inverse
            for j in range(k + 1, i + 1):
                work[_HESSIAN + i, j] -= factor * work[_HESSIAN + j, k]
            work[_STEP, i] -= factor * work[_STEP, k]
    for k in range(last - 1, first - 1, -1):
        for i in range(k + 1, last):
            work[_STEP, k] -= work[_HESSIAN + i, k] * work[_STEP, i]
        work[_STEP, k] /= work[_HESSIAN + k, k]


@_compiled
def _descend(
    x: np.ndarray,
    measured: np.ndarray,
    vectors: np.ndarray,
    work: np.ndarray,
    first: int,
    last: int,
    forced: int,
) -> float:
    """Move `x` to a nearby minimum. Running out of steps leaves the best point so far."""
    trial = work[_TRIAL]
    trial[:] = x
    cost = np.inf
    for iteration in range(0 if forced else _FORCED_STEPS, _MAX_STEPS):
        forcing = iteration < _FORCED_STEPS
        cost = _cost(x, measured, vectors, work, first, last, forced if forcing else 0, True)
        _newton_step(x, work, first, last)
        length, gain = 1.0, 0.0
        for _ in range(6):
            for i in range(first, last):
                trial[i] = min(max(x[i] + length * work[_STEP, i], work[_LOW, i]), work[_HIGH, i])
            gain = (
                1.0
                if forcing
                else cost - _cost(trial, measured, vectors, work, first, last, 0, False)
            )
            if gain > 0:
                x[first:last] = trial[first:last]
                cost -= gain
                break
            length *= 0.35
        if not gain > _TOLERANCE:
            break
    return cost


@_compiled
def _set_bounds(measured: np.ndarray, work: np.ndarray) -> None:
    for i in range(_NU):
        lightest = B_MASS + 0.01 if i in (_B_HAD, _B_LEP) else 0.001
        reach = 7 * np.sqrt(measured[i, 3])
        work[_LOW, i], work[_HIGH, i] = (
            max(measured[i, 3] - reach, lightest),
            measured[i, 3] + reach + lightest,
        )
    for axis in range(2):
        work[_LOW, _NU + axis], work[_HIGH, _NU + axis] = (
            measured[_NU, axis] - 100,
            measured[_NU, axis] + 100,
        )
    work[_LOW, _NU + 2], work[_HIGH, _NU + 2] = -1000.0, 1000.0
    work[_LOW, _MASS], work[_HIGH, _MASS] = TOP_MASS_RANGE


@_compiled
def _minimise(
    best: np.ndarray,
    measured: np.ndarray,
    vectors: np.ndarray,
    work: np.ndarray,
    first: int,
    last: int,
    top_mass: float,
) -> float:
    """The lowest -log L over all starts, with its parameters written to `best`."""
    _set_bounds(measured, work)
    floating, leptonic = last > _MASS, last > _NU
    if floating:
        starts = (_W_LEP, _W_LEP | _W_HAD, _W_LEP | _TOP_LEP | _TOP_HAD, 15)
    elif leptonic:
        starts = (_W_LEP, _TOP_LEP, _W_LEP | _TOP_LEP, -1)
    else:
        starts = (0, _W_HAD, _TOP_HAD, _W_HAD | _TOP_HAD)
    lowest, x = np.inf, np.empty(_COUNT)
    for solution in range(2 if leptonic else 1):
        for forced in starts:
            if forced < 0:
                continue
            x[:_NU], x[_NU : _NU + 2], x[_MASS] = measured[:_NU, 3], measured[_NU, :2], top_mass
            # Complex solutions share one real part; a nudge to each side finds both minima.
            x[_NU + 2] = measured[_NU, 3 + solution]
            if measured[_NU, 3] == measured[_NU, 4]:
                x[_NU + 2] += (2 * solution - 1) * (20 + 0.2 * abs(x[_NU + 2]))
            for i in range(_MASS):
                x[i] = min(max(x[i], work[_LOW, i]), work[_HIGH, i])
            if floating:
                _momenta(x, measured, vectors, first, last)
                px, py, pz, energy, _ = _sum(vectors, 1)
                mass = np.sqrt(max(energy * energy - px * px - py * py - pz * pz, 0.0))
                x[_MASS] = min(max(mass, TOP_MASS_RANGE[0]), TOP_MASS_RANGE[1])
            cost = _descend(x, measured, vectors, work, first, last, forced)
            if cost < lowest:
                lowest, best[first:last] = cost, x[first:last]
    return lowest


@_compiled
def fit_events(
    b_jets: np.ndarray,
    light_jets: np.ndarray,
    leptons: np.ndarray,
    neutrinos: np.ndarray,
    met_width: float,
    table: np.ndarray,
    allowed: np.ndarray,
    top_mass: float,
    floating: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each permutation's log likelihood; the best one's PARTONS, top mass, and convergence.

    `neutrinos` holds MET x, MET y and both pz solutions.
    """
    n_events, n_jets = b_jets.shape[:2]
    scores = np.full(allowed.shape, -np.inf)
    partons = np.zeros((n_events, 6, 4), np.float32)
    top_masses, converged = np.full(n_events, top_mass), np.zeros(n_events, np.bool_)
    measured, vectors = np.zeros((_NU + 1, 7)), np.zeros((_NU + 1, 5))
    work, x = np.zeros((_HESSIAN + _COUNT, _COUNT)), np.zeros(_COUNT)
    # Fitted parameters, then the cost, for each side that permutations share.
    hadronic, leptonic = (
        np.empty((n_jets, n_jets, n_jets, _COUNT + 1)),
        np.empty((n_jets, _COUNT + 1)),
    )
    for event in range(n_events):
        hadronic[..., _COUNT], leptonic[:, _COUNT] = np.nan, np.nan
        measured[_LEPTON] = leptons[event]
        measured[_NU, :2], measured[_NU, 2], measured[_NU, 3:5] = (
            neutrinos[event, :2],
            met_width,
            neutrinos[event, 2:],
        )
        lowest = np.inf
        for row in np.flatnonzero(allowed[event]):
            b_had, b_lep, q1, q2 = table[row]
            measured[_B_HAD], measured[_B_LEP] = b_jets[event, b_had], b_jets[event, b_lep]
            measured[_Q1], measured[_Q2] = light_jets[event, q1], light_jets[event, q2]
            if floating:
                cost = _minimise(x, measured, vectors, work, _B_HAD, _COUNT, top_mass)
            else:
                cost = 0.0
                for side, first, last in (
                    (hadronic[b_had, q1, q2], _B_HAD, _B_LEP),
                    (leptonic[b_lep], _B_LEP, _MASS),
                ):
                    if np.isnan(side[_COUNT]):
                        side[_COUNT] = _minimise(
                            side, measured, vectors, work, first, last, top_mass
                        )
                    x[first:last] = side[first:last]
                    cost += side[_COUNT]
            scores[event, row] = -cost
            if cost < lowest:
                lowest = cost
                top_masses[event] = x[_MASS] = x[_MASS] if floating else top_mass
                _store_partons(x, measured, vectors, partons[event])
                converged[event] = _is_minimum(
                    x, measured, vectors, work, _COUNT if floating else _MASS
                )
    return scores, partons, top_masses, converged


@_compiled
def _is_minimum(
    x: np.ndarray, measured: np.ndarray, vectors: np.ndarray, work: np.ndarray, last: int
) -> bool:
    """Whether `x` lies inside the bounds, and further steps gain next to nothing."""
    _set_bounds(measured, work)
    if ((x[:last] <= work[_LOW, :last]) | (x[:last] >= work[_HIGH, :last])).any():
        return False
    cost = _cost(x, measured, vectors, work, _B_HAD, last, 0, False)
    return cost - _descend(x.copy(), measured, vectors, work, _B_HAD, last, 0) < _SETTLED


@_compiled
def _store_partons(
    x: np.ndarray, measured: np.ndarray, vectors: np.ndarray, partons: np.ndarray
) -> None:
    _momenta(x, measured, vectors, _B_HAD, _COUNT)
    for slot, quark in enumerate((_B_HAD, _B_LEP)):
        partons[slot, :3], partons[slot, 3] = vectors[quark, :3], B_MASS
    for resonance, slot in enumerate((2, 4, 3, 5)):
        px, py, pz, energy, _ = _sum(vectors, resonance)
        partons[slot, 0], partons[slot, 1], partons[slot, 2] = px, py, pz
        partons[slot, 3] = np.sqrt(max(energy * energy - px * px - py * py - pz * pz, 0.0))
