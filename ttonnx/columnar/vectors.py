"""coffea's vector methods for the record."""

from typing import Any

import awkward as ak
import numpy as np
from coffea.nanoevents.methods import candidate
from vector import Vector4D


def _combine(ufunc: np.ufunc, method: str, inputs: list[Any], options: dict[str, Any]) -> Any:
    """coffea adds a Jet only to other charged objects; this adds any two four-vectors."""
    if method != "__call__" or not all(isinstance(each, Vector4D) for each in inputs):
        return NotImplemented
    one, other = inputs
    parts = {axis: ufunc(getattr(one, axis), getattr(other, axis)) for axis in "xyzt"}
    return ak.zip(parts, with_name="LorentzVector", behavior=one.behavior)


BEHAVIOR = candidate.behavior | {
    (ufunc, name): _combine
    for ufunc in (np.add, np.subtract)
    for name in ("PtEtaPhiMLorentzVector", "LorentzVector")
}
