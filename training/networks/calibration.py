"""Corrections of a trained Estimator, fitted to unvaried events with their signed weights."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from ttonnx.core.objects import Arrays
from ttonnx.core.statistics import quantiles
from ttonnx.training.networks.estimator import COVERAGE, MAX_LOGIT, MAX_RAPIDITY, Estimator

MIN_EVENTS = 1000  # fewer would add more noise than they remove bias
_EVENTS_IN_A_TAIL = 40
_SPECTRUM_LEVELS = np.array([0.001, 0.008, 0.04, 0.13, 0.3, 0.55, 0.78, 0.92, 0.98, 0.995, 0.999])
_LOGIT_LEVELS = np.array([0.05, 0.3, 0.55, 0.8, 0.97])
_STIFFNESS = 10.0  # in events: how hard a confidence's map resists bending

Points = tuple[np.ndarray, np.ndarray]


def _from(lowest: float, x: np.ndarray, shift: np.ndarray) -> Points:
    """The points of x + shift, with the first shift kept down to `lowest`."""
    x = np.append(lowest, x)
    return x, np.maximum.accumulate(x + np.append(shift[0], shift))


def spectrum_points(
    estimated: np.ndarray, true: np.ndarray, weight: np.ndarray, is_rapidity: bool
) -> Points:
    """They give `estimated` the true quantiles."""
    rarest = _EVENTS_IN_A_TAIL / len(weight)
    levels = _SPECTRUM_LEVELS.clip(rarest, 1 - rarest)
    x, y = (quantiles(values, weight, levels) for values in (estimated, true))
    return (
        _from(-MAX_RAPIDITY, x, y - x)
        if is_rapidity
        else (np.append(0, x), np.append(min(y[0], 0), y))
    )


def confidence_points(
    logit: np.ndarray,
    ceiling: np.ndarray | float,
    right: np.ndarray,
    weight: np.ndarray,
    levels: np.ndarray,
) -> tuple[Points, float]:
    """The map, and what to add to it where `levels` is 1."""
    x = np.quantile(logit, _LOGIT_LEVELS).clip(-MAX_LOGIT + 1)
    hats = np.array([*(np.interp(logit, x, unit) for unit in np.eye(len(x))), levels])
    weight = weight / np.abs(weight).mean()

    def squared_error(shift: np.ndarray) -> float:
        # Unlike a log loss, this stays bounded under negative weights.
        error = ceiling * expit(logit + shift @ hats) - right
        bends = np.append(np.diff(shift[:-1]), shift[-1])
        return (weight @ error**2 + _STIFFNESS * bends @ bends) / len(weight)

    best = minimize(squared_error, np.zeros(len(hats)), bounds=[(-4, 4)] * len(hats), tol=1e-11).x
    return _from(-MAX_LOGIT, x, best[:-1]), best[-1]


def uncertainty_points(logit: np.ndarray, error: np.ndarray, weight: np.ndarray) -> Points:
    """Through the 68% quantile of the error in each fifth of the uncertainty."""
    parts, beyond = (
        np.array_split(np.argsort(logit), len(_LOGIT_LEVELS)),
        np.log(error + 1e-6) - logit,
    )
    shifts = [quantiles(beyond[part], weight[part], [COVERAGE])[0] for part in parts]
    return _from(-MAX_LOGIT, np.array([np.median(logit[part]) for part in parts]), np.array(shifts))


def _enough(weight: np.ndarray) -> bool:
    return bool(weight.sum() > 0 and weight.sum() ** 2 >= MIN_EVENTS * np.sum(weight**2))


def calibrate(estimator: Estimator, all_events: Arrays, all_weights: Arrays) -> None:
    """From `Assigner.uncalibrated`, with weights for "spectrum" and for "confidence"."""
    for group in np.unique(all_events["group"]).astype(int):

        def of(
            use: str, known: np.ndarray | bool = True, group: int = group
        ) -> tuple[Arrays, np.ndarray]:
            chosen = (all_events["group"][0] == group) & (all_weights[use] != 0) & known
            events = {name: values[:, chosen].astype(float) for name, values in all_events.items()}
            return events, all_weights[use][chosen].astype(float)

        for row, true in enumerate(all_events["true"]):
            events, weight = of("spectrum", np.isfinite(true))
            if _enough(weight):
                is_rapidity = row > len(events["true"]) // 2
                points = spectrum_points(
                    events["values"][row], events["true"][row], weight, is_rapidity
                )
                estimator.spectrum.set(group, row, *points)
        events, weight = of("confidence")
        if not _enough(weight):
            continue
        for row, right in enumerate(events["right"]):
            ceiling = 1.0 if row else events["probability"][0]
            points, shift = confidence_points(
                events["logits"][row], ceiling, right, weight, events["levels"][0]
            )
            estimator.calibration.set(group, row, *points)
            if events["levels"].any():
                estimator.shift_levels(group, row, shift)
        mapped = np.asarray(
            estimator.spectrum(events["values"].astype(np.float32)[None, :, None], group)
        )
        units = estimator.error_units(mapped, np.float32(events["top_mass"]))[0, :, 0]
        errors = np.abs(mapped[0, :, 0] - events["true"])[estimator.uncertain] / units
        for row, error in enumerate(errors, len(events["right"])):
            estimator.calibration.set(
                group, row, *uncertainty_points(events["logits"][row], error, weight)
            )
