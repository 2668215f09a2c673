"""Every figure in metrics.json. docs/metrics.md defines them."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ttonnx.core.assignments import MAX_JETS
from ttonnx.core.kinematics import delta_r2, rapidity
from ttonnx.core.objects import Arrays
from ttonnx.core.topology import Slot
from ttonnx.evaluation.outcomes import (
    ALL,
    PROBABILITY_EDGES,
    Outcome,
    Truth,
    compared_partons,
    events_per_second,
    permutation_scores,
    protocols_of,
)
from ttonnx.evaluation.statistics import (
    correlation,
    fit_peak,
    histogram,
    histogram_chi2,
    mean,
    migration,
    spread,
)
from ttonnx.methods.base import Method, Spec

Metrics = dict[str, Any]

_TOP_PT = (0, 50, 100, 150, 200, 250, 300, 400, 500, 700, 1200)
_PAIR_MASS = (300, 400, 500, 600, 800, 1000, 1300, 1700, 3000)
_PARTICLE_EDGES = {
    "pt": np.linspace(0, 500, 26),
    "eta": np.linspace(-5, 5, 26),
    "phi": np.linspace(-np.pi, np.pi, 21),
}
_MASS_EDGES = {"w": np.linspace(0, 200, 41), "ttbar": np.linspace(260, 1500, 63)}


def _in_bins(
    statistic: Callable[..., Metrics],
    values: np.ndarray,
    weight: np.ndarray,
    by: np.ndarray,
    edges: Any,
) -> list[Metrics]:
    inside = ((float(low), float(high), (by >= low) & (by < high)) for low, high in pairwise(edges))
    return [{"low": low, "high": high} | statistic(values[m], weight[m]) for low, high, m in inside]


def _distributions(vectors: Arrays, weight: np.ndarray, among: np.ndarray | bool = True) -> Metrics:
    """Each vector's shape in the events that have it."""
    shapes = {}
    for name, vector in vectors.items():
        known = np.isfinite(vector[0]) & among
        shapes[name] = {
            field: histogram(values[known], weight[known], edges)
            for (field, edges), values in zip(_PARTICLE_EDGES.items(), vector, strict=False)
        }
    return shapes


def _masses(vectors: Arrays, weight: np.ndarray, names: Sequence[str]) -> Metrics:
    return {
        name: histogram(
            vectors[name][3, known], weight[known], _MASS_EDGES["ttbar" if name == "ttbar" else "w"]
        )
        for name in names
        if name in vectors and (known := np.isfinite(vectors[name][3])).any()
    }


def _hadronic_bosons(truth: Truth) -> list[str]:
    topology = truth.topology
    return [w for w in topology.named(Slot.w) if not topology.leptonic[topology.particles[w][0]]]


def measure_truth(truth: Truth) -> Metrics:
    topology, partons = truth.topology, dict(truth.partons)
    offers = {name: truth.offer(protocol) for name, protocol in protocols_of(topology).items()}
    first = partons[topology.tops[0]]
    metrics = {
        "top_mass": truth.top_mass,
        "matched_fraction": {
            name: mean(o.matched, truth.weight[o.rows]) for name, o in offers.items()
        },
        "matched_by_top_pt": _in_bins(mean, offers[ALL].matched, truth.weight, first[0], _TOP_PT),
        "masses": _masses(partons, truth.weight, ["ttbar"]),
        "distributions": _distributions(
            {k: v for k, v in partons.items() if k != "ttbar"}, truth.weight
        ),
    }
    if topology.sums:
        metrics["true_jets"] = {
            name: _top(
                truth.top_of_true_jets(o),
                first[:, o.rows][:, o.matched],
                truth.weight[o.rows][o.matched],
                truth,
            )
            for name, o in offers.items()
        }
    return metrics


def measure(truth: Truth, method: Method) -> Metrics:
    metrics: Metrics = {"settings": method.settings}
    metrics["events_per_second"] = events_per_second(truth, method)
    metrics |= _with_all_jets(truth, method)
    if "protocols" not in metrics:
        return metrics
    found, tops = {}, truth.topology.tops
    for name, protocol in protocols_of(truth.topology).items():
        offer = truth.offer(protocol)
        is_taken = (protocol.first_jets or MAX_JETS) >= method.spec.jets.fewest
        if name != ALL and len(offer.objects) and is_taken:
            found[name] = _protocol(truth, method, Outcome(truth, offer, method, tops))
    return metrics | {"protocols": found | metrics["protocols"]}


def _with_all_jets(truth: Truth, method: Method) -> Metrics:
    spec, topology = method.spec, truth.topology
    names, offer = (*compared_partons(topology), "ttbar"), truth.offer(protocols_of(topology)[ALL])
    whole = Outcome(truth, offer, method, (*names, "parton", "confidence", "uncertainty"))
    metrics: Metrics = {"answered": mean(whole.answered, whole.weight)}
    for kind, prefix in (("sums", ""), ("parton", "parton_")):
        both = [name for name in names if name in whole.true and prefix + name in whole.vectors]
        if "ttbar" in both:
            found = {name: whole.vectors[prefix + name] for name in both}
            metrics[kind] = _kinematics(found, whole, _hadronic_bosons(truth) * (kind == "sums"))
    if spec.uncertainties:
        metrics["uncertainty"] = _uncertainties(whole, spec)
    if not whole.right:
        return metrics
    matched, right, weight = whole.offer.matched, whole.right["all"], whole.weight
    first_pt = truth.partons[topology.tops[0]][0]
    metrics["efficiency_by"] = {
        name: _in_bins(mean, right[matched], weight[matched], by[matched], edges)
        for name, by, edges in (
            (f"{topology.tops[0]}_pt", first_pt, _TOP_PT),
            ("jets", truth.n_jets, np.arange(len(topology.roles) - 0.5, MAX_JETS + 1)),
            ("tags", truth.n_tags, np.arange(-0.5, 5)),
        )
    }
    metrics["right_of_all_by_top_pt"] = _in_bins(mean, right, weight, first_pt, _TOP_PT)
    if "confidence" in spec.outputs:
        metrics["confidence"] = _confidence(whole, "confidence", right)
        metrics["confidences"] = {
            k: _confidence(whole, f"confidences_{k}", whole.right[k]) for k in spec.confidences
        }
    if "down" in spec.outputs:
        (pair,) = _hadronic_bosons(truth)
        judged = whole.right[pair] & truth.sample.knows_down
        true = whole.offer.true_jets[:, topology.light_pairs[0][0]]
        metrics["down_right"] = mean(
            (whole.columns["jet_index_down"] == true)[judged], weight[judged]
        )
    return metrics | {"protocols": {ALL: _protocol(truth, method, whole)}}


def _protocol(truth: Truth, method: Method, outcome: Outcome) -> Metrics:
    """Tables 4 and 5 of arXiv:1907.11181. An event without an answer counts as wrong."""
    weight, matched, name = outcome.weight, outcome.offer.matched, truth.topology.tops[0]
    metrics: Metrics = {
        "efficiency": {
            k: mean(right[matched], weight[matched]) for k, right in outcome.right.items()
        }
    }
    if (top := outcome.vectors.get(name)) is not None:
        found = np.isfinite(top[0])
        metrics[name] = {
            key: _top(top[:, chosen], outcome.true[name][:, chosen], weight[chosen], truth)
            for key, chosen in (("all", found), ("matched", found & matched))
        }
    if "scores" in method.spec.outputs:
        rows, output, counts = permutation_scores(truth, outcome.offer, method)
        if method.spec.scores_are_sigmoids:
            output = np.exp(output)  # the sigmoid itself, as in the paper
        true_pt = outcome.true[name][0, rows]
        metrics["output_top_pt_correlation"] = correlation(output, true_pt, weight[rows])
        metrics["output_by_top_pt"] = _in_bins(mean, output, weight[rows], true_pt, _TOP_PT)
        metrics["probability"] = {
            key: {
                "edges": PROBABILITY_EDGES.tolist(),
                "values": (count / (count.sum() or 1)).tolist(),
            }
            for key, count in zip(("right", "wrong"), counts, strict=True)
        }
    return metrics


def _top(top: np.ndarray, true: np.ndarray, weight: np.ndarray, truth: Truth) -> Metrics:
    distance = np.sqrt(delta_r2(*top[1:3], *true[1:3]))
    mass = histogram(top[3], weight, np.arange(50, truth.top_mass + 230, 5.0))
    return {
        "mass": mass,
        "mass_fit": fit_peak(mass, truth.top_mass),
        "within_delta_r_1": mean(distance < 1, weight),
        "delta_r": histogram(distance, weight, np.linspace(0, 5, 26)),
        "relative_pt": histogram(
            top[0] / np.maximum(true[0], 1e-3) - 1, weight, np.linspace(-1, 2, 31)
        ),
        "pt": histogram(top[0], weight, _PARTICLE_EDGES["pt"]),
    }


def _quantity(vectors: Arrays, name: str) -> np.ndarray:
    """Such as top_had_pt or ttbar_mass."""
    particle, _, field = name.rpartition("_")
    pt, eta, _, mass = vectors[particle]
    return rapidity(pt, eta, mass) if field == "rapidity" else {"pt": pt, "mass": mass}[field]


def _kinematics(vectors: Arrays, outcome: Outcome, bosons: Sequence[str]) -> Metrics:
    tops, found = outcome.topology.tops, np.isfinite(vectors["ttbar"][0])
    weight, metrics = (
        outcome.weight[found],
        dict[str, Metrics](resolution={}, response={}, migration={}),
    )
    for name in (*(f"{top}_{field}" for field in ("pt", "rapidity") for top in tops), "ttbar_mass"):
        ours, true = (_quantity(each, name)[found] for each in (vectors, outcome.true))
        error = ours / true - 1 if name == "ttbar_mass" else ours - true
        metrics["resolution"][name] = spread(error, weight) | {"mean": mean(error, weight)["value"]}
        if not name.endswith("rapidity"):
            edges = _PAIR_MASS if name == "ttbar_mass" else _TOP_PT
            metrics["response"][name] = _in_bins(
                spread, ours / np.maximum(true, 1e-3), weight, true, edges
            )
            metrics["migration"][name] = migration(true, ours, weight, edges)
    medians = {
        "reconstructed": spread(ours, weight)["median"],
        "true": spread(true, weight)["median"],
    }
    particles = {name: vector for name, vector in vectors.items() if name != "ttbar"}
    shapes = _distributions(particles, outcome.weight)
    true_shapes = _distributions({k: outcome.true[k] for k in particles}, outcome.weight, found)
    return metrics | {
        "median_ttbar_mass": medians,
        "masses": _masses(vectors, outcome.weight, [*bosons, "ttbar"]),
        "distributions": shapes,
        "histogram_chi2": {
            name: {
                field: histogram_chi2(binned, true_shapes[name][field])
                for field, binned in fields.items()
            }
            for name, fields in shapes.items()
        },
    }


def _uncertainties(outcome: Outcome, spec: Spec) -> Metrics:
    found, metrics = outcome.answered, {}
    partons = {name: outcome.vectors[f"parton_{name}"] for name in (*spec.topology.tops, "ttbar")}
    weight = outcome.weight[found]
    for name in spec.uncertainties:
        error = (_quantity(partons, name) - _quantity(outcome.true, name))[found]
        stated = outcome.columns[f"uncertainty_{name}"][found]
        covered, thirds = np.abs(error) < stated, np.array_split(np.argsort(stated), 3)
        metrics[name] = {
            "coverage": mean(covered, weight),
            "width": spread(error, weight)["width"],
            "thirds": [
                mean(covered[t], weight[t]) | {"width": spread(error[t], weight[t])["width"]}
                for t in thirds
            ],
            "pulls": histogram(error / stated, weight, np.linspace(-4, 4, 33)),
        }
    return metrics


def _confidence(outcome: Outcome, column: str, right: np.ndarray) -> Metrics:
    confidence, right, weight = (
        each[outcome.answered] for each in (outcome.columns[column], right, outcome.weight)
    )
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
