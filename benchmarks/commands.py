"""Time and memory of each command: python benchmarks/commands.py [run|train|train_large]"""

import contextlib
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import uproot
from common import R04, SIMULATED, Yardstick, header, row, sample, write

TRAIN_FAST = sorted(SIMULATED.glob("train_fast_*.root"))


def measure(label, *arguments, runs=1):
    """Prints the fastest run, and returns its wall and processor seconds."""
    wall, processor, peak = min(_once(arguments) for _ in range(runs))
    row(label, f"{wall:.2f}", f"{processor:.2f}", f"{peak / 1e6:,.0f}" if wall > 1 else "")
    return wall, processor


def _once(arguments):
    """Wall seconds, processor seconds, and the largest resident memory of any one process."""
    before, start, peak = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), 0
    command = [sys.executable, "-m", "ttonnx", *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                if job.wait(0.1) != 0:
                    sys.exit(f"failed: {' '.join(command)}")
                break
            with contextlib.suppress(psutil.Error):
                peak = max(
                    peak, *(p.memory_info().rss for p in (job, *job.children(recursive=True)))
                )
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    processor = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return wall, processor, peak


def run(folder):
    out, thrice = folder / "tops.parquet", partial(measure, runs=3)
    thrice("`--help`", "--help")
    for size, kind in (
        (100, "usual"),
        (10_000, "usual"),
        (10_000, "12 jets"),
        (1_000_000, "unskimmed"),
    ):
        label = f"`run`, {size:,} events" + (f", {kind}" if kind != "usual" else "")
        thrice(label, "run", write(folder / "events.root", sample(size, kind)), "-o", out)
    _, processor = thrice(
        "`run`, train_fast (928,001 events) to Parquet", "run", *TRAIN_FAST, "-o", out
    )
    thrice("`run`, train_fast to ROOT", "run", *TRAIN_FAST, "-o", out.with_suffix(".root"))
    counts = np.concatenate(
        [uproot.open(path)["Events"]["nJet"].array(library="np") for path in TRAIN_FAST]
    )
    bare = Yardstick().seconds(counts, effort=1)
    for size in (100, 10_000, 1_000_000):
        measure(
            f"`evaluate`, {size:,} events",
            "evaluate",
            *TRAIN_FAST,
            R04 / "train_ljets.root",  # to make up a million
            "--max-events",
            size,
            "-o",
            folder / "report",
            runs=1 if size > 10_000 else 3,
        )
    for model in ("4jet", "triplet"):
        measure(
            f"`export --model {model}`", "export", "--model", model, "-o", folder / "model.onnx"
        )
    print(f"\nYardstick on train_fast: {bare:.0f} s; run takes 1/{bare / processor:.0f} of it\n")


def train(folder):
    small = ["--max-events", 20_000, "--epochs", 15, "-o", folder / "small"]
    measure("`train`, 20,000 events, 15 epochs", "train", TRAIN_FAST[0], *small)
    measure("`export` of that", "export", "--model", folder / "small", "-o", folder / "small.onnx")
    evaluate = [
        "evaluate",
        SIMULATED / "test.root",
        "--model",
        folder / "small.onnx",
        "-o",
        folder / "report",
    ]
    subprocess.run(
        [sys.executable, "-m", "ttonnx", *evaluate], check=True, stderr=subprocess.DEVNULL
    )


def train_large(folder):
    for copy in range(11):
        for path in TRAIN_FAST:
            shutil.copy(path, folder / f"{copy}_{path.name}")
    (folder / "recipe.toml").write_text("batch_size = 1024\nepochs = 1\n")
    options = [
        "--recipe",
        folder / "recipe.toml",
        "--max-events",
        10_000_000,
        "-o",
        folder / "large",
    ]
    measure("`train`, 10 million events, 1 epoch", "train", folder / "[0-9]*.root", *options)


if __name__ == "__main__":
    header("Command", "Wall [s]", "Processor [s]", "Peak memory of a process [MB]")
    for part in (run, train, train_large):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
