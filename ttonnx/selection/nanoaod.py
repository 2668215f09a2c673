"""CMS NanoAOD, from the 2015 open data to v15. Branch names tell the version and the run."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ttonnx.core.columns import Columns
from ttonnx.selection.cuts import Selection
from ttonnx.selection.format import NEVER_RUN, Format, refuse_unfilled
from ttonnx.selection.working_points import POINTS, TAGGERS, run_of, tagger_name, working_points

_SINCE_V12 = ("btagPNetB", "btagRobustParTAK4B", "btagUParTAK4B", "PNetRegPtRawCorr")
_JET_ID_INPUTS = ("neHEF", "neEmEF", "chHEF", "chMultiplicity", "neMultiplicity")
_MUON_FLAGS = ("looseId", "isGlobal", "isPFcand")
_MUON_TRACK = ("nStations", "nTrackerLayers", "dxy", "dz")
_TIGHT_ELECTRON, _TIGHT_JET_BIT = 4, 2
_ECAL_GAP = (1.4442, 1.566)
_PILEUP_PT = 50.0
# Over nine in ten hard jets and isolated leptons pass these identifications.
_EVIDENCE = 15


class NanoAOD(Format):
    def __init__(self, cuts: Selection, available: Collection[str]) -> None:
        super().__init__(cuts, available)
        jets = cuts.jets
        # Missing momentum goes with the jets, which are PUPPI in Run 3 and in all of v15.
        puppi = self._is_v15 or (self._run == 3 and (self._is_recent or "PuppiMET_pt" in available))
        only_puppi = "MET_pt" not in available and "PuppiMET_pt" in available
        self.met_name = cuts.met or ("PuppiMET" if puppi or only_puppi else "MET")
        self._jet_id = self.having(jets, "jetId") or self.having(jets, *_JET_ID_INPUTS)
        self._jet_id *= cuts.jet_id
        self._pileup_id = self.having(jets, "puId") * (cuts.pileup_id and self._run == 2)
        self._gap = self.having(cuts.electrons, "deltaEtaSC") * cuts.ecal_gap
        # Only the 2015 open data lack the flags, but their branches are those of all Run 2.
        may_lack_flags = bool(self.having(jets, TAGGERS["CSVv2"]))
        self._muon_flags = self.having(cuts.muons, *_MUON_FLAGS) * may_lack_flags
        self._muon_track = self.having(cuts.muons, *_MUON_TRACK) * bool(self._muon_flags)
        self._electron_isolation = self.having(cuts.electrons, "pfRelIso03_all")

    @property
    def _is_v15(self) -> bool:
        return bool(self.having(self.cuts.jets, TAGGERS["UParT"]))

    @property
    def _is_recent(self) -> bool:
        return any(self.having(self.cuts.jets, name) for name in _SINCE_V12)

    @property
    def _run(self) -> int:
        if self.cuts.era:
            return run_of(self.cuts.era)
        if self.having(self.cuts.jets, "puId") or "L1PreFiringWeight_Nom" in self.available:
            return 2
        return 3 if self._is_recent or "Rho_fixedGridRhoFastjetAll" in self.available else 2

    def choose_tagger(self) -> None:
        cuts, self._older_tagger = self.cuts, ""
        # Users add a flag of their own to skims that have no score.
        scores = any(self.having(cuts.jets, field) for field in TAGGERS.values())
        if not scores and self.having(cuts.jets, "btag"):
            return super().choose_tagger()
        default = next(iter(POINTS[cuts.era])) if cuts.era else "DeepJet"
        older = self.having(cuts.jets, TAGGERS["CSVv2"])
        if self._is_v15:
            default = "UParT"
        elif (cuts.era, cuts.tagger, cuts.threshold) == (None, None, None) and older:
            if self.having(cuts.jets, TAGGERS[default]):
                self._older_tagger = older[0]
            else:
                default = "CSVv2"
        tagger = tagger_name(cuts.tagger or default)
        if self._is_v15 and tagger != "UParT" and cuts.threshold is None:
            raise ValueError(
                f"{tagger}'s working points do not hold in NanoAOD v15: "
                "leave `tagger` out to use UParT, or give a `threshold`"
            )
        self.use_score(tagger, self._run)

    def jet_quality_columns(self) -> list[str]:
        return [*self._jet_id, *self._pileup_id, *filter(None, [self._older_tagger])]

    def lepton_quality_columns(self, flavour: str) -> list[str]:
        # A skim that dropped the identification must not pass as tight, so these are required.
        if flavour == self.muons:
            needed = [f"{flavour}_tightId", f"{flavour}_pfRelIso04_all"]
            return (needed + self._muon_flags + self._muon_track) * self.cuts.lepton_id
        return [f"{flavour}_cutBased", *self._electron_isolation] * self.cuts.lepton_id + self._gap

    def good_jets(self, columns: Columns, candidates: np.ndarray) -> np.ndarray:
        if not self._jet_id:
            return candidates
        if len(self._jet_id) == 1:
            tight = columns[self._jet_id[0]].integers(0) & _TIGHT_JET_BIT > 0
        else:
            eta = np.abs(columns[self.jets["eta"]].floats)
            tight = _tight_jet(eta, *(columns[name].floats for name in self._jet_id))
        hard = candidates & (columns[self.jets["pt"]].floats > self.cuts.jet_pt)
        refuse_unfilled(" or ".join(self._jet_id), tight[hard], _EVIDENCE, "jet_id")
        return candidates & tight

    def lowest_jet_pt(self, columns: Columns, candidates: np.ndarray) -> Any:
        if not self._pileup_id:
            return self.cuts.jet_pt
        # Any bit means at least loose; 2016 has them in the opposite order.
        passing = columns[self._pileup_id[0]].integers(0) > 0
        pt = columns[self.jets["pt"]].floats
        judged = candidates & (pt > self.cuts.jet_pt) & (pt < _PILEUP_PT)
        refuse_unfilled(self._pileup_id[0], passing[judged], 2 * _EVIDENCE, "pileup_id")
        floor = max(self.cuts.jet_pt, np.nextafter(np.float32(_PILEUP_PT), 0))
        return np.where(passing, np.float32(self.cuts.jet_pt), np.float32(floor))

    def good_leptons(self, flavour: str, columns: Columns, candidates: np.ndarray) -> np.ndarray:
        if flavour == self.muons:
            return self._good_muons(columns, candidates) if self.cuts.lepton_id else candidates
        if self._gap:
            eta = np.abs(columns[f"{flavour}_eta"].floats + columns[self._gap[0]].floats)
            candidates = candidates & ~((eta > _ECAL_GAP[0]) & (eta < _ECAL_GAP[1]))
        if not self.cuts.lepton_id:
            return candidates
        level = columns[f"{flavour}_cutBased"].floats
        if self._electron_isolation:
            isolated = columns[self._electron_isolation[0]].floats < 0.05
            refuse_unfilled(
                f"{flavour}_cutBased", level[candidates & isolated], _EVIDENCE, "lepton_id"
            )
        else:  # most other candidates are jets
            refuse_unfilled(f"{flavour}_cutBased", level[candidates], 500, "lepton_id")
        return candidates & (level >= _TIGHT_ELECTRON)

    def _good_muons(self, columns: Columns, candidates: np.ndarray) -> np.ndarray:
        isolated = candidates & (
            columns[f"{self.muons}_pfRelIso04_all"].floats < self.cuts.muon_isolation
        )
        tight = columns[f"{self.muons}_tightId"].floats > 0
        if self._muon_flags:
            # A global particle-flow muon is loose by definition, so if it is not, no flag was
            # filled. The tight cuts whose inputs are stored then stand in.
            loose, is_global, is_pf = (columns[name].floats > 0 for name in self._muon_flags)
            unflagged = is_global & is_pf & ~loose
            if self._muon_track:
                stations, layers, dxy, dz = (columns[name].floats for name in self._muon_track)
                unflagged &= (stations > 1) & (layers > 5) & (abs(dxy) < 0.2) & (abs(dz) < 0.5)
            tight |= unflagged
        refuse_unfilled(f"{self.muons}_tightId", tight[isolated], _EVIDENCE, "lepton_id")
        return isolated & tight

    def tags(self, columns: Columns, used: np.ndarray) -> np.ndarray:
        if not self._older_tagger:
            return super().tags(columns, used)
        never_run = columns[self.tagger].floats < NEVER_RUN
        points = self.in_use(working_points(None, "CSVv2"))
        older = self.passed(columns, self._older_tagger, points, used & never_run)
        return np.where(never_run, older, super().tags(columns, used & ~never_run))

    def choices(self) -> dict[str, Any]:
        choices = super().choices()
        if self._older_tagger:
            points = " / ".join(map(str, self.in_use(working_points(None, "CSVv2"))))
            choices["btag"] += f" (where it was never run, {self._older_tagger} > {points})"
        return choices | {
            "lepton_id": self.cuts.lepton_id,
            "ecal_gap": bool(self._gap),
            "jet_id": bool(self._jet_id),
            "pileup_id": bool(self._pileup_id),
        }


def _tight_jet(
    eta: np.ndarray,
    neutral_hadrons: np.ndarray,
    photons: np.ndarray,
    charged_hadrons: np.ndarray,
    n_charged: np.ndarray,
    n_neutral: np.ndarray,
) -> np.ndarray:
    """CMS's tight identification of PUPPI jets, from |η| and the energy fractions."""
    central = (neutral_hadrons < 0.99) & (photons < 0.9) & (charged_hadrons > 0.01)
    return np.select(
        [eta <= 2.6, eta <= 2.7, eta <= 3.0],
        [
            central & (n_charged > 0) & (n_charged + n_neutral > 1),
            (neutral_hadrons < 0.9) & (photons < 0.99),
            neutral_hadrons < 0.99,
        ],
        (photons < 0.4) & (n_neutral >= 2) | np.isnan(eta),
    )
