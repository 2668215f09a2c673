"""Selected lepton+jets events with their truth, held in memory for training or evaluation."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

import numpy as np

from ttonnx.blocks import Block, Status, split
from ttonnx.files import FileError
from ttonnx.objects import Columns, event_numbers, floats, values_of
from ttonnx.permutations import MAX_JETS, MIN_JETS
from ttonnx.selection import Selection
from ttonnx.selector import Selector
from ttonnx.sources import CHUNK_SIZE, InputFile, open_events
from ttonnx.truth import PARTONS, Decay, find_partons, nearby_quarks, truth_columns

STORED_PARTONS = ("b_had", "b_lep", "w_had", "w_lep", "top_had", "top_lep")


@dataclass(frozen=True)
class Sample:
    """Events as one structured array for each jet multiplicity, jets in the paper's order."""

    groups: dict[int, np.ndarray]
    counts: dict[str, int]  # events read, left out by cause, and kept
    selections: list[str]

    def __len__(self) -> int:
        return sum(map(len, self.groups.values()))


def as_block(events: np.ndarray, n_jets: int | None = None) -> Block:
    """A Sample's events as a method's input, with the first `n_jets` jets."""
    jets = np.ascontiguousarray(events["jets"][:, :n_jets], np.float32)
    origin = np.broadcast_to(np.arange(jets.shape[1]), jets.shape[:2])
    return Block(
        np.arange(len(jets)), jets, origin, events["lepton"], events["met"], events["number"]
    )


def load_sample(
    files: Sequence[InputFile],
    selection: Selection,
    features: Sequence[str] = (),
    *,
    needs_event_number: bool = False,
    max_events: int | None = None,
    partons: Sequence[str] = STORED_PARTONS,
    precision: type = np.float32,
) -> Sample:
    """`partons` and `precision`, the type of jets and partons, decide the memory that it takes."""
    counts: Counter[str] = Counter(read=0, kept=0)
    selections: dict[str, None] = {}
    types = {}
    spools: dict[int, IO[bytes]] = {}
    with ExitStack() as stack:
        for file in files:
            with open_events(file) as reader:
                names = truth_columns(reader.branches)
                selector = Selector(selection, reader.branches, features, needs_event_number)
                selector.log()
                selections[str(selector)] = None
                optional = [
                    n for n in (selector.weight, selector.event_number) if n in reader.branches
                ]
                names = list(dict.fromkeys(selector.columns + names + optional))
                # Delphes keeps thousands of particles an event.
                for start, stop in reader.chunks(2000 if selector.delphes else CHUNK_SIZE, names):
                    if max_events is not None:
                        stop = min(stop, start + max_events - counts["read"])
                    if stop <= start:
                        break
                    columns = reader.read(names, start, stop)
                    for events in _label(columns, selector, start, counts, partons, precision):
                        n_jets = events["jets"].shape[1]
                        # Spooled, since joining chunks in memory would need twice the room.
                        if n_jets not in spools:
                            spools[n_jets] = stack.enter_context(tempfile.TemporaryFile())
                        types[n_jets] = events.dtype
                        events.tofile(spools[n_jets])
        for spool in spools.values():
            spool.seek(0)
        groups = {n: np.fromfile(spools[n], types[n]) for n in sorted(spools)}
    if not groups:
        causes = ", ".join(f"{cause}: {count:,}" for cause, count in counts.items())
        raise FileError(
            f"{', '.join(file.path for file in files[:3])}: no selected event has "
            f"lepton+jets ttbar generator truth ({causes}); use a ttbar sample"
        )
    return Sample(groups, dict(counts), list(selections))


def _label(
    columns: Columns,
    selector: Selector,
    first_entry: int,
    counts: Counter[str],
    stored: Sequence[str],
    precision: type,
) -> list[np.ndarray]:
    objects = selector(columns)
    status, blocks = split(objects, MIN_JETS, MAX_JETS)
    decay, partons = find_partons(columns)
    weight = np.ones(len(objects), np.float32)
    if selector.weight in columns:
        weight = floats(values_of(columns[selector.weight], selector.weight))
    numbers = np.arange(first_entry, first_entry + len(objects))
    if selector.event_number in columns:
        numbers = event_numbers(columns[selector.event_number])
    unusable = (decay == Decay.lepton_jets) & ~np.isfinite(partons.sum(axis=(1, 2)) + weight)
    status[unusable & (status == Status.reconstructed)] = Status.non_finite
    selected = status == Status.reconstructed
    counts["read"] += len(objects)
    counts.update({c.name: int(n) for c in Status if (n := np.sum(status[~selected] == c))})
    for mode in Decay:
        if n := int(np.sum(decay[selected] == mode)):
            counts["kept" if mode == Decay.lepton_jets else mode.name] += n
    labelled = []
    for block in blocks:
        keep = (selected & (decay == Decay.lepton_jets))[block.events]
        rows = block.events[keep]
        fields = {
            "number": numbers[rows],
            "jets": block.jets[keep].astype(precision),
            "lepton": block.lepton[keep],
            "met": block.met[keep],
            "weight": weight[rows],
            "partons": partons[rows][:, [PARTONS.index(p) for p in stored]].astype(precision),
            "nearby": nearby_quarks(block.jets[keep], partons[rows]),
        }
        layout = np.dtype([(name, a.dtype, a.shape[1:]) for name, a in fields.items()], align=True)
        events = np.empty(len(rows), layout)
        for name, values in fields.items():
            events[name] = values
        if len(events):
            labelled.append(events)
    return labelled
