"""Running Pythia 8 and Delphes."""

import logging
import os
import re
import shutil
import subprocess
import threading
from pathlib import Path

from ttonnx.core.errors import FileError

log = logging.getLogger("ttonnx")
Settings = dict[str, object]
RUNS_PER_SEED = 100_000  # Pythia takes seeds up to 900,000,000
_MINIMUM_BIAS_EVENTS = 2000


class Delphes:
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


def find_card(delphes: Delphes, card: str) -> Path:
    for path in (Path(card), delphes.cards / f"delphes_card_{card}.tcl", delphes.cards / card):
        if path.is_file():
            return path.absolute()
    raise FileError(f"{card}: no such detector card, here or in {delphes.cards}")


def provide_pile_up(delphes: Delphes, card: Path, seed: int) -> None:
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
        settings["Random:seed"] = (seed + 1) * RUNS_PER_SEED
        events = delphes.generate("pile-up", delphes.cards / "converter_card.tcl", settings)
        found = events.with_name("minimum-bias.pileup")
        delphes.call(events.parent, "root2pileup", found, events)
    delphes.links[str(wanted)] = found.absolute()
