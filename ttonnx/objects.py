"""Awkward arrays in, flat NumPy arrays out: where jagged input ends."""

from collections.abc import Mapping
from dataclasses import dataclass

import awkward as ak
import numpy as np

JET_FIELDS = ("pt", "eta", "phi", "mass")
LEPTON_FIELDS = ("pt", "eta", "phi")
MET_FIELDS = ("pt", "phi")
# No object at the LHC has more than the beam energy.
BEAM_ENERGY = 7000.0

Columns = Mapping[str, ak.Array]


@dataclass(frozen=True)
class Objects:
    """The jets, lepton and missing momentum of consecutive events. Missing values are NaN."""

    jet_counts: np.ndarray
    jets: np.ndarray  # [pt, eta, phi, mass, tag, *features; all jets]
    jet_used: np.ndarray  # padding and unselected jets stay in place, so indices are the caller's
    lepton: np.ndarray  # [pt, eta, phi; events]
    has_lepton: np.ndarray
    met: np.ndarray  # [pt, phi; events]
    charge: np.ndarray | None = None
    event_number: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.jet_counts)

    def __post_init__(self) -> None:
        # A lone huge MET is a detector artefact, not a unit.
        for name, pt, used, at_least in (
            ("jet", self.jets[0], self.jet_used, 1),
            ("lepton", self.lepton[0], self.has_lepton, 1),
            ("missing", self.met[0], self.has_lepton, 10),
        ):
            huge = np.count_nonzero((pt > BEAM_ENERGY) & (pt < np.inf) & used)
            if huge >= at_least and 2 * huge > np.count_nonzero(used):
                raise ValueError(
                    f"{name} momenta are above {BEAM_ENERGY:,.0f}, so they look like MeV; "
                    "ttonnx takes GeV: divide pt and mass by 1000"
                )


def counts_of(column: ak.Array) -> np.ndarray:
    """The length of each event's list; a missing list is empty."""
    return np.ma.filled(ak.to_numpy(ak.num(column, axis=1)), 0).astype(np.int64, copy=False)


def values_of(column: ak.Array, name: str) -> np.ndarray:
    """A column's numbers, flat; a masked array if its type allows None."""
    layout = column.layout
    # The usual case, without ak.flatten's overhead.
    if isinstance(layout, ak.contents.ListOffsetArray):
        layout = layout.content[layout.offsets[0] : layout.offsets[-1]]
    elif column.ndim > 1:
        layout = ak.flatten(column, axis=1, highlevel=False)
    values = layout.to_backend_array()
    if values.dtype.kind not in "biuf" or values.ndim != 1:
        raise TypeError(f"{name} must hold numbers, not {column.type.content}")
    return values


def floats(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.ma.filled(values.astype(np.float32, copy=False), np.nan)


def flags(values: np.ndarray, name: str) -> np.ndarray:
    tags = floats(values)
    if values.dtype != bool and ((tags != 0) & (tags != 1) & ~np.isnan(tags)).any():
        raise TypeError(
            f"{name} must be true or false for each jet, but it looks like a b-tag score: "
            "compare it with a working point, as in `jets.btagDeepFlavB > 0.2783`"
        )
    return tags


def event_numbers(column: ak.Array, name: str = "event_number") -> np.ndarray:
    values = values_of(column, name)
    if len(values) and (values.dtype.kind not in "iu" or np.ma.is_masked(values)):
        raise TypeError(f"{name} must hold integers, not {column.type.content}")
    if len(values) != len(column):
        raise ValueError(f"{name} must hold one integer for each event")
    return np.ma.getdata(values).astype(np.int64)


def single(counts: np.ndarray, passing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The events with exactly one passing object, and that object's flat position."""
    position = np.flatnonzero(passing)
    event = np.repeat(np.arange(len(counts)), counts)[position]
    alone = np.bincount(event, minlength=len(counts))[event] == 1
    return event[alone], position[alone]


def _one_per_event(columns: Columns, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """[names, events] values, and which events have exactly one object."""
    values = [values_of(columns[name], name) for name in names]
    table, present = np.array([floats(v) for v in values]), ~np.ma.getmaskarray(values[0])
    first = columns[names[0]]
    if first.ndim == 1:
        return table, present
    event, position = single(counts_of(first), present)
    spread = np.full((len(names), len(first)), np.nan, np.float32)
    spread[:, event] = table[:, position]
    return spread, np.bincount(event, minlength=len(first)) > 0


def from_arguments(columns: Columns) -> Objects:
    """Objects from the fields of `reconstruct`'s arguments, named like "jets.pt"."""
    counts = counts_of(columns["jets.pt"])
    features = [name for name in columns if name.startswith("features.")]
    for name in ("btag", *features):
        if not np.array_equal(counts_of(columns[name]), counts):
            raise ValueError(
                f"{name} and jets have different lengths in some events: "
                "apply the same jet selection to both"
            )
    kinematics = [values_of(columns[f"jets.{field}"], f"jets.{field}") for field in JET_FIELDS]
    rows = [floats(values) for values in kinematics]
    rows.append(flags(values_of(columns["btag"], "btag"), "btag"))
    rows += [floats(values_of(columns[name], name)) for name in features]
    lepton, has_lepton = _one_per_event(columns, [n for n in columns if n.startswith("lepton.")])
    return Objects(
        jet_counts=counts,
        jets=np.array(rows),
        jet_used=~np.ma.getmaskarray(kinematics[0]),
        lepton=lepton[:3],
        has_lepton=has_lepton,
        met=_one_per_event(columns, [f"met.{field}" for field in MET_FIELDS])[0],
        charge=lepton[3] if len(lepton) > 3 else None,
        event_number=event_numbers(columns["event_number"]) if "event_number" in columns else None,
    )
