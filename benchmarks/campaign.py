"""How campaigns scale: python benchmarks/campaign.py [workers|submitter|variations]"""

import shutil
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import awkward as ak
import psutil
from commands import measure
from common import arguments, fastest, header, row, sample, write

import ttonnx
from ttonnx.io.inputs import find_files
from ttonnx.jobs.campaign import run_campaign
from ttonnx.jobs.cluster import Place
from ttonnx.jobs.variations import Variations
from ttonnx.jobs.work import Work
from ttonnx.methods.pairings import PseudoTop

NAP = 0.15  # seconds for each file


class Sleeper(PseudoTop):
    """Like a model on a core of its own, it takes time but none of this machine's."""

    def solve(self, block, scores):
        time.sleep(NAP)
        return super().solve(block, scores)


def copies(folder, events, count):
    first = write(folder / "0.root", events)
    return [first, *(shutil.copy(first, folder / f"{i}.root") for i in range(1, count))]


def workers(folder):
    header("Ten million events in 20 files", "Wall [s]", "Processor [s]", "Peak memory [MB]")
    files = copies(folder, sample(500_000), 20)
    wall = [
        measure(f"`--workers {n}`", "run", *files, "--workers", n, "-o", f"{folder}/out{n}/")[0]
        for n in (1, 2)
    ]
    print(f"Two workers over one: {wall[0] / wall[1]:.2f}")


def submitter(folder):
    header("Files", "Wall [s]", "Sleep alone [s]", "Submitter's processor [s]", "Its memory [MB]")
    files, me = copies(folder, sample(100), 2000), psutil.Process()
    for count in (200, 2000):
        peak, done = [0], threading.Event()

        def watch(peak=peak, done=done):
            while not done.wait(0.5):
                peak[0] = max(peak[0], me.memory_info().rss)

        threading.Thread(target=watch, daemon=True).start()
        start, used = time.perf_counter(), time.process_time()
        work = Work(Sleeper("sleeper"), ttonnx.Selection())
        summary = run_campaign(
            find_files(list(map(str, files[:count]))),
            folder / f"out{count}",
            "parquet",
            work,
            Place(8),
        )
        done.set()
        assert not summary.failures
        seconds = time.perf_counter() - start, count * NAP / 8, time.process_time() - used
        row(f"{count:,}", *(f"{each:.1f}" for each in seconds), f"{peak[0] / 1e6:.0f}")


def variations(folder):
    events, suffixes = sample(300_000), ("a", "b", "c", "d")
    for suffix in suffixes:
        events["Jet"] = ak.with_field(events["Jet"], events["Jet"].pt * 1.01, f"pt_{suffix}")
    files = find_files([str(write(folder / "events.root", events))])

    def run(chosen):
        work = Work(ttonnx.load_model("triplet"), ttonnx.Selection(), Variations(chosen))
        run_campaign(files, Path(tempfile.mkdtemp(dir=folder)), "parquet", work, Place())

    none, four = (fastest(partial(run, chosen), 0, 3) for chosen in ((), suffixes))
    alone = fastest(partial(ttonnx.reconstruct, **arguments(events)))
    header("300,000 events", "Campaign [s]", "Each variation [s]", "`reconstruct` [s]")
    row("", *(f"{each:.2f}" for each in (none, (four - none) / 4, alone)))


if __name__ == "__main__":
    for part in (workers, submitter, variations):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
