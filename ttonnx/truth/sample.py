"""Selected events with their truth, held in memory for training or evaluation."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ttonnx.core.blocks import MAX_INPUT_JETS, JetRange, Status, split
from ttonnx.core.objects import Arrays, Objects
from ttonnx.core.statistics import scrambled
from ttonnx.core.topology import Topology
from ttonnx.truth.decays import Decay

CHARM, BOTTOM = 4, 5


@dataclass(frozen=True)
class Sample:
    """The jets have the further fields `nearby`, a bit for each role's quark, and `flavour`."""

    topology: Topology
    objects: Objects
    partons: Arrays  # name: [(pT, η, φ, mass), events], NaN where it is not known
    weight: np.ndarray
    knows_down: np.ndarray  # whether the first of two light roles is the down-type quark
    file: np.ndarray  # the position of each event's file among the inputs
    counts: dict[str, int] = field(default_factory=dict)  # events read, left out by cause, kept
    selections: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.weight)

    @property
    def numbers(self) -> np.ndarray:
        assert self.objects.event_number is not None
        return self.objects.event_number

    def __getitem__(self, events: slice | np.ndarray) -> "Sample":
        return replace(
            self,
            objects=self.objects[events],
            partons={name: values[:, events] for name, values in self.partons.items()},
            weight=self.weight[events],
            knows_down=self.knows_down[events],
            file=self.file[events],
        )

    def identities(self) -> np.ndarray:
        """A hash of each event's true tops: the same in any file, format and selection."""
        bits = np.zeros(len(self), np.uint64)
        for top in self.topology.tops:
            pt, _, phi, _ = self.partons[top].view(np.uint32).astype(np.uint64)
            bits += scrambled(pt << np.uint64(32) | phi)
        return bits

    def checksum(self) -> str:
        digest, objects = hashlib.sha256(), self.objects
        groups = (objects.jets, objects.leptons, objects.met, self.partons)
        for values in (self.weight, self.numbers, *(v for each in groups for v in each.values())):
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()

    def usable(self, mode: np.ndarray, min_jets: int, fields: tuple[str, ...]) -> "Sample":
        """Only selected events of the channel and their used jets, with the others counted."""
        status = split(self.objects, JetRange(min_jets, 0, MAX_INPUT_JETS), fields)[0]
        ours = mode == Decay.of(self.topology)
        sums = self.weight + sum(self.partons[top].sum(axis=0) for top in self.topology.tops)
        status[ours & ~np.isfinite(sums) & (status == Status.reconstructed)] = Status.non_finite
        selected = status == Status.reconstructed
        counts = Counter(read=len(self), kept=int(np.sum(selected & ours)))
        counts.update({c.label(self.topology): int(np.sum(status[~selected] == c)) for c in Status})
        counts.update({other.name: int(np.sum(mode[selected & ~ours] == other)) for other in Decay})
        kept = self[np.flatnonzero(selected & ours)]
        used, jets = kept.objects.jet_used, kept.objects.jets
        objects = replace(
            kept.objects,
            jet_counts=np.bincount(kept.objects.jet_event[used], minlength=len(kept)),
            jets={name: values[used] for name, values in jets.items()}
            | {"tag": jets["tag"][used].astype(np.uint8)},
            jet_used=used[used],
        )
        return replace(kept, objects=objects, counts=dict(counts))


def joined(parts: Sequence[Sample]) -> Sample:
    """It empties the parts as it goes, so that the events are never in memory twice."""

    def drained(groups: list[Arrays]) -> Arrays:
        return {k: np.concatenate([each.pop(k) for each in groups], -1) for k in list(groups[0])}

    def arrays(owners: Sequence[object]) -> Arrays:
        return drained(
            [{k: v for k, v in vars(each).items() if isinstance(v, np.ndarray)} for each in owners]
        )

    counts = sum((Counter(part.counts) for part in parts), Counter[str]())
    objects = [replace(part.objects) for part in parts]  # without their cached arrays
    if not all(each.tag_levels for each in objects):
        objects = [each.with_flags() for each in objects]
    cut = min((each.jet_pt_cut for each in objects if each.jet_pt_cut is not None), default=None)
    groups = {
        name: drained([getattr(o, name) for o in objects]) for name in ("jets", "leptons", "met")
    }
    return replace(
        parts[0],
        objects=replace(objects[0], jet_pt_cut=cut, **arrays(objects), **groups),  # type: ignore[arg-type]
        partons=drained([part.partons for part in parts]),
        counts={"read": 0, "kept": 0} | counts,
        selections=tuple(dict.fromkeys(line for part in parts for line in part.selections)),
        **arrays(parts),  # type: ignore[arg-type]
    )
