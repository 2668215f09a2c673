"""Dense blocks of events with the same number of jets, which every method takes."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numba
import numpy as np

from ttonnx.objects import Objects

# Values beyond these are sentinels such as -999, and would overflow float32 sums.
MIN_PT, MAX_PT, MAX_ETA, MAX_PHI = 1e-3, 1e5, 10.0, 100.0
MAX_INPUT_JETS = 1000  # sorting them is quadratic


class Status(IntEnum):
    """What became of an event: the first cause that applies."""

    masked = 0
    no_single_lepton = 1
    too_few_jets = 2
    non_finite = 3
    no_solution = 4
    reconstructed = 5


@dataclass(frozen=True)
class Block:
    events: np.ndarray  # positions in the Objects
    jets: np.ndarray  # [events, jets, (pt, eta, phi, mass, tag, *features)]
    jet_origin: np.ndarray  # [events, jets]: each jet's position in its event's input list
    lepton: np.ndarray  # [events, (pt, eta, phi)]
    met: np.ndarray  # [events, (pt, phi)]
    event_number: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.events)

    def __getitem__(self, rows: slice | np.ndarray) -> "Block":
        numbers = None if self.event_number is None else self.event_number[rows]
        arrays = (self.events, self.jets, self.jet_origin, self.lepton, self.met)
        events, jets, origin, lepton, met = (array[rows] for array in arrays)
        return Block(events, jets, origin, lepton, met, numbers)

    @property
    def n_jets(self) -> int:
        return self.jets.shape[1]


def split(
    objects: Objects, min_jets: int, max_jets: int, tags_first: bool = True, folds: int = 1
) -> tuple[np.ndarray, Iterator[Block]]:
    """Each event's Status, and the usable events in blocks.

    Jets are ordered by pT, after up to two tagged jets if `tags_first` (arXiv:1907.11181), and
    cut off at `max_jets`. With `folds`, a block holds one fold, so that only one network runs.
    """
    offsets = np.concatenate([[0], np.cumsum(objects.jet_counts)])
    jets, used = objects.jets, objects.jet_used
    lepton, met = np.ascontiguousarray(objects.lepton), np.ascontiguousarray(objects.met)
    status, n_jets = _survey(offsets, jets, used, lepton, objects.has_lepton, met, min_jets)
    if n_jets.max(initial=0) > MAX_INPUT_JETS:
        raise ValueError(f"an event has {n_jets.max():,} jets; the limit is {MAX_INPUT_JETS:,}")
    group = np.minimum(n_jets, max_jets)
    numbers = objects.event_number
    if folds > 1:
        assert numbers is not None
        group = np.where(group > 0, group * folds + numbers % folds, 0)

    def blocks() -> Iterator[Block]:
        for key in np.flatnonzero(np.bincount(group, minlength=1)[1:]) + 1:
            events = np.flatnonzero(group == key)
            packed = _pack(
                offsets, jets, used, lepton, met, events, int(key) // folds, 2 * tags_first
            )
            yield Block(events, *packed, None if numbers is None else numbers[events])

    return status, blocks()


@numba.njit(cache=True, nogil=True, inline="always")
def _physical(pt: float, eta: float, phi: float) -> bool:
    return (pt > MIN_PT) & (pt < MAX_PT) & (abs(eta) < MAX_ETA) & (abs(phi) < MAX_PHI)


@numba.njit(cache=True, nogil=True)
def _survey(
    offsets: np.ndarray,
    jets: np.ndarray,
    used: np.ndarray,
    lepton: np.ndarray,
    has_lepton: np.ndarray,
    met: np.ndarray,
    min_jets: int,
) -> tuple[np.ndarray, np.ndarray]:
    status = np.empty(len(has_lepton), np.int8)
    n_jets = np.zeros(len(has_lepton), np.int64)
    for event in range(len(has_lepton)):
        if not has_lepton[event]:
            status[event] = Status.no_single_lepton
            continue
        sound = _physical(lepton[0, event], lepton[1, event], lepton[2, event])
        sound &= (0 <= met[0, event] < MAX_PT) & (abs(met[1, event]) < MAX_PHI)
        count = 0
        for jet in range(offsets[event], offsets[event + 1]):
            if used[jet]:
                count += 1
                sound &= _physical(jets[0, jet], jets[1, jet], jets[2, jet])
                sound &= abs(jets[3, jet]) < MAX_PT
                for row in range(4, len(jets)):
                    sound &= np.isfinite(jets[row, jet])
        if count < min_jets:
            status[event] = Status.too_few_jets
        elif not sound:
            status[event] = Status.non_finite
        else:
            status[event] = Status.reconstructed
            n_jets[event] = count
    return status, n_jets


@numba.njit(cache=True, nogil=True, inline="always")
def _harder(jets: np.ndarray, one: int, other: int) -> bool:
    """Stored momenta are rounded and do tie; the tie-breakers keep the order symmetric."""
    if jets[0, one] != jets[0, other]:
        return jets[0, one] > jets[0, other]
    if jets[3, one] != jets[3, other]:
        return jets[3, one] > jets[3, other]
    return abs(jets[1, one]) < abs(jets[1, other])


@numba.njit(cache=True, nogil=True)
def _pack(
    offsets: np.ndarray,
    jets: np.ndarray,
    used: np.ndarray,
    lepton: np.ndarray,
    met: np.ndarray,
    events: np.ndarray,
    n_jets: int,
    leading_tags: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    dense = np.empty((len(events), n_jets, len(jets)), np.float32)
    origin = np.empty((len(events), n_jets), np.int32)
    dense_lepton = np.empty((len(events), 3), np.float32)
    dense_met = np.empty((len(events), 2), np.float32)
    longest = 0
    for event in events:
        longest = max(longest, offsets[event + 1] - offsets[event])
    order = np.empty(longest, np.int64)
    for row, event in enumerate(events):
        count = 0
        for jet in range(offsets[event], offsets[event + 1]):
            if used[jet]:
                slot = count
                while slot > 0 and _harder(jets, jet, order[slot - 1]):
                    order[slot] = order[slot - 1]
                    slot -= 1
                order[slot] = jet
                count += 1
        tags = 0
        for slot in range(count):
            jet = order[slot]
            if tags < leading_tags and jets[4, jet] > 0:
                for earlier in range(slot, tags, -1):
                    order[earlier] = order[earlier - 1]
                order[tags] = jet
                tags += 1
        for slot in range(n_jets):
            origin[row, slot] = order[slot] - offsets[event]
            for field in range(len(jets)):
                dense[row, slot, field] = jets[field, order[slot]]
        for field in range(3):
            dense_lepton[row, field] = lepton[field, event]
        for field in range(2):
            dense_met[row, field] = met[field, event]
    return dense, origin, dense_lepton, dense_met
