"""`ttonnx run`: files in, one row for each event out."""

import logging
import pickle
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import awkward as ak
import numpy as np

from ttonnx import __version__
from ttonnx.blocks import Status
from ttonnx.cluster import mapper
from ttonnx.engine import solve
from ttonnx.files import FileError, refuse_to_replace, writing, writing_into
from ttonnx.methods.base import Method
from ttonnx.objects import event_numbers, floats, values_of
from ttonnx.progress import progress_bar
from ttonnx.selection import Selection
from ttonnx.selector import Selector
from ttonnx.sources import CHUNK_SIZE, InputFile, open_events
from ttonnx.writers import writer_for

log = logging.getLogger("ttonnx")
_IDENTIFIERS = {"run": np.uint32, "luminosityBlock": np.uint32, "event": np.uint64}


@dataclass(frozen=True)
class _Plan:
    file: InputFile
    selector: Selector
    identifiers: dict[str, str]  # output name: column
    has_weight: bool
    chunks: list[tuple[int, int]]


@dataclass(frozen=True)
class _Chunk:
    rows: ak.Array
    cutflow: dict[str, int]
    histograms: dict[str, Any]


@dataclass
class Summary:
    cutflows: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    histograms: dict[str, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))
    skipped: list[str] = field(default_factory=list)

    def add(self, dataset: str, chunk: _Chunk) -> None:
        self.cutflows[dataset].update(chunk.cutflow)
        totals = self.histograms[dataset]
        totals |= {
            name: totals[name] + h if name in totals else h for name, h in chunk.histograms.items()
        }


def run(
    files: Sequence[InputFile],
    output: Path,
    method: Method,
    selection: Selection | None = None,
    *,
    workers: int = 1,
    scheduler: str | None = None,
    threads: int = 1,
    chunk_size: int = CHUNK_SIZE,
    plots: Path | None = None,
    skip_bad_files: bool = False,
) -> Summary:
    write, summary = writer_for(output), Summary()
    refuse_to_replace(output, [file.path for file in files])
    if scheduler is not None:  # its workers have another working directory
        files = [
            f if "://" in f.path else replace(f, path=str(Path(f.path).absolute())) for f in files
        ]

    def usable(result: Any) -> bool:
        if isinstance(result, FileError) and not skip_bad_files:
            raise result
        if isinstance(result, FileError):
            summary.skipped.append(str(result))
        return not isinstance(result, FileError)

    with ExitStack() as stack:
        plot_folder = stack.enter_context(writing_into(plots)) if plots else None
        draft = stack.enter_context(writing(output))
        map_in_order = stack.enter_context(mapper(workers, scheduler))
        planner = partial(_or_error, partial(_plan, method, selection, chunk_size))
        plans: list[_Plan] = list(filter(usable, map_in_order(planner, files)))
        for plan in plans:
            plan.selector.log()
        identifiers = {
            name: all(name in plan.identifiers for plan in plans)
            for name in _IDENTIFIERS
            if any(name in plan.identifiers for plan in plans)
        }
        has_charge = all(plan.selector.has_charge for plan in plans)
        process = partial(_process, method, threads, identifiers, has_charge, plots is not None)
        tasks = [(replace(plan, chunks=[]), *chunk) for plan in plans for chunk in plan.chunks]
        progress = stack.enter_context(progress_bar())
        bar = progress.add_task(
            "Reconstructing", total=sum(stop - start for _, start, stop in tasks)
        )

        def results() -> Iterator[Any]:
            for (_, start, stop), result in zip(
                tasks, map_in_order(partial(_or_error, process), tasks), strict=True
            ):
                progress.advance(bar, stop - start)
                yield result

        chunks = results()
        if skip_bad_files:
            spool = stack.enter_context(tempfile.TemporaryFile(dir=draft.parent))
            plans, chunks = _whole_files(plans, chunks, usable, spool)
        if not plans:
            raise FileError(f"no input file could be read: {'; '.join(summary.skipped[:5])}")

        def rows() -> Iterator[ak.Array]:
            datasets = [plan.file.dataset for plan in plans for _ in plan.chunks]
            for dataset, chunk in zip(datasets, chunks, strict=True):
                if usable(chunk):
                    summary.add(dataset, chunk)
                    yield chunk.rows

        write(draft, rows(), _metadata(plans, method, summary.skipped))
        if plot_folder is not None:
            from ttonnx.histograms import draw

            draw(summary.histograms, plot_folder)
    return summary


def _metadata(plans: list[_Plan], method: Method, skipped: list[str]) -> dict[str, Any]:
    files = [
        {
            "path": plan.file.path,
            "dataset": plan.file.dataset,
            "events": plan.chunks[-1][1],
            "selection": plan.selector.choices,
        }
        for plan in plans
    ]
    return {"version": __version__, "model": method.settings, "files": files, "skipped": skipped}


def _whole_files(
    plans: list[_Plan], chunks: Iterator[Any], usable: Callable[[Any], bool], spool: IO[bytes]
) -> tuple[list[_Plan], Iterator[_Chunk]]:
    """Hold chunks on disk, so that a file that fails half-way leaves no row in the output."""
    kept = []
    for plan in plans:
        start, errors = spool.tell(), []
        for _ in plan.chunks:
            if isinstance(chunk := next(chunks), FileError):
                errors.append(chunk)
            else:
                pickle.dump(chunk, spool)
        if all(map(usable, errors[:1])):
            kept.append(plan)
        else:
            spool.seek(start)
    spool.seek(0)
    return kept, (pickle.load(spool) for plan in kept for _ in plan.chunks)


def _or_error(function: Callable[[Any], Any], task: Any) -> Any:
    try:
        return function(task)
    except FileError as error:
        return FileError(str(error))


def _plan(method: Method, selection: Selection | None, chunk_size: int, file: InputFile) -> _Plan:
    with open_events(file) as reader:
        selector = Selector.for_method(selection, reader.branches, method)
        columns = {name: name for name in _IDENTIFIERS} | {"event": selector.event_number}
        identifiers = {
            name: column for name, column in columns.items() if column in reader.branches
        }
        chunks = reader.chunks(chunk_size, selector.columns)
        return _Plan(file, selector, identifiers, selector.weight in reader.branches, chunks)


def _process(
    method: Method,
    threads: int,
    identifiers: dict[str, bool],
    has_charge: bool,
    with_histograms: bool,
    task: tuple[_Plan, int, int],
) -> _Chunk:
    """`identifiers` says for each output identifier whether every file has it."""
    plan, start, stop = task
    selector, weighted = plan.selector, with_histograms and plan.has_weight
    names: Iterable[str] = [
        *selector.columns,
        *plan.identifiers.values(),
        *[selector.weight] * weighted,
    ]
    select = selector if has_charge else lambda columns: replace(selector(columns), charge=None)
    with open_events(plan.file) as reader:
        columns = reader.read(list(dict.fromkeys(names)), start, stop)
        solved = solve(columns, select, method, has_charge=has_charge, threads=threads)
        rows = {}
        for name, everywhere in identifiers.items():
            values = np.zeros(stop - start, _IDENTIFIERS[name])
            if name in plan.identifiers:
                values[:] = stored = event_numbers(columns[plan.identifiers[name]], name)
                if (values.astype(np.int64) != stored).any():
                    raise ValueError(f"{name} does not fit NanoAOD's type {values.dtype}")
            rows[name] = (
                values
                if everywhere
                else ak.mask(values, np.full(len(values), name in plan.identifiers))
            )
    counts = np.bincount(ak.to_numpy(solved["status"]), minlength=len(Status))
    cutflow = {"events": stop - start} | {
        cause.name: int(counts[cause]) for cause in list(Status)[1:]
    }
    histograms = {}
    if with_histograms:
        from ttonnx.histograms import fill, standard_observables
        from ttonnx.vectors import with_vectors

        weight = (
            floats(values_of(columns[selector.weight], "weight"))
            if weighted
            else np.ones(stop - start)
        )
        histograms = fill(
            standard_observables(method), {None: (with_vectors(solved), ak.Array(weight))}
        )
    return _Chunk(ak.zip(rows | {"TTbar": solved["TTbar"]}, depth_limit=1), cutflow, histograms)
