"""The speed of each Python interface: python benchmarks/library.py [headline|models|interfaces]"""

import contextlib
import io
import sys
import tempfile
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import awkward as ak
import dask
from coffea import processor
from coffea.dataset_tools import apply_to_fileset
from coffea.nanoevents import NanoAODSchema, NanoEventsFactory
from common import SOURCES, Yardstick, arguments, fastest, header, row, sample, write

import ttonnx
from ttonnx.methods.registry import METHODS

# The largest sample that each slow model is timed on
LIMITS = dict.fromkeys(("4jet", "5jet", "6jet", "dnn", "blstm", "likelihood"), 10_000)
LIMITS |= {"likelihood-floating": 2000, "sonnenschein": 2000}
LIMITS |= dict.fromkeys(("hadronic", "chi2-hadronic", "triplet-floating"), 100_000)
CASES = [
    (100, "usual"),
    (2000, "usual"),
    (10_000, "usual"),
    (100_000, "usual"),
    (1_000_000, "usual"),
]
CASES += [(10_000, "12 jets"), (100_000, "unskimmed")]
HEADLINE = [("triplet", 100_000, 1), ("triplet", 100_000, 2), ("triplet", 2000, 1)]
HEADLINE += [("dnn", 2000, 1), ("likelihood", 2000, 1)]


def headline(yardstick, rounds=5):
    """The two take turns, so that a drifting clock or a noisy neighbour touches both alike."""
    header("Model", "Events", "Threads", "Events/s", "Yardstick, events/s", "Ratio")
    for model, size, threads in HEADLINE:
        given, bare, ours = arguments(sample(size)), [], []
        call = partial(ttonnx.reconstruct, **given, model=model, threads=threads)
        for _ in range(rounds):
            bare.append(yardstick.seconds(ak.num(given["jets"])))
            ours.append(fastest(call, 0.2, 1))
        rates = (f"{size / min(times):,.0f}" for times in (ours, bare))
        row(f"`{model}`", f"{size:,}", threads, *rates, f"{min(bare) / min(ours):.3g}")


def models():
    samples = {
        channel: [arguments(sample(*case, source), channel) for case in CASES]
        for channel, source in SOURCES.items()
    }
    print("\nreconstruct: events/s\n")
    header(
        "Model", *(f"{size:,}" + (f", {kind}" if kind != "usual" else "") for size, kind in CASES)
    )
    for model, entry in METHODS.items():
        cells = []
        for (size, kind), given in zip(CASES, samples[entry.channel], strict=True):
            odd = kind != "usual" and entry.channel != "ljets"
            if odd or size * {"usual": 1, "12 jets": 3, "unskimmed": 0.1}[kind] > LIMITS.get(
                model, 1e9
            ):
                cells.append("")
                continue
            repeats = 1 if model in LIMITS and size > 2000 else 3
            seconds = fastest(lambda: ttonnx.reconstruct(**given, model=model), 0.5, repeats)  # noqa: B023
            cells.append(f"{size / seconds:,.0f}")
        row(f"`{model}`", *cells)
    print()
    for given in samples["ljets"][3:5]:
        tracemalloc.start()
        result = ttonnx.reconstruct(**given)
        held, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(f"Working arrays for {len(result):,} events: {(peak - held) / 1e6:.0f} MB")


def interfaces(folder):
    print("\nMilliseconds for each call, with triplet\n")
    header(
        "Events",
        "reconstruct",
        "attach, loaded",
        "Processor, eager",
        "Runner, with reading",
        "apply_to_fileset, with reading",
    )
    for size, kind in [CASES[i] for i in (0, 2, 4, 5, 6)]:
        columns = sample(size, kind)
        given, path = arguments(columns), str(write(folder / f"{size}{kind}.root", columns))
        events = NanoEventsFactory.from_root({path: "Events"}, mode="eager").events()
        runner = processor.Runner(
            processor.IterativeExecutor(status=False), schema=NanoAODSchema, chunksize=100_000
        )
        steps = [[start, min(start + 100_000, size)] for start in range(0, size, 100_000)]
        fileset = {"ttbar": {"files": {path: {"object_path": "Events", "steps": steps}}}}
        instance = ttonnx.TTbarProcessor()
        calls = (
            lambda: ttonnx.reconstruct(**given),  # noqa: B023
            lambda: ttonnx.attach(events),  # noqa: B023
            lambda: instance.process(events),  # noqa: B023
            lambda: runner({"ttbar": [path]}, processor_instance=instance, treename="Events"),  # noqa: B023
            lambda: dask.compute(apply_to_fileset(instance, fileset), scheduler="sync"),  # noqa: B023
        )
        label = f"{size:,}" + (f", {kind}" if kind != "usual" else "")
        with contextlib.redirect_stdout(io.StringIO()):  # the Runner's progress bars
            seconds = [fastest(call, 0.5, 1 if size > 1e5 else 2) for call in calls]
        row(label, *(f"{1000 * each:,.0f}" for each in seconds))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = sys.argv[1:] or ["headline", "models", "interfaces"]
    if "headline" in parts:
        headline(Yardstick())
    if "models" in parts:
        models()
    if "interfaces" in parts:
        with tempfile.TemporaryDirectory() as scratch:
            interfaces(Path(scratch))
