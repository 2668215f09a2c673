"""What a Selection needs to know of an input format, and the format of `ttonnx simulate`.

Columns have NanoAOD's flat names, such as Jet_pt; Delphes's Jet.PT is Jet_PT.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from ttonnx.core.columns import Columns
from ttonnx.core.objects import LEPTON_FIELDS, MET_FIELDS, VECTOR_FIELDS
from ttonnx.core.validity import checked_tags
from ttonnx.selection.cuts import Selection
from ttonnx.selection.working_points import POINTS, TAGGERS, working_points

NEVER_RUN = -1000.0  # NanoAOD writes -3000; -10, -2 and -1 mark single failed jets
_TRACKER_ETA, _FAILED_JETS = 2.4, 4


class Format:
    """Objects that are already identified, and a flag or a level for each jet's tag."""

    event_number, weight = "event", "genWeight"

    def __init__(self, cuts: Selection, available: Collection[str]) -> None:
        self.cuts, self.available = cuts, available
        self.jets = self.fields(cuts.jets, VECTOR_FIELDS)
        self.flavour = f"{cuts.jets}_hadronFlavour"
        self.muons, self.electrons = cuts.muons, cuts.electrons
        self.met_name = cuts.met or "MET"
        self.tagger = f"{cuts.jets}_btagLevel" if cuts.btag_levels else f"{cuts.jets}_btag"
        self.points: tuple[float, ...] = ()  # the cuts on a tagger that is a score
        self.choose_tagger()

    def choose_tagger(self) -> None:
        cuts = self.cuts
        if cuts.tagger or cuts.era or cuts.threshold is not None:
            self.use_score(cuts.tagger or next(iter(POINTS[cuts.era or "2018"])))

    def use_score(self, tagger: str, run: int = 3) -> None:
        self.tagger = f"{self.cuts.jets}_{TAGGERS.get(tagger, tagger)}"
        if self.cuts.threshold is not None:
            self.points = (self.cuts.threshold,)
        else:
            self.points = self.in_use(working_points(self.cuts.era, tagger, run))

    def in_use(self, points: tuple[float, ...]) -> tuple[float, ...]:
        return points if self.cuts.btag_levels else points[1:2]

    def fields(self, collection: str, names: tuple[str, ...]) -> dict[str, str]:
        """The column of each of an object's fields."""
        return {name: f"{collection}_{name}" for name in names}

    def having(self, collection: str, *names: str) -> list[str]:
        """These columns if all are there, or else none."""
        columns = [f"{collection}_{name}" for name in names]
        return columns if all(column in self.available for column in columns) else []

    def lepton(self, flavour: str) -> dict[str, str]:
        columns = self.fields(flavour, (*LEPTON_FIELDS, "charge"))
        return {k: v for k, v in columns.items() if k != "charge" or v in self.available}

    @property
    def met(self) -> dict[str, str]:
        return self.fields(self.met_name, MET_FIELDS)

    def jet_quality_columns(self) -> list[str]:
        return []

    def lepton_quality_columns(self, flavour: str) -> list[str]:
        return []

    def settled(self, head: Columns) -> Selection:
        """The cuts, with whatever a file's first events must decide for all its chunks."""
        return self.cuts

    def needs_settling(self) -> bool:
        return False

    def good_jets(self, columns: Columns, candidates: np.ndarray) -> np.ndarray:
        return candidates

    def lowest_jet_pt(self, columns: Columns, candidates: np.ndarray) -> Any:
        """The pT cut, for all jets or for each."""
        return self.cuts.jet_pt

    def good_leptons(self, flavour: str, columns: Columns, candidates: np.ndarray) -> np.ndarray:
        return candidates

    def tags(self, columns: Columns, used: np.ndarray) -> np.ndarray:
        stored = columns[self.tagger].floats
        if not self.points:
            return checked_tags(stored, used, self.tagger, self.cuts.btag_levels)
        return self.passed(columns, self.tagger, self.points, used)

    def passed(
        self, columns: Columns, tagger: str, points: tuple[float, ...], used: np.ndarray
    ) -> np.ndarray:
        """How many of `points` each jet's score is above."""
        score = columns[tagger].floats
        seen = score[used & (np.abs(columns[self.jets["eta"]].floats) < _TRACKER_ETA)]
        is_filler = np.isnan(seen) | ((seen <= 0) & (seen == np.rint(seen)))
        is_standard = tagger.removeprefix(f"{self.cuts.jets}_") in TAGGERS.values()
        # The user's own field may be a flag, for which zero is a value.
        if not is_standard:
            is_filler &= seen != 0
        if (seen < NEVER_RUN).any() or (len(seen) >= _FAILED_JETS and is_filler.all()):
            raise ValueError(
                f"{tagger} holds {seen.min():.0f} and no scores: that tagger was never run on "
                "these jets, so choose another `era` or `tagger`"
            )
        count = np.sum([score > np.float32(point) for point in points], axis=0, dtype=np.float32)
        return np.where(np.isnan(score), np.nan, count)

    def choices(self) -> dict[str, Any]:
        """What was decided here, to log and to store."""
        cuts = " / ".join(map(str, self.points))
        return {
            "tagger": self.tagger,
            "threshold": self.points[len(self.points) // 2] if self.points else None,
            "btag": f"{self.tagger} > {cuts}" if self.points else self.tagger,
            "met": self.met_name,
            "muons": self.muons,
        } | dict.fromkeys(("lepton_id", "ecal_gap", "jet_id", "pileup_id"), False)


def refuse_unfilled(name: str, values: np.ndarray, evidence: int, option: str) -> None:
    """An identification that so many good candidates all fail was never computed."""
    if len(values) >= evidence and not (values > 0).any():
        raise ValueError(
            f"{name} is zero or missing for all {len(values):,} candidates, so it was never "
            f"filled; if the objects need no such cut, set `{option}=False`"
        )
