"""A Selection applied to one input format: which columns it reads, and the cuts on them.

Columns have NanoAOD's flat names, such as Jet_pt; Delphes's Jet.PT is Jet_PT. Every choice
depends on those names alone, so data, simulation and every chunk are treated alike.
"""

import logging
from collections.abc import Collection, Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

import numpy as np

from ttonnx.btagging import MEDIUM_IN_ANY_ERA, NEVER_RUN, TAGGERS, working_point
from ttonnx.methods.base import Method
from ttonnx.objects import (
    JET_FIELDS,
    LEPTON_FIELDS,
    Columns,
    Objects,
    counts_of,
    event_numbers,
    flags,
    floats,
    single,
    values_of,
)
from ttonnx.selection import Selection

_DELPHES_FIELDS = {"pt": "PT", "eta": "Eta", "phi": "Phi", "mass": "Mass", "charge": "Charge"}
_SINCE_V12 = ("btagPNetB", "btagRobustParTAK4B", "btagUParTAK4B", "PNetRegPtRawCorr")
_TIGHT_ELECTRON, _TIGHT_JET_BIT = 4, 2


class Selector:
    def __init__(
        self,
        selection: Selection,
        available: Collection[str],
        features: Sequence[str] = (),
        needs_event_number: bool = False,
    ) -> None:
        self.selection = selection
        jets = selection.jets
        self.delphes = f"{jets}_PT" in available
        self._fields = _DELPHES_FIELDS if self.delphes else {}
        if self.delphes and f"{jets}_pt" in available:
            # coffea's DelphesSchema adds these, and they are the ones that a user corrects.
            self._fields = {"charge": "Charge"}
        self._jets = self._names(jets, JET_FIELDS)
        self._features = [f"{jets}_{feature}" for feature in features]
        self._tag, self._threshold, self._fallback = self._choose_tagger(available)
        self._jet_id = f"{jets}_jetId" if selection.jet_id and f"{jets}_jetId" in available else ""
        self._met = self._choose_met(available)
        self._flavours = [name for name in (selection.muons, selection.electrons) if name]
        charges = [self._names(flavour, ["charge"])[0] for flavour in self._flavours]
        self.has_charge = all(name in available for name in charges)
        self._lepton_fields = (*LEPTON_FIELDS, "charge") if self.has_charge else LEPTON_FIELDS
        self._lepton_id = self._choose_lepton_id(available)
        self.event_number = "Event_Number" if self.delphes else "event"
        self.weight = "Event_Weight" if self.delphes else "genWeight"
        self._needs_event_number = needs_event_number
        self._check(available)

    @classmethod
    def for_method(
        cls, selection: Selection | None, available: Collection[str], method: Method
    ) -> "Selector":
        if not isinstance(selection, Selection | None):
            raise TypeError(f"selection must be a ttonnx.Selection, not {type(selection).__name__}")
        return cls(selection or Selection(), available, method.features, method.folds > 1)

    def _names(self, collection: str, fields: Sequence[str]) -> list[str]:
        return [f"{collection}_{self._fields.get(field, field)}" for field in fields]

    def _choose_tagger(self, available: Collection[str]) -> tuple[str, float | None, str]:
        chosen, jets = self.selection, self.selection.jets
        field, threshold = working_point(chosen.era, chosen.tagger, chosen.threshold)
        score, older = f"{jets}_{field}", f"{jets}_{TAGGERS['CSVv2']}"
        if (chosen.era, chosen.tagger, chosen.threshold) != (None, None, None):
            return score, threshold, ""
        if score in available:
            return score, threshold, older if older in available else ""
        flag = f"{jets}_BTag" if self.delphes else f"{jets}_btag"
        if flag in available or self.delphes:
            return flag, None, ""
        if older in available:
            return older, MEDIUM_IN_ANY_ERA["CSVv2"], ""
        return score, threshold, ""

    def _choose_met(self, available: Collection[str]) -> list[str]:
        met = self.selection.met
        if self.delphes:
            names = [f"{met or 'MissingET'}_{field}" for field in ("rho", "phi", "MET", "Phi")]
            return names[:2] if names[0] in available else names[2:]
        recent = any(f"{self.selection.jets}_{field}" in available for field in _SINCE_V12)
        only_puppi = "MET_pt" not in available and "PuppiMET_pt" in available
        return self._names(met or ("PuppiMET" if recent or only_puppi else "MET"), ["pt", "phi"])

    def _choose_lepton_id(self, available: Collection[str]) -> dict[str, list[str]]:
        muons, electrons = self.selection.muons, self.selection.electrons
        wanted = {
            muons: [f"{muons}_tightId", f"{muons}_pfRelIso04_all"],
            electrons: [f"{electrons}_cutBased"],
        }
        # Only fast simulation has no identification; a skim that dropped it must not pass as tight.
        simplified = self.delphes or f"{self.selection.jets}_btag" in available
        return {
            flavour: wanted[flavour]
            for flavour in self._flavours
            if self.selection.lepton_id and (not simplified or wanted[flavour][0] in available)
        }

    @property
    def columns(self) -> list[str]:
        names = [*self._jets, self._tag, self._fallback, self._jet_id, *self._features, *self._met]
        for flavour in self._flavours:
            names += self._names(flavour, self._lepton_fields) + self._lepton_id.get(flavour, [])
        names.append(self.event_number if self._needs_event_number else "")
        return [name for name in dict.fromkeys(names) if name]

    def _check(self, available: Collection[str]) -> None:
        missing = [name for name in self.columns if name not in available]
        if not missing:
            return
        if missing[0] in self._features:
            hint = "the model takes it as an input"
        elif missing == [self.event_number]:
            hint = "a model trained in folds chooses its network by event number"
        elif any(missing[0] in names for names in self._lepton_id.values()):
            hint = "if the leptons are already identified, set lepton_id=False (--no-lepton-id)"
        else:
            hint = "name other collections or another tagger in the selection"
        raise ValueError(f"missing branch {', '.join(missing)}: {hint}")

    @property
    def choices(self) -> dict[str, Any]:
        """The selection with every default resolved, to log and to store."""
        tag = self._tag if self._threshold is None else f"{self._tag} > {self._threshold}"
        if self._fallback:
            tag += f" (where it was never run, {self._fallback} > {MEDIUM_IN_ANY_ERA['CSVv2']})"
        return asdict(self.selection) | {
            "tagger": self._tag,
            "threshold": self._threshold,
            "btag": tag,
            "met": self.collections[1],
            "lepton_id": bool(self._lepton_id),
            "jet_id": bool(self._jet_id),
        }

    @property
    def collections(self) -> tuple[str, str]:
        """The names of the jets and of the missing momentum."""
        return self.selection.jets, self._met[0].rpartition("_")[0]

    def __str__(self) -> str:
        shown = {k: v for k, v in self.choices.items() if k not in ("tagger", "threshold")}
        return ", ".join(f"{key}: {value}" for key, value in shown.items() if value is not None)

    def log(self) -> None:
        _log_once(str(self))

    def __call__(self, columns: Columns) -> Objects:
        # Cuts are written as "not failing", so that a NaN passes and voids its event.
        def read(name: str) -> np.ndarray:
            return floats(values_of(columns[name], name))

        cuts = self.selection
        lepton, has_lepton = self._select_lepton(columns)
        counts = counts_of(columns[self._jets[0]])
        stored_pt = values_of(columns[self._jets[0]], self._jets[0])
        pt, (eta, phi, mass) = floats(stored_pt), map(read, self._jets[1:])
        failing = (pt <= cuts.jet_pt) | (np.abs(eta) >= cuts.jet_eta) & np.isfinite(eta)
        failing |= np.ma.getmaskarray(stored_pt)
        if self._jet_id:
            jet_id = np.ma.filled(values_of(columns[self._jet_id], self._jet_id), 0)
            failing |= jet_id.astype(np.int32) & _TIGHT_JET_BIT == 0
        with np.errstate(invalid="ignore", over="ignore"):
            d_phi = phi - np.repeat(lepton[2], counts)
            d_phi -= np.rint(d_phi / (2 * np.pi)) * (2 * np.pi)
            failing |= (eta - np.repeat(lepton[1], counts)) ** 2 + d_phi**2 < cuts.jet_lepton_dr**2
        tags = self._tags(columns, ~failing)
        numbers = event_numbers(columns[self.event_number]) if self._needs_event_number else None
        met = np.array([read(name) for name in self._met])
        if met.shape[1] != len(counts):
            raise ValueError(f"{self._met[0]} must hold one value for each event")
        return Objects(
            jet_counts=counts,
            jets=np.array([pt, eta, phi, mass, tags, *map(read, self._features)]),
            jet_used=~failing,
            lepton=lepton[:3],
            has_lepton=has_lepton,
            met=met,
            charge=lepton[3] if len(lepton) > 3 else None,
            event_number=numbers,
        )

    def _tags(self, columns: Columns, used: np.ndarray) -> np.ndarray:
        stored = values_of(columns[self._tag], self._tag)
        if self._threshold is None:
            # Delphes's lowest bit is the card's main working point.
            return flags(stored & 1 if self.delphes else stored, self._tag)
        score = floats(stored)
        tags = (score > self._threshold).astype(np.float32)
        never_run = score < NEVER_RUN
        if self._fallback:
            older = floats(values_of(columns[self._fallback], self._fallback))
            tags[never_run] = older[never_run] > MEDIUM_IN_ANY_ERA["CSVv2"]
        elif (never_run & used).any():
            raise ValueError(
                f"{self._tag} is {score[never_run][0]:.0f}: that tagger was never run on these "
                "jets, so choose another era or tagger"
            )
        tags[np.isnan(score)] = np.nan
        return tags

    def _select_lepton(self, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
        cuts = self.selection
        n_events = len(columns[self._jets[0]])
        lepton = np.full((len(self._lepton_fields), n_events), np.nan, np.float32)
        n_leptons = np.zeros(n_events, np.int64)
        for flavour in self._flavours:
            names = self._names(flavour, self._lepton_fields)
            stored = [values_of(columns[name], name) for name in names]
            values = np.array([floats(column) for column in stored])
            is_muon = flavour == cuts.muons
            failing = np.abs(values[1]) >= (cuts.muon_eta if is_muon else cuts.electron_eta)
            failing = failing & np.isfinite(values[1]) | (values[0] <= cuts.lepton_pt)
            failing |= np.ma.getmaskarray(stored[0])
            quality = [floats(values_of(columns[n], n)) for n in self._lepton_id.get(flavour, [])]
            if quality and is_muon:
                failing |= (quality[0] == 0) | (quality[1] >= cuts.muon_isolation)
            elif quality:
                failing |= quality[0] < _TIGHT_ELECTRON
            counts = counts_of(columns[names[0]])
            n_leptons += np.bincount(
                np.repeat(np.arange(n_events), counts)[~failing], None, n_events
            )
            event, position = single(counts, ~failing)
            lepton[:, event] = values[:, position]
        return lepton, n_leptons == 1


@cache
def _log_once(description: str) -> None:
    logging.getLogger("ttonnx").info("Selection: %s", description)
