"""Events and the yardstick for the benchmarks. docs/speed.md says where the events come from."""

import os
import time
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import awkward as ak
import numpy as np
import onnxruntime
import uproot
from onnx import TensorProto, helper, numpy_helper

DATA = Path(os.environ.get("TTONNX_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
SIMULATED, R04 = DATA / "simulated", DATA / "r04"
SOURCES = {
    "ljets": SIMULATED / "test.root",
    "hadronic": R04 / "test_hadronic.root",
    "dilepton": R04 / "test_dilepton.root",
}
_PAPER_LAYERS = {
    4: (512, 256, 128, 64, 32),
    5: (512, 256, 128, 64, 32, 16),
    6: (512, 256, 128, 64, 32),
}
_PERMUTATIONS = {4: 12, 5: 60, 6: 180}


def fastest(function, seconds=2.0, at_least=2):
    """The shortest wall time of repeated calls."""
    times = []
    while len(times) < at_least or sum(times) < seconds:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def sample(n_events, kind="usual", source=SOURCES["ljets"]):
    """A file's events, repeated; or for None, once and with their truth.

    "12 jets" pools events, and "unskimmed" fails nine in ten.
    """
    with uproot.open(source) as file:
        flat = file["Events"].arrays(filter_name="/^(?!n[A-Z])/")
    events = {
        name: flat[name]
        for name in ("run", "luminosityBlock", "event", "genWeight", "MET_pt", "MET_phi")
    }
    for prefix in ("Jet", "Muon", "Electron", *["GenPart"] * (n_events is None)):
        events[prefix] = ak.zip(
            {n.partition("_")[2]: flat[n] for n in flat.fields if n.startswith(prefix)}
        )
    rows = np.arange(len(flat))
    if kind == "12 jets":
        events["Jet"] = ak.concatenate(
            [events["Jet"][np.roll(rows, i)][:, :4] for i in range(3)], axis=1
        )
    if kind == "unskimmed":
        for name, fails in (
            ("Muon", rows % 10 > 3),
            ("Electron", rows % 10 > 3),
            ("Jet", rows % 10 > 0),
        ):
            events[name] = events[name][
                (ak.local_index(events[name]) < (2 if name == "Jet" else 0)) | ~fails
            ]
    return {
        name: ak.to_packed(values[np.arange(n_events or len(rows)) % len(rows)])
        for name, values in events.items()
    }


def arguments(events, channel="ljets"):
    """For `reconstruct`."""
    if channel == "hadronic":
        return {"jets": events["Jet"], "btag": events["Jet"].btag}
    lepton = ak.concatenate([events["Muon"], events["Electron"]], axis=1)
    lepton = ak.firsts(lepton) if channel == "ljets" else lepton
    met = ak.zip({"pt": events["MET_pt"], "phi": events["MET_phi"]})
    return {"jets": events["Jet"], "lepton": lepton, "met": met, "btag": events["Jet"].btag}


def write(path, events, copies=1):
    with uproot.recreate(path) as file:
        file.mktree("Events", {name: values.type.content for name, values in events.items()})
        for start in list(range(0, len(events["Jet"]), 25_000)) * copies:
            file["Events"].extend(
                {name: values[start : start + 25_000] for name, values in events.items()}
            )
    return path


def _bare_network(n_jets):
    rng, widths = np.random.default_rng(0), (7 + 6 * n_jets, *_PAPER_LAYERS[n_jets], 1)
    nodes, weights = [], []
    for i, shape in enumerate(zip(widths, widths[1:], strict=False)):  # noqa: RUF007
        for name, size in ((f"w{i}", shape), (f"b{i}", shape[1])):
            weights.append(numpy_helper.from_array(np.float32(rng.normal(0, 0.05, size)), name))
        nodes.append(helper.make_node("Gemm", [f"x{i}", f"w{i}", f"b{i}"], [f"y{i}"]))
        nodes.append(
            helper.make_node("Relu" if shape[1] > 1 else "Sigmoid", [f"y{i}"], [f"x{i + 1}"])
        )
    ends = [
        [helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [None, widths[i]])]
        for i in (0, len(widths) - 1)
    ]
    graph = helper.make_graph(nodes, "bare", *ends, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options), widths[0]


class Yardstick:
    """The paper's dense layers alone in onnxruntime, on one thread, at their best block size."""

    def __init__(self):
        self._networks = {n_jets: _bare_network(n_jets) for n_jets in _PAPER_LAYERS}
        self._block = min((180, 360, 720, 1440), key=lambda size: self._per_row(size, 0.3)[5])

    def _per_row(self, size, seconds):
        times = {}
        for n_jets, (session, width) in self._networks.items():
            rows = np.float32(np.random.default_rng(0).normal(size=(36_000 // size, size, width)))

            def run(session=session, rows=rows):
                return [session.run(None, {"x0": block}) for block in rows]

            times[n_jets] = fastest(run, seconds, 1) / 36_000
        return times

    def seconds(self, jet_counts, effort=0.0):
        """Measured now, on 36,000 permutations for each network, and scaled to these events."""
        events = np.bincount(np.minimum(np.asarray(jet_counts), 6), minlength=7)
        per_row = self._per_row(self._block, effort)
        return sum(events[n] * _PERMUTATIONS[n] * per_row[n] for n in _PERMUTATIONS)
