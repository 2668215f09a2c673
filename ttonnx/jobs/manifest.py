"""A campaign's manifest.json: its settings, and what is done, failed and still to do."""

import contextlib
import fcntl
import json
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ttonnx.core.errors import FileError, naming, refuse_newer
from ttonnx.io.files import SCRATCH_PREFIX, write_text
from ttonnx.io.inputs import InputFile

FORMAT_VERSION = 1
NAME = "manifest.json"
_KEY = "ttonnx_campaign"
_PAUSE = 2.0  # seconds between rewrites, at least

Entry = dict[str, Any]


class Manifest:
    def __init__(self, path: Path, settings: dict[str, Any], files: dict[str, Entry]) -> None:
        self._path, self._settings, self._files, self._due = path, settings, files, 0.0

    def record(self, output: str, result: Entry) -> None:
        self._files[output] |= {"status": "failed" if "error" in result else "done"} | result
        if time.monotonic() > self._due:
            self.save()

    def save(self) -> None:
        start = time.monotonic()
        lines = ",\n".join(json.dumps(self._files[name]) for name in sorted(self._files))
        head = f'"{_KEY}": {FORMAT_VERSION},\n"settings": {json.dumps(self._settings)}'
        write_text(self._path, f'{{{head},\n"files": [\n{lines}\n]}}\n')
        # However many files there are, this takes no more than a fiftieth of the time.
        self._due = start + max(_PAUSE, 50 * (time.monotonic() - start))


def _earlier_files(path: Path, settings: dict[str, Any]) -> dict[str, Entry]:
    if not path.exists():
        return {}
    with naming(path):
        stored = json.loads(path.read_bytes())
        if not isinstance(stored, dict) or _KEY not in stored:
            raise ValueError("not a manifest that ttonnx wrote, so it is left as it is")
        refuse_newer(stored[_KEY], FORMAT_VERSION)
        differing = [key for key in settings if settings[key] != stored["settings"].get(key)]
        files = {entry["output"]: entry for entry in stored["files"]}
    # A campaign in which nothing worked, as after a wrong option, holds nothing to mix with.
    if differing and any((path.parent / output).exists() for output in files):
        raise FileError(
            f"{path.parent}: it holds a campaign with another {' and '.join(differing)}; "
            "choose a new folder, or repeat that campaign's command to resume it"
        )
    return {} if differing else files


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".ttonnx.lock").open("a")
    except OSError as error:
        raise FileError(f"{folder}: cannot be written ({error.strerror})") from error
    with lock:
        with contextlib.suppress(OSError):  # some shared file systems have no locks
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise FileError(f"{folder}: another `ttonnx run` is writing there") from None
        yield


@contextmanager
def open_manifest(
    folder: Path, settings: dict[str, Any], inputs: Mapping[str, InputFile]
) -> Iterator[Manifest]:
    """`inputs` are by the names of their outputs. Entries for other, earlier inputs stay."""
    with _alone_in(folder):
        files = _earlier_files(folder / NAME, settings)
        for output, file in inputs.items():
            files[output] = {
                "input": file.location,
                "dataset": file.dataset,
                "output": output,
                "status": "pending",
            }
        _refuse_two_datasets(folder, files, inputs)
        for place in {folder, *((folder / output).parent for output in files)}:
            for leftover in place.glob(f"{SCRATCH_PREFIX}*/"):
                shutil.rmtree(leftover, ignore_errors=True)
        manifest = Manifest(folder / NAME, settings, files)
        manifest.save()
        try:
            yield manifest
        finally:
            manifest.save()


def _refuse_two_datasets(
    folder: Path, files: dict[str, Entry], inputs: Mapping[str, InputFile]
) -> None:
    """An input whose dataset was renamed would have two outputs."""
    ours = {output.partition("/")[2] for output in inputs}
    for output, entry in files.items():
        if output not in inputs and output.partition("/")[2] in ours and (folder / output).exists():
            raise FileError(
                f"{entry['input']}: it already has the output {folder / output}, in the dataset "
                f"{entry['dataset']!r}; keep that name, or remove that output"
            )
