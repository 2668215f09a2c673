"""`ttonnx run` into a folder: one output for each input, written by the workers, and resumable.

A hidden receipt beside each output says what it was made from. A worker writes it just before
the output appears, so what is finished is known even if the submitter is killed.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ttonnx.core.errors import FileError
from ttonnx.core.progress import progress_bar
from ttonnx.io.files import anything, write_text
from ttonnx.io.inputs import InputFile
from ttonnx.io.outputs import Rows, write, writing_output
from ttonnx.io.readers import open_events
from ttonnx.jobs.cluster import Lost, Place, executor
from ttonnx.jobs.manifest import Entry, open_manifest
from ttonnx.jobs.work import Summary, Tally, Work
from ttonnx.selection.cuts import as_dict
from ttonnx.selection.selector import log_selection

_LONGEST_NAME = 200


@dataclass(frozen=True)
class _Campaign:
    work: Work
    folder: Path
    settings: dict[str, Any]

    @property
    def kind(self) -> str:
        return self.settings["output_format"]

    @property
    def checksum(self) -> str:
        return hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode()).hexdigest()


def _folder_name(text: str, *unique: str) -> str:
    """A name that any file system takes, and that differs wherever `unique` does."""
    name = re.sub(r"[^\w.+-]", "_", text).lstrip("._")[:100]
    if name == text and not unique:
        return name
    return f"{name}-{hashlib.sha256(repr((text, *unique)).encode()).hexdigest()[:10]}".lstrip("-")


def output_name(file: InputFile, kind: str) -> str:
    """Dataset / the input's folder / its name; it does not depend on the other inputs."""
    source = PurePosixPath(file.location)
    known = source.suffix.lower() in (".root", ".parquet", ".pq")
    stem, suffix = (source.stem, source.suffix) if known else (source.name, "")
    unique = str(source.parent), suffix, file.other_tree, stem[_LONGEST_NAME:]
    folder = _folder_name(source.parent.name, *unique)
    return f"{_folder_name(file.dataset)}/{folder}/{stem[:_LONGEST_NAME]}.{kind}"


def run_campaign(
    files: Sequence[InputFile], folder: Path, kind: str, work: Work, place: Place
) -> Summary:
    settings = work.settings | {"selection": as_dict(work.cuts), "output_format": kind}
    campaign, summary = (
        _Campaign(work, folder.absolute(), json.loads(json.dumps(settings))),
        Summary(),
    )
    inside = f"{folder.resolve()}/"
    for file in files:
        if file.location.startswith(inside) and _receipt_of(Path(file.location)).exists():
            raise FileError(f"{file.name}: an output of this campaign, so not an input")
    tasks = [(place.reachable(file), output_name(file, kind)) for file in files]
    with (
        open_manifest(folder, campaign.settings, {name: file for file, name in tasks}) as manifest,
        executor(place, campaign) as pool,
        progress_bar() as progress,
    ):
        results = pool.as_finished(_one_file, tasks)
        for (file, name), result in progress.track(results, len(tasks), description="Files"):
            if isinstance(result, Lost):
                result = {"error": f"{file.name}: {result.cause}"}
            histograms = {key: np.array(bins) for key, bins in result.pop("histograms", {}).items()}
            if "error" in result:
                summary.failures.append(result["error"])
            else:
                log_selection(result.pop("selection"))
                summary.add(
                    file.dataset,
                    Tally(Counter(result["cutflow"]), result["sumw_events"], histograms),
                )
            manifest.record(name, result)
    order = dict.fromkeys(file.dataset for file in files)
    return Summary(
        {name: summary.tallies[name] for name in order if name in summary.tallies},
        sorted(summary.failures),
    )


def _receipt_of(output: Path) -> Path:
    return output.with_name(f".{output.name}.receipt")


class _BadInput(Exception):
    """Unlike a full disk, it does not stop the campaign."""


def _one_file(campaign: _Campaign, task: tuple[InputFile, str]) -> Entry:
    file, name = task
    output = campaign.folder / name
    try:
        receipt = json.loads(_receipt_of(output).read_bytes())
    except (FileNotFoundError, ValueError):
        receipt = {}
    try:
        source = {"settings": campaign.checksum, "input": file.fingerprint()}
    except FileError as error:  # it may be out of reach only for now, so what is finished stays
        return {"error": str(error)}
    is_current = receipt.get("source") == source
    is_whole = output.is_file() and output.stat().st_size == receipt.get("bytes")
    if (
        is_current
        and is_whole
        and (receipt["entry"]["histograms"] or not campaign.work.with_histograms)
    ):
        return receipt["entry"]
    if receipt and not is_current:
        output.unlink(missing_ok=True)
    try:
        with writing_output(output, *[anything] * bool(receipt)) as draft:
            entry = _write(campaign, file, draft)
            write_text(
                _receipt_of(output),
                {"source": source, "bytes": draft.stat().st_size, "entry": entry},
            )
    except _BadInput as error:
        return {"error": str(error)}
    return entry


def _write(campaign: _Campaign, file: InputFile, draft: Path) -> Entry:
    work, total = campaign.work, Tally()

    def plan_then_rows() -> Iterator[Any]:
        try:
            with open_events(file) as reader:
                yield (plan := work.plan(file, reader))
                for start, stop in plan.chunks:
                    for rows, tally in work.process(plan, reader, start, stop):
                        total.add(tally)
                        yield rows
        except FileError as error:
            raise _BadInput(error) from None

    chunks: Iterator[Rows] = plan_then_rows()
    plan: Any = next(chunks)
    description = plan.description | {"path": file.location}
    write(
        draft,
        campaign.kind,
        chunks,
        work.settings | {"datasets": [file.dataset], "files": [description], "skipped": []},
    )
    generated = description["sumw_runs"]
    return {
        "cutflow": dict(total.cutflow),
        "sumw": total.sumw_events if generated is None else generated,
        "sumw_events": total.sumw_events,
        "selection": str(plan.selector),
        "histograms": {name: bins.tolist() for name, bins in total.histograms.items()},
    }
