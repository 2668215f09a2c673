"""What `ttonnx run` does to one file, wherever that runs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import awkward as ak
import numpy as np

from ttonnx import __version__
from ttonnx.columnar.engine import solve
from ttonnx.columnar.lazy import with_vectors
from ttonnx.columnar.record import Record, records
from ttonnx.core.blocks import Status
from ttonnx.core.columns import Columns
from ttonnx.core.objects import Arrays, Objects
from ttonnx.io.inputs import InputFile
from ttonnx.io.outputs import IDENTIFIERS, RECORD, Rows
from ttonnx.io.readers import CHUNK_SIZE, Reader, generated_weight
from ttonnx.jobs.variations import Variations
from ttonnx.methods.base import Method
from ttonnx.selection.cuts import Selection
from ttonnx.selection.selector import Selector

# More records than this make a chunk go in pieces; each costs a row group or basket a column.
_RECORDS_AT_ONCE, _SMALLEST_PIECE = 5, 20_000


@dataclass
class Tally:
    """What adds up over chunks and files."""

    cutflow: Counter[str] = field(default_factory=Counter)
    sumw_events: float = 0.0
    histograms: Arrays = field(default_factory=dict)  # [(sum of weights, of squares), bins]

    def add(self, other: "Tally") -> None:
        self.cutflow.update(other.cutflow)
        self.sumw_events += other.sumw_events
        for name, bins in other.histograms.items():
            self.histograms[name] = np.add(self.histograms.get(name, 0), bins)


Piece = tuple[Rows, Tally]


@dataclass(frozen=True)
class Plan:
    file: InputFile
    selector: Selector
    columns: list[str]
    identifiers: dict[str, str]  # output name: column
    chunks: list[tuple[int, int]]
    description: dict[str, Any]  # for the output's metadata


@dataclass(frozen=True)
class Work:
    method: Method
    cuts: Selection
    variations: Variations = field(default_factory=Variations)
    threads: int = 1
    chunk_size: int = CHUNK_SIZE
    with_histograms: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        """Besides the selection, all that decides the rows."""
        channel = self.method.spec.topology.name
        return {
            "version": __version__,
            "channel": channel,
            "model": self.method.settings,
        } | self.variations.settings

    @property
    def record_names(self) -> list[str]:
        return [RECORD, *(f"{RECORD}_{name}" for name in self.variations.names)]

    def plan(self, file: InputFile, reader: Reader) -> Plan:
        selector = reader.selector(self.cuts, self.method.spec)
        names = {name: name for name in IDENTIFIERS} | {"event": selector.format.event_number}
        identifiers = {name: column for name, column in names.items() if column in reader.branches}
        columns = [
            *selector.columns,
            *identifiers.values(),
            *self.variations.columns(selector, reader.branches),
        ]
        columns += [selector.format.weight] * (selector.format.weight in reader.branches)
        description = {
            "path": file.name,
            "dataset": file.dataset,
            "events": reader.n_events,
            "sumw_runs": generated_weight(reader.directory),
            "selection": selector.choices,
        }
        return Plan(
            file,
            selector,
            columns,
            identifiers,
            reader.chunks(self.chunk_size, columns),
            description,
        )

    def process(self, plan: Plan, reader: Reader, start: int, stop: int) -> Iterator[Piece]:
        """A chunk is read once, but with many variations it is solved and written in pieces."""
        columns = reader.read(plan.columns, start, stop)
        size = max(self.chunk_size * _RECORDS_AT_ONCE // len(self.record_names), _SMALLEST_PIECE)
        edges = np.linspace(0, stop - start, max(round((stop - start) / size), 1) + 1).astype(int)
        return (self._piece(plan, columns.span(*span)) for span in pairwise(edges.tolist()))

    def _piece(self, plan: Plan, columns: Columns) -> Piece:
        selector, size = plan.selector, columns.n_events
        solved = [self._solve(objects) for objects in self.variations.apply(selector, columns)]
        layouts = dict(zip(self.record_names, (record.layout() for record in solved), strict=True))
        counts = np.bincount(solved[0].status, minlength=len(Status)).tolist()
        causes = {cause.label(selector.topology): counts[cause] for cause in list(Status)[1:]}
        name = selector.format.weight
        weight = columns[name].per_event().astype(float) if name in columns else np.ones(size)
        if not np.isfinite(weight).all():
            raise ValueError(f"{name} holds values that are not finite")
        tally = Tally(Counter({"events": size} | causes), float(weight.sum()))
        if self.with_histograms:
            from ttonnx.jobs.histograms import fill, standard_histograms

            events = with_vectors(records(layouts)), ak.Array(weight)
            filled = fill(standard_histograms(self.method.spec), {None: events})
            tally.histograms = {
                name: np.array([h.values(), h.variances()]) for name, h in filled.items()
            }
        return Rows(_identifiers(plan, columns), layouts), tally

    def _solve(self, objects: Objects) -> Record:
        # Every file's rows have the fields by charge, so that all have one type.
        return solve(len(objects), objects.span, self.method, has_charge=True, threads=self.threads)

    def blank_rows(self, count: int) -> Rows:
        blank = Record(self.method.spec, count, True, None).layout()
        return Rows({}, dict.fromkeys(self.record_names, blank))


def _identifiers(plan: Plan, columns: Columns) -> Arrays:
    identifiers = {}
    for name, column in plan.identifiers.items():
        stored = columns[column].identifiers()
        identifiers[name] = stored.astype(IDENTIFIERS[name])
        if (identifiers[name].astype(np.int64) != stored).any():
            raise ValueError(f"{name} does not fit NanoAOD's type {identifiers[name].dtype}")
    return identifiers


@dataclass
class Summary:
    tallies: dict[str, Tally] = field(default_factory=dict)  # by dataset
    failures: list[str] = field(default_factory=list)

    def add(self, dataset: str, tally: Tally) -> None:
        self.tallies.setdefault(dataset, Tally()).add(tally)
