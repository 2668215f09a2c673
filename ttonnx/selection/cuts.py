"""The user's choice of objects and cuts."""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Self, get_args

from ttonnx.selection.working_points import POINTS, TAGGERS, tagger_name, working_points

_KINDS = {bool: "True or False", float: "a number", int: "a whole number", str: "text"}


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which jets, leptons and missing momentum to reconstruct from. Momenta are in GeV.

    It selects objects only: triggers, luminosity masks and vetoes belong to the analysis. What you
    leave out comes from the selection that the model was trained with.

    Attributes:
        era: Sets the exact b-tag working points and the LHC run, such as "2018" or "2022EE".
        tagger: "DeepJet", "PNet", "UParT", ..., or any jet field if `threshold` is given.
        threshold: A jet is tagged if its score is above this.
        btag_levels: Use the loose, medium and tight points, not the medium one alone.
        btag_bit: The bit of Delphes's BTag that marks a tag; by default the medium point.
        lepton_pt: Lowest lepton pT.
        muon_eta: Largest muon |eta|.
        electron_eta: Largest electron |eta|.
        muon_isolation: Largest pfRelIso04_all.
        lepton_id: Require NanoAOD's tight lepton identification and muon isolation.
        ecal_gap: Drop electrons between the barrel and the endcap, where the input can tell.
        jet_pt: Lowest jet pT.
        jet_eta: Largest jet |eta|.
        jet_lepton_dr: Jets nearer to a selected lepton are dropped.
        jet_id: Require the tight jet identification, where the input has it or its ingredients.
        pileup_id: Require Run 2's loose puId of jets below 50 GeV, where the input has it.
        jets: Jet collection.
        muons: Muon collection, or "" for none.
        electrons: Electron collection, or "" for none.
        met: Missing-momentum collection; by default the one that goes with the jets.

    Raises:
        TypeError: A value is of the wrong kind, such as "False" for a flag.
        ValueError: A cut is negative, or the era or its working point is not known.

    Examples:
        >>> Selection(era="2018", jet_pt=30).jet_pt
        30.0
    """

    era: str | None = None
    tagger: str | None = None
    threshold: float | None = None
    btag_levels: bool = False
    btag_bit: int | None = None
    lepton_pt: float = 25.0
    muon_eta: float = 2.4
    electron_eta: float = 2.5
    muon_isolation: float = 0.15
    lepton_id: bool = True
    ecal_gap: bool = True
    jet_pt: float = 25.0
    jet_eta: float = 2.5
    jet_lepton_dr: float = 0.4
    jet_id: bool = True
    pileup_id: bool = True
    jets: str = "Jet"
    muons: str = "Muon"
    electrons: str = "Electron"
    met: str | None = None

    def __new__(cls, **given: Any) -> Self:
        # A cut that is set to its default value must still override the model's.
        selection = super().__new__(cls)
        vars(selection)["_given"] = tuple(given)
        return selection

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                vars(self)[field.name] = _checked(field.name, value, kind_of(field.name))
        if self.era is not None and self.era not in POINTS:
            raise ValueError(f"unknown era {self.era!r}; choose from {', '.join(POINTS)}")
        if self.tagger and self.threshold is None:
            working_points(self.era, self.tagger)
        if self.btag_levels and (self.threshold, self.btag_bit) != (None, None):
            raise ValueError(
                "`btag_levels` takes three known points, so no `threshold` or `btag_bit`"
            )
        if not (self.muons or self.electrons):
            raise ValueError("`muons` and `electrons` cannot both be left out")


def kind_of(name: str) -> type:
    annotation = Selection.__annotations__[name]
    return (*get_args(annotation), annotation)[0]


def _checked(name: str, value: Any, kind: type) -> Any:
    is_flag = isinstance(value, bool) or getattr(value, "dtype", None) == "bool"
    if kind is bool:
        fits = is_flag or (isinstance(value, Integral) and value in (0, 1))
    else:
        accepted = {float: Real, int: Integral, str: (str, Integral) if name == "era" else str}
        fits = isinstance(value, accepted[kind]) and not is_flag
    if not fits:
        raise TypeError(f"`{name}` must be {_KINDS[kind]}, not {value!r}")
    if name == "threshold" and not math.isfinite(value):
        raise ValueError(f"`threshold` must be finite, not {value}")
    if kind in (float, int) and name != "threshold" and not value >= 0:
        raise ValueError(f"`{name}` must be zero or more, not {value}")
    return kind(value)


def as_dict(selection: Selection) -> dict[str, Any]:
    """Every cut that has a value."""
    return {
        name: value
        for name, value in vars(selection).items()
        if name[0] != "_" and value is not None
    }


def given_cuts(selection: Selection | None) -> dict[str, Any]:
    if not isinstance(selection, Selection | None):
        raise TypeError(f"selection must be a ttonnx.Selection, not {type(selection).__name__}")
    return {name: vars(selection)[name] for name in vars(selection)["_given"]} if selection else {}


def with_cuts(base: Selection, cuts: dict[str, Any]) -> Selection:
    """`cuts` over a model's selection."""
    values = as_dict(base)
    other_tagger = cuts.get("tagger", base.tagger) != base.tagger
    is_standard = tagger_name(base.tagger or "DeepJet") in TAGGERS
    if other_tagger or (is_standard and cuts.get("era", base.era) != base.era):
        values.pop("threshold", None)  # it belonged to the model's tagger and era
    return Selection(**values | cuts)
