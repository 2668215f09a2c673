"""Weighted statistics. Weights may be negative; what cannot be computed is None."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ttonnx.core.statistics import quantiles

# With negative weights, sums of fewer effective events than this say nothing.
_LEAST_EVENTS = 5
_FIT_STEPS = 300


def _is_usable(weight: np.ndarray) -> bool:
    total = weight.sum()
    return bool(total > 0 and (weight.min() >= 0 or total**2 >= _LEAST_EVENTS * (weight @ weight)))


def mean(values: np.ndarray, weight: np.ndarray) -> dict[str, Any]:
    """With its statistical error; for flags, a fraction with the binomial error."""
    if _is_usable(weight):
        value = values @ weight / weight.sum()
        error = np.sqrt(np.sum((weight * (values - value)) ** 2)) / weight.sum()
        # Negative weights can push a fraction out of its range; within its error that is noise.
        bounded = np.clip(value, 0, 1) if values.dtype == bool else value
        if abs(value - bounded) <= min(error, 0.05) + 1e-9:
            return {"value": float(bounded), "error": float(error), "events": len(values)}
    return {"value": None, "error": None, "events": len(values)}


def spread(values: np.ndarray, weight: np.ndarray) -> dict[str, Any]:
    """The median, and the half-width of the central 68%."""
    if not _is_usable(weight):
        return {"median": None, "width": None, "events": len(values)}
    found = quantiles(values, weight, (0.16, 0.5, 0.84)).tolist()
    return {"median": found[1], "width": (found[2] - found[0]) / 2, "events": len(values)}


def correlation(one: np.ndarray, other: np.ndarray, weight: np.ndarray) -> float | None:
    if not _is_usable(weight):
        return None
    one, other = (values - np.average(values, weights=weight) for values in (one, other))
    variances = (one**2 @ weight, other**2 @ weight)
    if min(variances) <= 0:
        return None
    return float(np.clip((one * other) @ weight / np.sqrt(np.prod(variances)), -1, 1))


def histogram(values: np.ndarray, weight: np.ndarray, edges: np.ndarray) -> dict[str, list[float]]:
    """Fractions of all the weight, so that what overflows still counts. Bins are even."""
    weight = weight / (weight.sum() if weight.sum() > 0 else np.inf)
    sums, squares = (
        np.histogram(values, len(edges) - 1, (edges[0], edges[-1]), weights=w)[0]
        for w in (weight, weight**2)
    )
    return {
        "edges": edges.tolist(),
        "values": sums.tolist(),
        "errors": np.sqrt(np.abs(squares)).tolist(),
    }


def migration(
    true: np.ndarray, ours: np.ndarray, weight: np.ndarray, edges: Sequence[float]
) -> dict[str, Any]:
    """[true bin][our bin]: the share of each true bin's events; None where it has too few."""
    counts = np.histogram2d(
        true, np.clip(ours, edges[0], edges[-1]), (edges, edges), weights=weight
    )[0]
    usable = [_is_usable(weight[(true >= low) & (true < high)]) for low, high in pairwise(edges)]
    rows = [
        (row / row.sum()).tolist() if ok else None for row, ok in zip(counts, usable, strict=True)
    ]
    return {"edges": list(edges), "rows": rows}


def histogram_chi2(one: dict[str, list[float]], other: dict[str, list[float]]) -> float | None:
    """χ² per degree of freedom between two normalised histograms, as in arXiv:1909.01144."""
    variance = np.square(one["errors"]) + np.square(other["errors"])
    filled = variance > 0
    difference = np.subtract(one["values"], other["values"])[filled]
    return (
        float(np.sum(difference**2 / variance[filled]) / (filled.sum() - 1))
        if filled.sum() > 1
        else None
    )


def gaussian(x: np.ndarray, height: float, centre: float, sigma: float) -> np.ndarray:
    return height * np.exp(-0.5 * ((x - centre) / sigma) ** 2)


def fit_peak(
    binned: dict[str, list[float]], centre: float, reach: float = 50.0
) -> dict[str, float] | None:
    """A Gaussian fitted within `reach` of `centre`, as in arXiv:1907.11181."""
    edges, values, errors = (np.array(binned[key]) for key in ("edges", "values", "errors"))
    x = (edges[1:] + edges[:-1]) / 2
    used = (np.abs(x - centre) < reach) & (errors > 0)
    if used.sum() < 6 or values[used].sum() <= 0:
        return None
    # A Gaussian's logarithm is a parabola, so each Gauss-Newton step is a polyfit. Importing
    # scipy's fitters would take an eighth of a small `evaluate`.
    x, values, errors = x[used], values[used], errors[used]
    fitted = np.full(len(x), values.max())
    for _ in range(_FIT_STEPS):
        target = np.log(fitted) + 0.5 * (values / fitted - 1)  # whole steps can oscillate
        parabola = np.polyfit(x - centre, target, 2, w=fitted / errors, full=True)[0]
        before, fitted = fitted, np.exp(np.polyval(parabola, x - centre).clip(-50, 50))
        if np.allclose(fitted, before, 1e-7, 0):
            break
    else:
        return None
    if parabola[0] >= 0:
        return None
    shift, sigma = -0.5 * parabola[1] / parabola[0], np.sqrt(-0.5 / parabola[0])
    if abs(shift) > 5 * sigma:  # a slope, not a peak
        return None
    pull = (x - centre - shift) / sigma
    slopes = np.array([np.ones(len(x)), pull / sigma, pull**2 / sigma]) * fitted / errors
    _, mean_error, sigma_error = np.sqrt(np.diag(np.linalg.pinv(slopes @ slopes.T))).tolist()
    return {
        "height": float(np.exp(np.polyval(parabola, shift))),
        "mean": float(centre + shift),
        "sigma": float(sigma),
        "mean_error": mean_error,
        "sigma_error": sigma_error,
    }
