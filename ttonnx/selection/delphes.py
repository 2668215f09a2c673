"""Delphes's own format, read from a file or through coffea's DelphesSchema."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ttonnx.core.columns import Columns
from ttonnx.selection.cuts import Selection, with_cuts
from ttonnx.selection.format import Format

_SPELLINGS = {"pt": "PT", "eta": "Eta", "phi": "Phi", "mass": "Mass", "charge": "Charge"}
_MEDIUM_BIT, _TIGHT_BIT = 1, 2
_LOOSE_TAGS = 30  # of so many loose tags, a card with three points makes some tight


class Delphes(Format):
    event_number, weight = "Event_Number", "Event_Weight"

    def __init__(self, cuts: Selection, available: Collection[str]) -> None:
        super().__init__(cuts, available)
        self._is_phase_2 = "MuonTight_PT" in available
        if self._is_phase_2 and cuts.muons == "Muon" and "Muon_PT" not in available:
            self.muons = "MuonTight"
        puppi = "PUPPI" in cuts.jets and "PuppiMissingET_MET" in available
        self.met_name = cuts.met or ("PuppiMissingET" if puppi else "MissingET")
        self.flavour = f"{cuts.jets}_Flavor"
        if not self.points:
            self.tagger = f"{cuts.jets}_BTag"

    def fields(self, collection: str, names: tuple[str, ...]) -> dict[str, str]:
        # coffea's schema adds lower-case names, and those are the ones that a user corrects.
        own = {name: f"{collection}_{_SPELLINGS[name]}" for name in names}
        return own | {
            k: v for k, v in super().fields(collection, names).items() if v in self.available
        }

    @property
    def met(self) -> dict[str, str]:
        """The schema's `rho` is no help: it is MET times cosh η."""
        columns = super().met
        return (
            columns if columns["pt"].endswith("_pt") else columns | {"pt": f"{self.met_name}_MET"}
        )

    def needs_settling(self) -> bool:
        return not self.points and self.cuts.btag_bit is None and not self.cuts.btag_levels

    def settled(self, head: Columns) -> Selection:
        return with_cuts(self.cuts, {"btag_bit": self._medium_bit(head[self.tagger].integers(0))})

    def _medium_bit(self, bits: np.ndarray) -> int:
        """Cards with three points count from loose; a file does not name its card."""
        if (bits >> _TIGHT_BIT & 1).any() or (self._is_phase_2 and (bits >> _MEDIUM_BIT & 1).any()):
            return _MEDIUM_BIT
        if self._is_phase_2 and 0 < np.count_nonzero(bits) < _LOOSE_TAGS:
            raise ValueError(
                f"too few tags to tell whether bit 0 of {self.tagger} is this Phase-II card's "
                "loose point or its only one: set `btag_bit` to that of the medium point"
            )
        return 0

    def tags(self, columns: Columns, used: np.ndarray) -> np.ndarray:
        if self.points:
            return super().tags(columns, used)
        bits = columns[self.tagger].integers(0)
        if self.cuts.btag_levels:
            if np.count_nonzero(bits) >= _LOOSE_TAGS and self._medium_bit(bits) == 0:
                raise ValueError(f"{self.tagger} has one working point, so no `btag_levels`")
            # Delphes draws each point on its own, so the tightest that is passed counts.
            return np.array([0, 1, 2, 2, 3, 3, 3, 3], np.float32)[bits & 7]
        bit = self._medium_bit(bits) if self.cuts.btag_bit is None else self.cuts.btag_bit
        return (bits >> bit & 1).astype(np.float32)

    def choices(self) -> dict[str, Any]:
        choices = super().choices()
        if self.cuts.btag_bit is not None and not self.points:
            choices["btag"] += f", bit {self.cuts.btag_bit}"
        return choices
