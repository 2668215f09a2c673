"""The user's choice of objects and cuts."""

import math
from dataclasses import dataclass, fields

from ttonnx.btagging import working_point


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which jets, lepton and missing momentum to reconstruct from. Momenta are in GeV.

    It selects objects only: triggers, luminosity masks and vetoes belong to the analysis.

    Attributes:
        era: Sets the exact medium b-tag working point, such as "2018" or "2022EE".
        tagger: "DeepJet", "PNet", ..., or any jet field if `threshold` is given.
        threshold: A jet is tagged if its score is above this.
        lepton_id: Require NanoAOD's tight lepton identification and muon isolation.
        jet_id: Require tight `jetId`, where the input has one.
        muons, electrons: Collection names; "" leaves that flavour out.
        met: Collection name; by default PuppiMET from NanoAOD v12 on, else MET or MissingET.
    """

    era: str | None = None
    tagger: str | None = None
    threshold: float | None = None
    lepton_pt: float = 25.0
    muon_eta: float = 2.4
    electron_eta: float = 2.5
    muon_isolation: float = 0.15
    lepton_id: bool = True
    jet_pt: float = 25.0
    jet_eta: float = 2.5
    jet_lepton_dr: float = 0.4
    jet_id: bool = True
    jets: str = "Jet"
    muons: str = "Muon"
    electrons: str = "Electron"
    met: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.era, int):
            object.__setattr__(self, "era", str(self.era))
        working_point(self.era, self.tagger, self.threshold)
        for name in (field.name for field in fields(self) if field.type is float):
            if not getattr(self, name) >= 0:
                raise ValueError(f"{name} must be zero or more, not {getattr(self, name)}")
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise ValueError(f"threshold must be finite, not {self.threshold}")
        if not (self.muons or self.electrons):
            raise ValueError("muons and electrons cannot both be left out")
