"""An exported model with NumPy and onnxruntime alone, as a C++ or awkward 1 framework would use it.

python examples/onnxruntime_only.py models/triplet.onnx
"""

import os
import sys

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # before onnxruntime starts

import numpy as np
import onnxruntime


def paper_order(jets):
    """For rows of (pt, eta, phi, mass, tag): up to two tagged jets, then the rest by pT."""
    by_pt = np.lexsort((np.abs(jets[:, 1]), -jets[:, 3], -jets[:, 0]))
    leading = by_pt[jets[by_pt, 4] > 0][:2]
    return np.concatenate([leading, by_pt[~np.isin(by_pt, leading)]])


def assign(model, jets, lepton, met):
    """[events, (b_had, b_lep, q1, q2)] for a list of jet tables, -1 with too few jets."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # it remarks on every optional input
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    fewest, most = int(metadata["min_jets"]), int(metadata["max_jets"])
    orders = [paper_order(event)[:most] for event in jets]
    chosen = np.full((len(jets), 4), -1)
    for n_jets in range(fewest, most + 1):
        alike = [event for event, order in enumerate(orders) if len(order) == n_jets]
        for start in range(0, len(alike), 256):
            batch = alike[start : start + 256]
            inputs = {
                "jets": np.float32([jets[event][orders[event]] for event in batch]),
                "lepton": np.float32(lepton[batch]),
                "met": np.float32(met[batch]),
            }
            (positions,) = session.run(["jet_index"], inputs)
            chosen[batch] = np.take_along_axis(np.array([orders[e] for e in batch]), positions, 1)
    return chosen


if __name__ == "__main__":
    event = [
        [96.0, 0.41, -0.35, 11.2, 0],
        [88.5, -0.62, 2.71, 12.9, 1],
        [64.1, 0.95, 0.92, 9.4, 1],
        [43.7, -0.38, -1.31, 6.8, 0],
        [27.2, 2.05, 1.88, 4.1, 0],
    ]
    print(
        assign(sys.argv[1], [np.array(event)], np.array([[52, -0.2, -2.3]]), np.array([[61, -2.9]]))
    )
