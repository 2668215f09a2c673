"""Dense blocks of events with the same number of jets, which every method takes."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from ttonnx.core.objects import JET_FIELDS, LEPTON_FIELDS, MET_FIELDS, Arrays, Objects
from ttonnx.core.topology import Topology
from ttonnx.core.validity import is_tagged, unsound_events

MAX_INPUT_JETS = 1000
_LEADING_TAGS = 2


class Status(IntEnum):
    """What became of an event: the first cause that applies."""

    masked = 0
    other_leptons = 1
    too_few_jets = 2
    non_finite = 3
    no_solution = 4
    reconstructed = 5

    def label(self, topology: Topology) -> str:
        return topology.lepton_cause if self == Status.other_leptons else self.name


@dataclass(frozen=True)
class JetRange:
    """Which of an event's jets a method takes, and in what order.

    Jets go by falling pT. In events with more than `tags_first_above`, up to two tagged jets come
    first, as in arXiv:1907.11181.
    """

    fewest: int
    most: int
    tags_first_above: int = 0


@dataclass(frozen=True)
class Block:
    events: np.ndarray  # positions in the Objects
    jets: np.ndarray  # [events, jets, (JET_FIELDS, then features)]
    jet_origin: np.ndarray  # [events, jets]: positions among all jets of the Objects
    leptons: np.ndarray  # [events, the channel's leptons, LEPTON_FIELDS]
    met: np.ndarray  # [events, MET_FIELDS, or none]
    event_number: np.ndarray | None = None
    tag_levels: bool = False
    jet_pt_cut: float | None = None

    def __len__(self) -> int:
        return len(self.events)

    def __getitem__(self, rows: slice | np.ndarray) -> "Block":
        arrays = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    @property
    def n_jets(self) -> int:
        return self.jets.shape[1]

    def inputs(self, topology: Topology) -> Arrays:
        """As a network names them."""
        leptons = {name: self.leptons[:, i] for i, name in enumerate(topology.leptons)}
        return {"jets": self.jets} | leptons | ({"met": self.met} if leptons else {})

    def jet_fields(self, *names: str) -> np.ndarray:
        """[names, jets, events]."""
        return np.ascontiguousarray(self.jets.T[[JET_FIELDS.index(name) for name in names]])


def split(
    objects: Objects, jets: JetRange, fields: tuple[str, ...] = JET_FIELDS, folds: int = 1
) -> tuple[np.ndarray, list[Block]]:
    """Each event's Status, and the usable events in blocks.

    With `folds`, a block holds one fold, so that only one network runs.
    """
    used = objects.jet_used
    if not objects.has_leptons.all():
        used = used & objects.has_leptons.take(objects.jet_event)
    position = np.flatnonzero(used)
    event, counts = objects.jet_event, objects.jet_counts
    if len(position) < len(used):
        event = event[position]
        counts = np.bincount(event, minlength=len(objects))
    if counts.max(initial=0) > MAX_INPUT_JETS:
        raise ValueError(f"an event has {counts.max():,} jets; the limit is {MAX_INPUT_JETS:,}")
    status = np.full(len(objects), Status.reconstructed, np.int8)
    status[unsound_events(objects, used, fields)] = Status.non_finite
    status[counts < jets.fewest] = Status.too_few_jets
    status[~objects.has_leptons] = Status.other_leptons

    starts = np.cumsum(counts) - counts
    position = _by_falling_pt(objects.jets, position, event)
    if counts.max(initial=0) > jets.tags_first_above:
        tagged = is_tagged(objects.jets["tag"][position], objects.tag_levels)
        tagged &= (counts > jets.tags_first_above)[event]
        position = _tags_first(position, event, starts, tagged)

    group = np.minimum(counts, jets.most) * (status == Status.reconstructed)
    if folds > 1:
        assert objects.event_number is not None
        group = (group * folds + objects.event_number % folds) * (group > 0)
    sizes = np.bincount(group, minlength=1).tolist()
    events = np.argsort(group.astype(np.int16), kind="stable")[sizes[0] :]
    table = _interleaved([objects.jets[name] for name in fields], len(used))
    leptons = np.array([objects.leptons[name] for name in LEPTON_FIELDS]).T[events]
    met = _interleaved([objects.met[name] for name in MET_FIELDS if objects.met], len(objects))
    leptons, met, starts = np.ascontiguousarray(leptons), met.take(events, 0), starts[events, None]
    blocks, stop = [], 0
    for key, size in enumerate(sizes):
        if key and size:
            rows = slice(stop, stop := stop + size)
            origin = position.take(starts[rows] + np.arange(key // folds))
            numbers = None if objects.event_number is None else objects.event_number[events[rows]]
            dense = events[rows], table.take(origin, 0), origin, leptons[rows], met[rows]
            blocks.append(Block(*dense, numbers, objects.tag_levels, objects.jet_pt_cut))
    return status, blocks


def _interleaved(columns: list[np.ndarray], length: int) -> np.ndarray:
    table = np.empty((length, len(columns)), np.float32)
    for index, column in enumerate(columns):
        table[:, index] = column
    return table


def _by_falling_pt(jets: Arrays, position: np.ndarray, event: np.ndarray) -> np.ndarray:
    """Stored momenta are rounded and do tie; the tie-breakers keep the order symmetric."""
    # Positive floats sort as their bits do, so one integer holds both event and pT.
    key = (event << 32) - (jets["pt"][position].view(np.int32) & 0x7FFFFFFF)
    if (key[1:] < key[:-1]).any():
        order = np.argsort(key, kind="stable")
        key, position = key[order], position[order]
    if len(tie := np.flatnonzero(key[1:] == key[:-1])):
        slots = np.union1d(tie, tie + 1)
        tied = position[slots]
        position[slots] = tied[
            np.lexsort((np.abs(jets["eta"][tied]), -jets["mass"][tied], key[slots]))
        ]
    return position


def _tags_first(
    position: np.ndarray, event: np.ndarray, starts: np.ndarray, tagged: np.ndarray
) -> np.ndarray:
    slots = np.flatnonzero(tagged)
    owner = event[slots]
    leading = np.ones(len(slots), bool)
    leading[_LEADING_TAGS:] = owner[_LEADING_TAGS:] != owner[:-_LEADING_TAGS]
    slots, owner = slots[leading], owner[leading]
    target = starts[owner]
    target[1:] += owner[1:] == owner[:-1]
    # The other jets keep their order, and fill the places that are left.
    ordered, stays, free = np.empty_like(position), *np.ones((2, len(position)), bool)
    stays[slots] = free[target] = False
    ordered[target], ordered[free] = position[slots], position[stays]
    return ordered
