"""How the reconstructed top mass follows the true one: python benchmarks/top_mass.py FILE...

Each file is one sample from `ttonnx simulate --top-mass`.
"""

import sys

import numpy as np

import ttonnx
from ttonnx.evaluation.outcomes import Events, outcomes
from ttonnx.sample import load_sample
from ttonnx.sources import find_files


def median_with_error(values):
    resampled = np.random.default_rng(0).choice(values, (300, len(values)))
    return np.median(values), np.median(resampled, axis=1).std()


def main(paths):
    true, rows = [], {}
    for file in find_files(paths):
        events = Events(load_sample([file], ttonnx.Selection()), [])
        true.append(round(float(np.median(events.partons["top_had"][3]))))
        found = outcomes(events, ttonnx.load_model("triplet"))["all_jets"].columns
        mass = found["sums.top_had"][3]
        for name, values in {
            "The true jets, in matched events": events.matched_top(None)[3],
            "`triplet`, all events": mass,
            "`triplet`, `confidence` > 0.2": mass[found["confidence"] > 0.2],
            "`triplet`, `confidence` > 0.5": mass[found["confidence"] > 0.5],
        }.items():
            rows.setdefault(name, []).append(median_with_error(values))
    print("| Median hadronic top mass [GeV] |", " | ".join(f"mt = {m}" for m in true), "| Slope |")
    print("|---" * (len(true) + 2) + "|")
    for name, points in rows.items():
        medians, errors = np.transpose(points)
        (slope, _), covariance = np.polyfit(true, medians, 1, w=1 / errors, cov="unscaled")
        cells = [f"{median:.1f} ± {error:.1f}" for median, error in points]
        print(f"| {name} |", " | ".join(cells), f"| {slope:.2f} ± {covariance[0, 0] ** 0.5:.2f} |")


if __name__ == "__main__":
    main(sys.argv[1:])
