"""A Selection applied to the columns of one format."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from ttonnx.core.columns import Columns
from ttonnx.core.objects import Arrays, Objects, choose_leptons, feature_field
from ttonnx.core.topology import Topology
from ttonnx.core.validity import is_padding
from ttonnx.selection.cuts import Selection
from ttonnx.selection.delphes import Delphes
from ttonnx.selection.format import Format
from ttonnx.selection.nanoaod import NanoAOD
from ttonnx.selection.working_points import TAGGERS


def format_of(cuts: Selection, available: Collection[str]) -> Format:
    if f"{cuts.jets}_PT" in available:
        return Delphes(cuts, available)
    # A flag stands for fast simulation, unless a user has added it to real NanoAOD.
    is_real = f"{cuts.muons}_tightId" in available or f"{cuts.electrons}_cutBased" in available
    is_real |= any(f"{cuts.jets}_{field}" in available for field in TAGGERS.values())
    if f"{cuts.jets}_btag" in available and not is_real:
        return Format(cuts, available)
    return NanoAOD(cuts, available)


@dataclass(frozen=True)
class Candidates:
    """Objects that have passed every cut but that on jet pT, which a variation changes."""

    objects: Objects
    lowest_pt: Any

    def selected(self, varied: Objects | None = None) -> Objects:
        objects = self.objects if varied is None else varied
        # Written as "not failing", so that a NaN passes and voids its event.
        return replace(objects, jet_used=objects.jet_used & ~(objects.jets["pt"] <= self.lowest_pt))


class Selector:
    """Which columns it reads depends on their names alone, so that every chunk is treated alike."""

    def __init__(
        self,
        cuts: Selection,
        available: Collection[str],
        topology: Topology,
        features: Sequence[str] = (),
        needs_event_number: bool = False,
    ) -> None:
        self.cuts, self.topology, self.format = cuts, topology, format_of(cuts, available)
        layout = self.format
        self._features = {feature_field(name): f"{cuts.jets}_{name}" for name in features}
        self._leptons = {
            name: layout.lepton(name) for name in (layout.muons, layout.electrons) if name
        }
        self.met = layout.met if topology.leptons else {}
        self.has_charge = any("charge" in fields for fields in self._leptons.values())
        self._numbers = layout.event_number if needs_event_number else None
        names = [*layout.jets.values(), layout.tagger, *layout.jet_quality_columns()]
        names += [*self._features.values(), *self.met.values()]
        for flavour, fields in self._leptons.items():
            names += [*fields.values(), *layout.lepton_quality_columns(flavour)]
            if len(topology.leptons) == 2:
                names += layout.fields(flavour, ("charge",)).values()
        self.columns = list(dict.fromkeys([*names, *filter(None, [self._numbers])]))
        self._require(available)

    def _require(self, available: Collection[str]) -> None:
        missing = [name for name in self.columns if name not in available]
        if not missing:
            return
        if missing[0] in self._features.values():
            hint = "the model takes it as an input"
        elif missing == [self._numbers]:
            hint = "a model trained in folds chooses its network by event number"
        elif any(missing[0] in self.format.lepton_quality_columns(f) for f in self._leptons):
            hint = "if the leptons are already identified, set `lepton_id=False`"
        elif missing[0] == self.format.tagger:
            hint = (
                "choose another `era` or `tagger`" + ", or no `btag_levels`" * self.cuts.btag_levels
            )
        else:
            hint = "name other collections with `jets`, `muons`, `electrons` or `met`"
        raise ValueError(f"missing branch {', '.join(missing)}: {hint}")

    @property
    def choices(self) -> dict[str, Any]:
        """The selection with every default resolved, to log and to store."""
        return asdict(self.cuts) | self.format.choices()

    def __str__(self) -> str:
        shown = {k: v for k, v in self.choices.items() if k not in ("tagger", "threshold")}
        return ", ".join(f"{key}: {value}" for key, value in shown.items() if value is not None)

    def log(self) -> None:
        log_selection(str(self))

    def __call__(self, columns: Columns) -> Objects:
        return self.candidates(columns).selected()

    def candidates(self, columns: Columns) -> Candidates:
        layout, first = self.format, columns[self.format.jets["pt"]]
        jets = {
            field: columns[name].floats for field, name in (layout.jets | self._features).items()
        }
        for name in (*layout.jets.values(), layout.tagger, *self._features.values()):
            if len(columns[name].values) != len(first.values):
                raise ValueError(f"{name} does not have one value for each of {first.name}")
        used = layout.good_jets(columns, first.present & ~_beyond(jets["eta"], self.cuts.jet_eta))
        used &= ~is_padding(jets["pt"], jets["eta"])
        lowest_pt = layout.lowest_jet_pt(columns, used)
        jets["tag"] = layout.tags(columns, used & (jets["pt"] > lowest_pt))
        good = [self._good_leptons(flavour, columns) for flavour in self._leptons]
        objects = Objects(
            first.counts,
            jets,
            used,
            *choose_leptons(len(self.topology.leptons), first.n_events, good),
            met={field: columns[name].per_event() for field, name in self.met.items()},
            event_number=columns[self._numbers].identifiers() if self._numbers else None,
            tag_levels=self.cuts.btag_levels,
            jet_pt_cut=self.cuts.jet_pt,
        )
        return Candidates(objects.without_jets_near_leptons(self.cuts.jet_lepton_dr), lowest_pt)

    def _good_leptons(self, flavour: str, columns: Columns) -> tuple[np.ndarray, Arrays]:
        cuts, first = self.cuts, columns[self._leptons[flavour]["pt"]]
        fields = {field: columns[name].floats for field, name in self._leptons[flavour].items()}
        fields.setdefault("charge", np.full_like(first.floats, np.nan))
        reach = cuts.muon_eta if flavour == self.format.muons else cuts.electron_eta
        passing = first.present & ~(fields["pt"] <= cuts.lepton_pt) & ~_beyond(fields["eta"], reach)
        good = np.flatnonzero(self.format.good_leptons(flavour, columns, passing))
        event = np.repeat(np.arange(first.n_events), first.counts)[good]
        return event, {field: values[good] for field, values in fields.items()}


def _beyond(eta: np.ndarray, reach: float) -> np.ndarray:
    return (np.abs(eta) >= reach) & np.isfinite(eta)


@cache
def log_selection(description: str) -> None:
    logging.getLogger("ttonnx").info("Selection: %s", description)
