"""`ttonnx run` with a single output: one row for each event of all inputs."""

import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np

from ttonnx.core.errors import FileError
from ttonnx.core.progress import progress_bar
from ttonnx.io.files import refuse_inputs
from ttonnx.io.inputs import InputFile
from ttonnx.io.outputs import IDENTIFIERS, Rows, format_of, write, writing_output
from ttonnx.io.readers import open_events
from ttonnx.jobs.cluster import Place, executor
from ttonnx.jobs.work import Piece, Plan, Summary, Work


@dataclass(frozen=True)
class _Failure:
    file: InputFile
    message: str
    n_events: int | None = None  # if the file got as far as telling


Part = Plan | _Failure  # one for each file
Chunk = list[Piece]
Chunks = Iterator[Chunk | _Failure]


def run(
    files: Sequence[InputFile], output: Path, work: Work, place: Place, skip_bad_files: bool = False
) -> Summary:
    kind, summary = format_of(output), Summary()
    refuse_inputs(output, [file.path for file in files])

    def tolerate(failure: _Failure) -> None:
        if not skip_bad_files:
            raise FileError(failure.message)
        if kind == "root" and failure.n_events is None:
            raise FileError(
                f"{failure.message}; without its length, a friend tree could not line up with the "
                "inputs: leave it out, or write to a folder or to Parquet"
            )
        summary.failures.append(failure.message)

    with ExitStack() as stack:
        draft = stack.enter_context(writing_output(output))
        pool = stack.enter_context(executor(place, work))
        parts: list[Part] = []
        for part in pool.in_order(_plan, map(place.reachable, files)):
            parts.append(part)
            tolerate(part) if isinstance(part, _Failure) else part.selector.log()
        tasks = [
            (replace(p, chunks=[]), *chunk)
            for p in parts
            if isinstance(p, Plan)
            for chunk in p.chunks
        ]
        progress = stack.enter_context(progress_bar())
        chunks = tracked = iter(
            progress.track(pool.in_order(_process, tasks), len(tasks), description="Reconstructing")
        )
        if skip_bad_files:
            spool = stack.enter_context(tempfile.TemporaryFile(dir=draft.parent))
            parts, chunks = _whole_files(parts, chunks, spool, tolerate)
        if not (plans := [part for part in parts if isinstance(part, Plan)]):
            raise FileError(f"no input file could be read: {'; '.join(summary.failures[:5])}")
        if kind != "root":  # only a friend tree must keep the place of a skipped file's events
            parts = list(plans)
        datasets = list(dict.fromkeys(part.file.dataset for part in parts))
        metadata = {"datasets": datasets, "files": list(map(_described, parts))}
        rows = _rows(parts, chunks, datasets, work, summary)
        write(draft, kind, rows, work.settings | metadata | {"skipped": summary.failures})
        next(tracked, None)  # the bar counts a chunk only when the next is asked for
    return summary


def _rows(
    parts: list[Part], chunks: Chunks, datasets: list[str], work: Work, summary: Summary
) -> Iterator[Rows]:
    found = [part.identifiers for part in parts if isinstance(part, Plan)]
    everywhere = {k: all(k in f for f in found) for k in IDENTIFIERS if any(k in f for f in found)}
    for part in parts:
        dataset = datasets.index(part.file.dataset) if len(datasets) > 1 else None
        for rows in (
            _blank(part, work) if isinstance(part, _Failure) else _counted(part, chunks, summary)
        ):
            yield replace(rows, identifiers=_alike(rows, everywhere), dataset=dataset)


def _plan(work: Work, file: InputFile) -> Part:
    n_events = None
    try:
        with open_events(file) as reader:
            n_events = reader.n_events
            return work.plan(file, reader)
    except FileError as error:
        return _Failure(file, str(error), n_events)


def _process(work: Work, task: tuple[Plan, int, int]) -> Chunk | _Failure:
    plan, start, stop = task
    try:
        with open_events(plan.file) as reader:
            if reader.n_events != plan.description["events"]:
                raise ValueError("it changed while it was being read")
            return list(work.process(plan, reader, start, stop))
    except FileError as error:
        return _Failure(plan.file, str(error), plan.description["events"])


def _whole_files(
    parts: list[Part], chunks: Chunks, spool: IO[bytes], tolerate: Callable[[_Failure], None]
) -> tuple[list[Part], Chunks]:
    """Hold chunks on disk, so that a file that fails half-way leaves no answer in the output."""
    outcomes = []
    for part in parts:
        start = spool.tell()
        for _ in range(len(part.chunks) if isinstance(part, Plan) else 0):
            if not isinstance(chunk := next(chunks), _Failure):
                pickle.dump(chunk, spool)
            elif isinstance(part, Plan):
                tolerate(part := chunk)
        if isinstance(part, _Failure):
            spool.seek(start)
        outcomes.append(part)
    spool.seek(0)
    return outcomes, (
        pickle.load(spool) for part in outcomes if isinstance(part, Plan) for _ in part.chunks
    )


def _counted(plan: Plan, chunks: Chunks, summary: Summary) -> Iterator[Rows]:
    for _ in plan.chunks:
        if isinstance(chunk := next(chunks), _Failure):
            raise FileError(chunk.message)
        while chunk:  # so that each piece is freed once it is written
            rows, tally = chunk.pop(0)
            summary.add(plan.file.dataset, tally)
            yield rows


def _blank(failure: _Failure, work: Work) -> Iterator[Rows]:
    size = failure.n_events or 0
    return (
        work.blank_rows(min(work.chunk_size, size - start))
        for start in range(0, size, work.chunk_size)
    )


def _alike(rows: Rows, everywhere: dict[str, bool]) -> dict[str, np.ndarray]:
    """The same identifiers for every file: those that not all have may be missing."""
    identifiers = {}
    for name, always in everywhere.items():
        values = rows.identifiers.get(name, np.zeros(len(rows), IDENTIFIERS[name]))
        missing = np.full(len(rows), name not in rows.identifiers)
        identifiers[name] = values if always else np.ma.MaskedArray(values, missing)
    return identifiers


def _described(part: Part) -> dict[str, object]:
    if isinstance(part, Plan):
        return part.description
    return {
        "path": part.file.name,
        "dataset": part.file.dataset,
        "events": part.n_events,
        "error": part.message,
    }
