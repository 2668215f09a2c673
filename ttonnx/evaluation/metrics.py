"""Every figure in metrics.json. docs/results.md defines them."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from ttonnx.catalog import PERMUTATION_NETWORKS
from ttonnx.evaluation.outcomes import (
    PROBABILITY_EDGES,
    PROTOCOLS,
    Events,
    Outcome,
    Vectors,
    events_per_second,
    outcomes,
)
from ttonnx.evaluation.statistics import (
    correlation,
    fit_peak,
    histogram,
    histogram_chi2,
    mean,
    spread,
)
from ttonnx.kinematics import cartesian
from ttonnx.methods.base import Method
from ttonnx.sample import STORED_PARTONS
from ttonnx.truth import agreement

Metrics = dict[str, Any]

_TOP_PT = (0, 50, 100, 150, 200, 250, 300, 400, 500, 700, 1200)
_PAIR_MASS = (300, 400, 500, 600, 800, 1000, 1300, 1700, 3000)
_PARTICLE_EDGES = {
    "pt": np.linspace(0, 500, 26),
    "eta": np.linspace(-5, 5, 26),
    "phi": np.linspace(-np.pi, np.pi, 21),
}


def _in_bins(
    statistic: Callable[..., Metrics],
    values: np.ndarray,
    weight: np.ndarray,
    by: np.ndarray,
    edges: Any,
) -> list[Metrics]:
    inside = [(float(low), float(high), (by >= low) & (by < high)) for low, high in pairwise(edges)]
    return [{"low": low, "high": high} | statistic(values[m], weight[m]) for low, high, m in inside]


def _distributions(vectors: Vectors, weight: np.ndarray) -> Metrics:
    return {
        name: {
            field: histogram(vectors[name][i], weight, edges)
            for i, (field, edges) in enumerate(_PARTICLE_EDGES.items())
        }
        for name in STORED_PARTONS
        if name in vectors
    }


def _top_mass(events: Events) -> float:
    return float(np.median(events.partons["top_had"][3]))


def _from_true_jets(events: Events, n_jets: int | None) -> Metrics:
    rows, matched = events.offered(n_jets), events.true_jets(n_jets)[:, 0] >= 0
    true, weight = events.partons["top_had"][:, rows][:, matched], events.weight[rows][matched]
    return _hadronic_top(events.matched_top(n_jets), true, weight, _top_mass(events))


def measure_truth(events: Events) -> Metrics:
    return {
        "top_mass": _top_mass(events),
        "matched_fraction": {
            protocol: mean(events.true_jets(n)[:, 0] >= 0, events.weight[events.offered(n)])
            for protocol, n in PROTOCOLS.items()
        },
        "true_jets": {protocol: _from_true_jets(events, n) for protocol, n in PROTOCOLS.items()},
        "distributions": _distributions(events.partons, events.weight),
    }


def measure(events: Events, method: Method) -> Metrics:
    found = outcomes(events, method)
    whole = found["all_jets"]
    answered = whole.columns["answered"]
    weight = events.weight[answered]
    true = {name: vector[:, answered] for name, vector in events.partons.items()}
    metrics = {
        "settings": method.settings,
        "events_per_second": events_per_second(events, method),
        "answered": mean(answered, events.weight),
    }
    for kind in ("sums", "parton"):
        if vectors := {
            name: v[:, answered].astype(float) for name, v in whole.vectors(kind).items()
        }:
            metrics[kind] = _kinematics(vectors, true, weight)
    if method.assigns_jets:
        metrics["protocols"] = {p: _protocol(events, method, found[p], PROTOCOLS[p]) for p in found}
        true_jets = events.true_jets(None)
        right, matched = (
            agreement(whole.columns["jet_index"].T, true_jets)["all"],
            true_jets[:, 0] >= 0,
        )
        metrics["efficiency_by"] = {
            name: _in_bins(mean, right[matched], events.weight[matched], by[matched], edges)
            for name, by, edges in (
                ("top_had_pt", events.partons["top_had"][0], _TOP_PT),
                ("jets", events.n_jets, np.arange(3.5, 11)),
                ("tags", events.n_tags, np.arange(-0.5, 5)),
            )
        }
        if method.has_confidence:
            metrics["confidence"] = _confidence(
                whole.columns["confidence"][answered], right[answered], weight
            )
    return metrics


def _protocol(events: Events, method: Method, outcome: Outcome, n_jets: int | None) -> Metrics:
    """Tables 4 and 5 of arXiv:1907.11181. An event without an answer counts as wrong."""
    true_jets, rows = events.true_jets(n_jets), events.offered(n_jets)
    weight, true_top = events.weight[rows], events.partons["top_had"][:, rows]
    matched, answered = true_jets[:, 0] >= 0, outcome.columns["answered"]
    parts = agreement(outcome.columns["jet_index"].T[matched], true_jets[matched])
    metrics: Metrics = {
        "efficiency": {name: mean(right, weight[matched]) for name, right in parts.items()}
    }
    top = outcome.columns["sums.top_had"].astype(float)
    metrics["top_had"] = {
        name: _hadronic_top(top[:, chosen], true_top[:, chosen], weight[chosen], _top_mass(events))
        for name, chosen in (("all", answered), ("matched", answered & matched))
    }
    if method.has_scores:
        chosen = answered & matched
        output = outcome.columns["score"][chosen].astype(float)
        if method.name in ("dnn", *PERMUTATION_NETWORKS):
            output = np.exp(output)  # the sigmoid itself, as in the paper
        metrics["output_top_pt_correlation"] = correlation(
            output, true_top[0, chosen], weight[chosen]
        )
        metrics["output_by_top_pt"] = _in_bins(
            mean, output, weight[chosen], true_top[0, chosen], _TOP_PT
        )
        metrics["probability"] = {
            name: {
                "edges": PROBABILITY_EDGES.tolist(),
                "values": (counts / (counts.sum() or 1)).tolist(),
            }
            for name, counts in zip(("right", "wrong"), outcome.permutation_counts, strict=True)
        }
    return metrics


def _hadronic_top(
    top: np.ndarray, true: np.ndarray, weight: np.ndarray, true_mass: float
) -> Metrics:
    distance = np.hypot(top[1] - true[1], (top[2] - true[2] + np.pi) % (2 * np.pi) - np.pi)
    mass = histogram(top[3], weight, np.arange(50, true_mass + 230, 5.0))
    return {
        "mass": mass,
        "mass_fit": fit_peak(mass, true_mass),
        "within_delta_r_1": mean(distance < 1, weight),
        "delta_r": histogram(distance, weight, np.linspace(0, 5, 26)),
        "relative_pt": histogram(
            top[0] / np.maximum(true[0], 1e-3) - 1, weight, np.linspace(-1, 2, 31)
        ),
        "pt": histogram(top[0], weight, _PARTICLE_EDGES["pt"]),
    }


def _rapidity(vector: np.ndarray) -> np.ndarray:
    pz = cartesian(*vector)[2]
    return np.arcsinh(pz / np.hypot(vector[0], vector[3]))


def _kinematics(vectors: Vectors, true: Vectors, weight: np.ndarray) -> Metrics:
    tops = ("top_had", "top_lep")
    errors = {f"{top}_pt": vectors[top][0] - true[top][0] for top in tops}
    errors |= {f"{top}_rapidity": _rapidity(vectors[top]) - _rapidity(true[top]) for top in tops}
    errors["ttbar_mass"] = vectors["ttbar"][3] / true["ttbar"][3] - 1
    scales = {f"{top}_pt": (vectors[top][0], true[top][0], _TOP_PT) for top in tops}
    scales["ttbar_mass"] = vectors["ttbar"][3], true["ttbar"][3], _PAIR_MASS  # type: ignore[assignment]
    ours, theirs = _distributions(vectors, weight), _distributions(true, weight)
    return {
        "resolution": {
            name: spread(e, weight) | {"mean": mean(e, weight)["value"]}
            for name, e in errors.items()
        },
        "median_ttbar_mass": {
            "reconstructed": spread(vectors["ttbar"][3], weight)["median"],
            "true": spread(true["ttbar"][3], weight)["median"],
        },
        "response": {
            name: _in_bins(spread, value / np.maximum(truth, 1e-3), weight, truth, edges)
            for name, (value, truth, edges) in scales.items()
        },
        "distributions": ours,
        "histogram_chi2": {
            name: {
                field: histogram_chi2(ours[name][field], theirs[name][field]) for field in fields
            }
            for name, fields in ours.items()
        },
    }


def _confidence(confidence: np.ndarray, right: np.ndarray, weight: np.ndarray) -> Metrics:
    order = np.argsort(-confidence)
    twentieths = [order[: len(order) * step // 20] for step in range(1, 21)]
    return {
        "calibration": [
            {"confidence": mean(confidence[tenth], weight[tenth])["value"]}
            | mean(right[tenth], weight[tenth])
            for tenth in np.array_split(order[::-1], 10)
        ],
        "purity": [
            {"cut": float(confidence[kept[-1]]), "kept": float(weight[kept].sum() / weight.sum())}
            | mean(right[kept], weight[kept])
            for kept in twentieths
            if len(kept) and weight.sum() > 0
        ],
    }
