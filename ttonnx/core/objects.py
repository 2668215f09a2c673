"""The jets, leptons and missing momentum of consecutive events, as flat arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ttonnx.core.kinematics import delta_r2

VECTOR_FIELDS = ("pt", "eta", "phi", "mass")
JET_FIELDS = (*VECTOR_FIELDS, "tag")
LEPTON_FIELDS = ("pt", "eta", "phi")
MET_FIELDS = ("pt", "phi")
MEDIUM_LEVEL, TIGHT_LEVEL = 2, 3

Arrays = dict[str, np.ndarray]


def feature_field(name: str) -> str:
    """A user's feature among the jet fields, where it cannot clash with one of ours."""
    return f"features.{name}"


@dataclass(frozen=True)
class Objects:
    """Missing values are NaN, and so is a charge that is not known."""

    jet_counts: np.ndarray
    jets: Arrays  # JET_FIELDS and any others, for all jets
    jet_used: np.ndarray  # padding and unselected jets stay in place, so indices are the caller's
    leptons: Arrays  # LEPTON_FIELDS and charge, each [the channel's leptons, events]
    has_leptons: np.ndarray  # whether an event has exactly the channel's leptons
    met: Arrays  # MET_FIELDS, or nothing in a channel without leptons
    event_number: np.ndarray | None = None
    tag_levels: bool = False  # whether `tag` counts working points, and is not a flag
    jet_pt_cut: float | None = None

    def __len__(self) -> int:
        return len(self.jet_counts)

    @cached_property
    def offsets(self) -> np.ndarray:
        offsets = np.zeros(len(self) + 1, np.int64)
        np.cumsum(self.jet_counts, out=offsets[1:])
        return offsets

    @cached_property
    def jet_event(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.jet_counts)

    def __getitem__(self, events: slice | np.ndarray) -> "Objects":
        counts = self.jet_counts[events]
        jets: slice | np.ndarray
        if isinstance(events, slice):
            start, stop, _ = events.indices(len(self))
            jets = slice(self.offsets[start], self.offsets[stop])
        else:
            shift = self.offsets[:-1][events] - (np.cumsum(counts) - counts)
            jets = np.repeat(shift, counts) + np.arange(counts.sum())
        return replace(
            self,
            jet_counts=counts,
            jets={name: values[jets] for name, values in self.jets.items()},
            jet_used=self.jet_used[jets],
            leptons={name: values[:, events] for name, values in self.leptons.items()},
            has_leptons=self.has_leptons[events],
            met={name: values[events] for name, values in self.met.items()},
            event_number=None if self.event_number is None else self.event_number[events],
        )

    def span(self, start: int, stop: int) -> "Objects":
        return self if (start, stop) == (0, len(self)) else self[start:stop]

    def with_flags(self) -> "Objects":
        """For a method that knows no levels: the medium point is the flag."""
        if not self.tag_levels:
            return self
        flags = np.floor(self.jets["tag"] / np.float32(MEDIUM_LEVEL))  # NaN stays NaN
        return replace(self, jets=self.jets | {"tag": flags}, tag_levels=False)

    def with_scaled_jets(self, pt: np.ndarray, mass: np.ndarray, moving: np.ndarray) -> "Objects":
        """Other jet momenta; the missing momentum balances the change of the `moving` ones."""
        jets = self.jets | {"pt": pt, "mass": mass}
        if not self.met:
            return replace(self, jets=jets)
        change, phi = np.where(moving, pt - self.jets["pt"], 0), np.where(moving, jets["phi"], 0)
        x, y = (
            self.met["pt"] * axis(self.met["phi"])
            - np.bincount(self.jet_event, change * axis(phi), len(self)).astype(np.float32)
            for axis in (np.cos, np.sin)
        )
        return replace(self, jets=jets, met={"pt": np.hypot(x, y), "phi": np.arctan2(y, x)})

    def without_jets_near_leptons(self, radius: float) -> "Objects":
        """Passes over those jets, in place."""
        eta, phi = self.jets["eta"], self.jets["phi"]
        with np.errstate(invalid="ignore", over="ignore"):
            for lepton_eta, lepton_phi in zip(
                self.leptons["eta"], self.leptons["phi"], strict=True
            ):
                close = np.flatnonzero(np.abs(eta - lepton_eta.take(self.jet_event)) < radius)
                event = self.jet_event[close]
                distance = delta_r2(eta[close], phi[close], lepton_eta[event], lepton_phi[event])
                self.jet_used[close[distance < radius**2]] = False
        return self


def choose_leptons(
    wanted: int, n_events: int, candidates: Sequence[tuple[np.ndarray, Mapping[str, np.ndarray]]]
) -> tuple[Arrays, np.ndarray]:
    """`Objects.leptons` and `has_leptons`, from each flavour's (event, fields) of good leptons."""
    event = np.concatenate([np.zeros(0, np.int64), *(events for events, _ in candidates)])
    fitting = np.bincount(event, minlength=n_events) == wanted
    names = (*LEPTON_FIELDS, "charge")
    if not wanted:
        return dict.fromkeys(names, np.zeros((0, n_events), np.float32)), fitting
    values = np.array([np.concatenate([each[name] for _, each in candidates]) for name in names])
    charge = values[-1]
    charge[np.abs(charge) != 1] = np.nan
    row = np.zeros(len(event), np.int64)
    if wanted == 2:
        fitting &= np.bincount(event, charge, n_events) == 0
        row = (charge < 0).astype(np.int64)
    table = np.full((len(names), wanted, n_events), np.nan, np.float32)
    kept = np.flatnonzero(fitting[event])
    for field, source in zip(table, values, strict=True):
        field.reshape(-1)[row[kept] * n_events + event[kept]] = source[kept]
    return dict(zip(names, table, strict=True)), fitting
