"""Weighted statistics. Weights may be negative; what cannot be computed is None."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import OptimizeWarning, curve_fit


def mean(values: np.ndarray, weight: np.ndarray) -> dict[str, Any]:
    """With its statistical error; for flags, a fraction with the binomial error."""
    total = weight.sum()
    if not total > 0:
        return {"value": None, "error": None, "events": len(values)}
    value = values @ weight / total
    error = np.sqrt(np.sum((weight * (values - value)) ** 2)) / total
    return {"value": float(value), "error": float(error), "events": len(values)}


def quantiles(
    values: np.ndarray, weight: np.ndarray, levels: Sequence[float]
) -> list[float] | None:
    if not weight.sum() > 0:
        return None
    order = np.argsort(values)
    below = np.maximum.accumulate(np.cumsum(weight[order])) / weight.sum()
    return [
        float(v) for v in values[order[np.searchsorted(below, levels).clip(max=len(values) - 1)]]
    ]


def spread(values: np.ndarray, weight: np.ndarray) -> dict[str, Any]:
    """The median, and the half-width of the central 68%."""
    found = quantiles(values, weight, (0.16, 0.5, 0.84))
    if found is None:
        return {"median": None, "width": None, "events": len(values)}
    return {"median": found[1], "width": (found[2] - found[0]) / 2, "events": len(values)}


def correlation(one: np.ndarray, other: np.ndarray, weight: np.ndarray) -> float | None:
    if not weight.sum() > 0:
        return None
    one, other = (values - np.average(values, weights=weight) for values in (one, other))
    variances = (one**2 @ weight, other**2 @ weight)
    return (
        float((one * other) @ weight / np.sqrt(np.prod(variances))) if min(variances) > 0 else None
    )


def histogram(values: np.ndarray, weight: np.ndarray, edges: np.ndarray) -> dict[str, list[float]]:
    """Fractions of all the weight, so that what overflows still counts."""
    weight = weight / (weight.sum() if weight.sum() > 0 else np.inf)
    return {
        "edges": edges.tolist(),
        "values": np.histogram(values, edges, weights=weight)[0].tolist(),
        "errors": np.sqrt(np.abs(np.histogram(values, edges, weights=weight**2)[0])).tolist(),
    }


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
    if used.sum() < 6:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", OptimizeWarning)
            start = values.max(), centre, reach / 2
            best, covariance = curve_fit(gaussian, x[used], values[used], start, errors[used], True)
    except (RuntimeError, OptimizeWarning):
        return None
    if not np.isfinite(covariance).all() or (np.diag(covariance) < 0).any():
        return None
    height, peak, sigma = map(float, best)
    errors = np.sqrt(np.diag(covariance)).tolist()
    return {
        "height": height,
        "mean": peak,
        "sigma": abs(sigma),
        "mean_error": errors[1],
        "sigma_error": errors[2],
    }
