"""Today's code beside an earlier release, in turns: python benchmarks/release.py ITS_PYTHON"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

from common import SIMULATED, arguments, fastest, header, row, sample, write

CALLS = {
    "`reconstruct`, 100,000 events": ("triplet", 100_000, "usual"),
    "10,000 events with 12 jets": ("triplet", 10_000, "12 jets"),
    "100 events": ("triplet", 100, "usual"),
    "`likelihood-floating`, 1,000 events": ("likelihood-floating", 1000, "usual"),
}
TURNS = 4


def time_calls():
    import ttonnx

    for model, size, kind in CALLS.values():
        call = partial(ttonnx.reconstruct, **arguments(sample(size, kind)), model=model)
        print(fastest(call, 1.5))


def one_turn(python, folder):
    run = partial(subprocess.run, cwd=folder, check=True, capture_output=True, text=True)
    seconds = dict(zip(CALLS, map(float, run([python, __file__]).stdout.split()), strict=True))
    fast, few = sorted(SIMULATED.glob("train_fast_*.root")), ["run", "few.root", "-o", "a.parquet"]
    first_use = "The same on first use"
    for name, command in {
        "`run`, 100 events": few,
        first_use: few,
        "`run`, train_fast": ["run", *fast, "-o", "tops.parquet"],
        "`evaluate`, 10,000 events": ["evaluate", fast[0], "--max-events", "10000", "-o", "report"],
    }.items():
        # With empty caches, every library's bytecode and every kernel is compiled anew.
        caches = ("PYTHONPYCACHEPREFIX", "NUMBA_CACHE_DIR", "MPLCONFIGDIR") * (name == first_use)
        start = time.perf_counter()
        run([python, "-m", "ttonnx", *command], env=os.environ | dict.fromkeys(caches, folder))
        seconds[name] = time.perf_counter() - start
    return seconds


def compare(earlier):
    turns = {earlier: [], sys.executable: []}
    for python in [*turns] * TURNS:
        with tempfile.TemporaryDirectory() as folder:
            write(f"{folder}/few.root", sample(100))
            turns[python].append(one_turn(python, folder))
    header("Work", "Earlier [ms]", "Today [ms]", "Ratio")
    for name in turns[earlier][0]:
        old, new = (1000 * min(turn[name] for turn in each) for each in turns.values())
        row(name, f"{old:,.1f}", f"{new:,.1f}", f"{old / new:.2f}")


if __name__ == "__main__":
    compare(sys.argv[1]) if sys.argv[1:] else time_calls()
