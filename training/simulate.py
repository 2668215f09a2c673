"""`ttonnx simulate`: training events from Pythia 8 and Delphes."""

import logging
import os
import re
import shutil
import subprocess
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import count, islice
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

from ttonnx.blocks import Status, split
from ttonnx.files import FileError, refuse_to_replace, writing
from ttonnx.kinematics import TOP_MASS
from ttonnx.objects import JET_FIELDS, values_of
from ttonnx.permutations import MIN_JETS
from ttonnx.progress import progress_bar
from ttonnx.selection import Selection
from ttonnx.selector import Selector
from ttonnx.sources import InputFile, open_events
from ttonnx.training import lhe as les_houches
from ttonnx.truth import Decay, find_decays, truth_columns

log = logging.getLogger("ttonnx")
Settings = dict[str, object]

_RUNS_PER_SEED = 100_000  # Pythia takes seeds up to 900,000,000
_MAX_RUN_EVENTS, _STORED_JETS, _MINIMUM_BIAS_EVENTS = 1000, 12, 2000
_MAX_EMPTY_EVENTS = 2000
_LEPTONS, _QUARKS = "11 13", "1 2 3 4 5"


class _Delphes:
    """Runs the programs in folders of their own, and stops them all when closed."""

    def __init__(self, scratch: Path) -> None:
        program = shutil.which("DelphesPythia8")
        if program is None:
            raise ValueError(
                "DelphesPythia8 is not on the PATH. Install Delphes and Pythia 8 with "
                "`conda install -c conda-forge delphes`, and activate that environment"
            )
        self.scratch, self._programs = scratch.absolute(), Path(program).resolve().parent
        self.cards = self._programs.parent / "cards"
        # Activating the conda environment sets this; putting its bin on the PATH does not.
        data = self._programs.parent / "share" / "Pythia8" / "xmldoc"
        self._environment = {"PYTHIA8DATA": str(data), **os.environ}
        self.links: dict[str, Path] = {}
        self._running: list[subprocess.Popen[bytes]] = []
        self._lock, self._closed = threading.Lock(), False

    def call(self, folder: Path, program: str, *arguments: object) -> None:
        with (folder / "log").open("wb") as output, self._lock:
            if self._closed:
                raise InterruptedError
            command = [str(self._programs / program), *map(str, arguments)]
            process = subprocess.Popen(
                command, cwd=folder, env=self._environment, stdout=output, stderr=output
            )
            self._running.append(process)
        code, text = process.wait(), (folder / "log").read_text(errors="replace")
        # Delphes exits with 0 when Pythia gives up.
        if code or "aborted prematurely" in text:
            errors = [line.strip() for line in text.splitlines() if re.search("ERROR|Abort", line)]
            raise FileError(
                f"{arguments[0]}: {program} failed: {' '.join(errors[:3] or [text[-300:]])}"
            )

    def generate(
        self, name: str, card: Path, settings: Settings, lhe_text: str | None = None
    ) -> Path:
        folder = self.scratch / name
        folder.mkdir()
        for link, target in self.links.items():
            (folder / link).parent.mkdir(parents=True, exist_ok=True)
            (folder / link).symlink_to(target)
        if lhe_text is not None:
            (folder / "events.lhe").write_text(lhe_text)
        common = {
            "Beams:eCM": 13000.0,
            "Random:setSeed": "on",
            "Main:timesAllowErrors": 50,
            "Print:quiet": "on",
        }
        (folder / "pythia.cmnd").write_text(
            "".join(f"{k} = {v}\n" for k, v in (common | settings).items())
        )
        self.call(folder, "DelphesPythia8", card, "pythia.cmnd", "delphes.root")
        return folder / "delphes.root"

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._running:
                process.kill()


def _find_card(delphes: _Delphes, card: str) -> Path:
    for path in (Path(card), delphes.cards / f"delphes_card_{card}.tcl", delphes.cards / card):
        if path.is_file():
            return path.absolute()
    raise FileError(f"{card}: no such detector card, here or in {delphes.cards}")


def _provide_pile_up(delphes: _Delphes, card: Path, seed: int) -> None:
    """A pile-up card names a file of minimum-bias events; make one if there is none."""
    named = re.search(r"^\s*set\s+PileUpFile\s+(\S+)", card.read_text(errors="replace"), re.M)
    if named is None or (wanted := Path(named[1].strip('"{}'))).is_absolute():
        return
    if ".." in wanted.parts:
        raise FileError(f"{card}: give PileUpFile as an absolute path, or as a plain file name")
    found = next((path for path in (wanted, card.parent / wanted) if path.is_file()), None)
    if found is None:
        log.info("Making %s minimum-bias events for %s", f"{_MINIMUM_BIAS_EVENTS:,}", wanted)
        settings: Settings = {"SoftQCD:all": "on", "Main:numberOfEvents": _MINIMUM_BIAS_EVENTS}
        settings["Random:seed"] = (seed + 1) * _RUNS_PER_SEED
        events = delphes.generate("pile-up", delphes.cards / "converter_card.tcl", settings)
        found = events.with_name("minimum-bias.pileup")
        delphes.call(events.parent, "root2pileup", found, events)
    delphes.links[str(wanted)] = found.absolute()


def _slim(path: Path, card: Path) -> tuple[ak.Array, int]:
    """The selected objects and the ten particles of the decay, and how many events there were."""
    with open_events(InputFile(str(path))) as reader:
        try:
            selector = Selector(Selection(jet_lepton_dr=0), reader.branches)
            names = [
                *selector.columns,
                *truth_columns(reader.branches),
                "Particle_Status",
                selector.weight,
            ]
        except ValueError as error:
            raise FileError(f"{card}: its output lacks what training needs ({error})") from error
        columns = reader.read(names, 0, reader.chunks(_MAX_RUN_EVENTS, names)[-1][1])
    shutil.rmtree(path.parent)
    objects, (decay, chains) = selector(columns), find_decays(columns)
    kept = (split(objects, MIN_JETS, MIN_JETS)[0] == Status.reconstructed) & (
        decay == Decay.lepton_jets
    )
    jets = dict(zip(JET_FIELDS, objects.jets, strict=False)) | {"btag": objects.jets[4] > 0}
    used = ak.unflatten(objects.jet_used, objects.jet_counts)
    events = {
        "genWeight": ak.firsts(columns[selector.weight]).to_numpy(allow_missing=False),
        "Jet": ak.unflatten(ak.zip(jets), objects.jet_counts)[used][:, :_STORED_JETS],
        "MET_pt": objects.met[0],
        "MET_phi": objects.met[1],
    }
    for flavour, mass in (("Electron", 0.000511), ("Muon", 0.10566)):
        fields = {f.lower(): columns[f"{flavour}_{f}"] for f in ("PT", "Eta", "Phi", "Charge")}
        leptons = ak.zip(fields | {"mass": ak.full_like(fields["pt"], mass)})
        events[flavour] = leptons[
            (leptons.pt == objects.lepton[0]) & (leptons.eta == objects.lepton[1])
        ]
    position = chains[kept].reshape(-1, 10)
    renamed = {
        "pdgId": "PID",
        "status": "Status",
        "pt": "PT",
        "eta": "Eta",
        "phi": "Phi",
        "mass": "Mass",
    }
    particles = {
        new: values_of(columns[f"Particle_{old}"], old)[position] for new, old in renamed.items()
    }
    particles["genPartIdxMother"] = np.tile(
        np.array([-1, 0, 0, 1, 1, -1, 5, 5, 6, 6], np.int16), (len(position), 1)
    )
    # Prompt, of the hard process, and each its own first and last copy.
    particles["statusFlags"] = np.full(position.shape, 0b11_0001_1000_0001, np.uint16)
    selected = ak.zip(events, depth_limit=1)[kept]
    return ak.with_field(selected, ak.from_regular(ak.zip(particles)), "GenPart"), len(kept)


def _runs(
    size: int, seed: int, settings: Settings, lhe: Path | None
) -> Iterator[tuple[Settings, str | None]]:
    """Pythia decays both W bosons of one charge alike, so runs alternate the lepton's charge."""
    texts: Iterator[str | None] = les_houches.pieces(lhe, size) if lhe else (None for _ in count())
    for run, text in enumerate(islice(texts, _RUNS_PER_SEED - 1)):
        positive, negative = (_QUARKS, _LEPTONS) if run % 2 else (_LEPTONS, _QUARKS)
        decays = {"24:onMode": "off", "24:onPosIfAny": positive, "24:onNegIfAny": negative}
        yield (
            settings
            | decays
            | {"Main:numberOfEvents": size, "Random:seed": seed * _RUNS_PER_SEED + run + 1},
            text,
        )


def simulate(
    events: int,
    output: Path,
    *,
    seed: int = 1,
    top_mass: float | None = None,
    card: str | None = None,
    lhe: Path | None = None,
    fast: bool = False,
    workers: int = 1,
) -> int:
    """Write `events` selected events, the same for any `workers`; fewer if `lhe` runs out."""
    if output.suffix != ".root":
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
    runs = enumerate(_runs(min(2 * events + 20, _MAX_RUN_EVENTS), seed, settings, lhe))
    written = generated = 0
    with (
        writing(output) as draft,
        ThreadPoolExecutor(workers) as pool,
        closing(_Delphes(draft.parent)) as delphes,
    ):
        detector = _find_card(delphes, card or "CMS")
        refuse_to_replace(output, [detector, lhe or ""])
        _provide_pile_up(delphes, detector, seed)
        pending: deque[Future[tuple[ak.Array, int]]] = deque()

        def one_run(run: int, settings: Settings, text: str | None) -> tuple[ak.Array, int]:
            return _slim(delphes.generate(f"run{run}", detector, settings, text), detector)

        with (
            draft.open("w+b") as stream,
            uproot.recreate(stream) as file,
            progress_bar() as progress,
        ):
            bar = progress.add_task("Simulating", total=events)
            while written < events:
                for run, job in islice(runs, workers + 1 - len(pending)):
                    pending.append(pool.submit(one_run, run, *job))
                parts = [pending.popleft().result() for _ in range(min(2, len(pending)))]
                generated += sum(size for _, size in parts)
                if not parts or (not written and generated > _MAX_EMPTY_EVENTS * 2):
                    break
                both = ak.concatenate([part for part, _ in parts])
                both = both[np.random.default_rng(seed).permutation(len(both))[: events - written]]
                _append(file, both, seed, written)
                written += len(both)
                progress.update(bar, completed=written)
        if not written:
            raise FileError(
                f"{lhe or detector}: none of {generated:,} events is selected lepton+jets ttbar"
            )
    if written < events:
        log.warning("%s ran out of events", lhe)
    return written


def _append(file: uproot.WritableDirectory, events: ak.Array, seed: int, written: int) -> None:
    size = len(events)
    branches = {
        "run": np.ones(size, np.uint32),
        "luminosityBlock": np.full(size, seed, np.uint32),
        # Unique across seeds, since event numbers decide splits and folds.
        "event": np.arange(size, dtype=np.uint64) + np.uint64(seed * 10**9 + written + 1),
    } | {name: ak.to_packed(events[name]) for name in events.fields}
    if size and not written:
        file.mktree("Events", {name: ak.type(values).content for name, values in branches.items()})
    if size:
        file["Events"].extend(branches)
