"""`ttonnx simulate`: training events from Pythia 8 and Delphes."""

import logging
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import count, islice
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

from ttonnx import __version__
from ttonnx.core.errors import FileError
from ttonnx.core.kinematics import TOP_MASS
from ttonnx.core.progress import progress_bar
from ttonnx.core.topology import LJETS, Topology, topology_named
from ttonnx.io.files import writing
from ttonnx.io.inputs import InputFile
from ttonnx.io.readers import open_root
from ttonnx.training.simulation import lhe as les_houches
from ttonnx.training.simulation.delphes import (
    RUNS_PER_SEED,
    Delphes,
    Settings,
    find_card,
    provide_pile_up,
)
from ttonnx.training.simulation.slimming import append, slim

log = logging.getLogger("ttonnx")
_MAX_RUN_EVENTS, _MAX_EMPTY_EVENTS = 1000, 4000
_DECAYS = {True: "11 13", False: "1 2 3 4 5"}  # by whether a W decays to a lepton
_SIGNATURE = "ttonnx_simulation"


def _is_simulated(path: Path) -> bool:
    with open_root(InputFile(str(path))) as file:
        return _SIGNATURE in file


def _runs(
    topology: Topology, size: int, seed: int, settings: Settings, lhe: Path | None
) -> Iterator[tuple[Settings, str | None]]:
    """Pythia decays both W bosons of one charge alike, so runs alternate the lepton's charge."""
    texts: Iterator[str | None] = les_houches.pieces(lhe, size) if lhe else (None for _ in count())
    for run, text in enumerate(islice(texts, RUNS_PER_SEED - 1)):
        positive, negative = (_DECAYS[each] for each in topology.leptonic[:: 1 if run % 2 else -1])
        decays = {"24:onPosIfAny": positive, "24:onNegIfAny": negative}
        if positive == negative:  # the second setting would undo the first
            decays = {"24:onIfAny": positive}
        yield (
            settings
            | {"24:onMode": "off"}
            | decays
            | {"Main:numberOfEvents": size, "Random:seed": seed * RUNS_PER_SEED + run + 1},
            text,
        )


def simulate(
    events: int,
    output: Path,
    *,
    channel: str = LJETS.name,
    seed: int = 1,
    top_mass: float | None = None,
    card: str | None = None,
    lhe: Path | None = None,
    fast: bool = False,
    workers: int = 1,
) -> int:
    """Write `events` selected events, the same for any `workers`; fewer if `lhe` runs out."""
    topology = topology_named(channel)
    if output.suffix.lower() != ".root":
        raise FileError(f"{output}: the output must end in .root")
    if lhe and top_mass:
        raise FileError(f"{lhe}: its events have their own top mass, so --top-mass cannot apply")
    settings: Settings = {"PartonLevel:MPI": "off" if fast else "on"}
    if lhe:
        settings |= {
            "Beams:frameType": 4,
            "Beams:LHEF": "events.lhe",
        } | les_houches.matching_settings(lhe)
    else:
        settings |= {"Top:gg2ttbar": "on", "Top:qqbar2ttbar": "on", "6:m0": top_mass or TOP_MASS}
    # About one event in three is selected, so a small job takes one run of each charge.
    runs = enumerate(_runs(topology, min(2 * events + 20, _MAX_RUN_EVENTS), seed, settings, lhe))
    written = generated = 0
    with (
        writing(output, _is_simulated, "a simulation") as draft,
        ThreadPoolExecutor(workers) as pool,
        closing(Delphes(draft.parent)) as delphes,
    ):
        detector = find_card(delphes, card or "CMS")
        provide_pile_up(delphes, detector, seed)
        pending: deque[Future[tuple[ak.Array, int]]] = deque()

        def one_run(run: int, settings: Settings, text: str | None) -> tuple[ak.Array, int]:
            return slim(delphes.generate(f"run{run}", detector, settings, text), detector, topology)

        with (
            draft.open("w+b") as stream,
            uproot.recreate(stream) as file,
            progress_bar() as progress,
        ):
            file[_SIGNATURE] = __version__
            bar = progress.add_task("Simulating", total=events)
            while written < events:
                for run, job in islice(runs, workers + 1 - len(pending)):
                    pending.append(pool.submit(one_run, run, *job))
                parts = [pending.popleft().result() for _ in range(min(2, len(pending)))]
                generated += sum(size for _, size in parts)
                if not parts or (not written and generated > _MAX_EMPTY_EVENTS):
                    break
                both = ak.concatenate([part for part, _ in parts])
                both = both[np.random.default_rng(seed).permutation(len(both))[: events - written]]
                append(file, both, seed, written)
                written += len(both)
                progress.update(bar, completed=written)
        if not written:
            raise FileError(
                f"{lhe or detector}: no selected {topology.title} event among {generated:,}"
            )
    if written < events:
        log.warning("%s ran out of events", lhe)
    return written
