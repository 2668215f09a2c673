"""Which values can be measurements, and which are padding, sentinels or the wrong unit."""

import numpy as np

from ttonnx.core.objects import MEDIUM_LEVEL, TIGHT_LEVEL, VECTOR_FIELDS, Arrays, Objects

BEAM_ENERGY = 7000.0
# Open intervals. Rounding leaves some light jets a slightly negative mass.
_LIMITS = {"pt": (1e-3, 2 * BEAM_ENERGY), "eta": (-9.5, 9.5), "phi": (-7.0, 7.0)}
_LIGHTEST, _HEAVY = -1.0, 500.0
# One huge value is a mismeasurement; this many, if they are the majority, are a unit.
_MEV_EVIDENCE = {"jet": 3, "lepton": 5, "missing": 10}


def is_padding(pt: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Objects that only fill a list: a negative pT beside a measured η is damage instead."""
    padding = pt <= 0
    if padding.any():
        padding &= (pt == 0) | (eta == pt) | (eta == 0) | (np.abs(eta) >= _LIMITS["eta"][1])
    return padding


def checked_tags(tags: np.ndarray, used: np.ndarray, name: str, levels: bool) -> np.ndarray:
    seen = tags[used]
    seen = seen[~np.isnan(seen)]
    if ((seen != np.rint(seen)) | (seen < 0) | (seen > (TIGHT_LEVEL if levels else 1))).any():
        raise TypeError(
            f"{name} must count the working points that each jet passes, 0 to {TIGHT_LEVEL}"
            if levels
            else f"{name} must be true or false for each jet, but it looks like a b-tag score: "
            "compare it with a working point, as in jets.btagDeepFlavB > 0.2783"
        )
    return tags


def is_tagged(tags: np.ndarray, levels: bool) -> np.ndarray:
    return tags >= (MEDIUM_LEVEL if levels else 1)


def _within(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return (values > low) & (values < high)


def _physical(fields: Arrays) -> np.ndarray:
    pt, eta, phi = (_within(fields[name], *limits) for name, limits in _LIMITS.items())
    return pt & eta & phi


def _too_heavy(jets: Arrays) -> np.ndarray:
    return (jets["mass"] > _HEAVY) & (jets["mass"] > jets["pt"])


def unsound_events(objects: Objects, used: np.ndarray, features: tuple[str, ...]) -> np.ndarray:
    """Events in which a lepton, the missing momentum or a `used` jet is no measurement."""
    jets = objects.jets
    sound_jets = _physical(jets) & _within(jets["mass"], _LIGHTEST, _LIMITS["pt"][1])
    sound_jets &= ~_too_heavy(jets)
    for name in features:
        if name not in VECTOR_FIELDS:
            sound_jets &= np.abs(jets[name]) < 1e37
    sound = np.logical_and.reduce(_physical(objects.leptons))
    if objects.met:
        sound &= (objects.met["pt"] >= 0) & (objects.met["pt"] < _LIMITS["pt"][1])
        sound &= _within(objects.met["phi"], *_LIMITS["phi"])
    sound[objects.jet_event[np.flatnonzero(used > sound_jets)]] = False
    if not sound[objects.has_leptons].all():
        _refuse_mev(objects)
    return ~sound


def _refuse_mev(objects: Objects) -> None:
    jets, selected = objects.jets, objects.has_leptons
    for name, quantity, huge in (
        ("jet", "momenta", _within(jets["pt"], BEAM_ENERGY, 1e37)[objects.jet_used]),
        ("jet", "masses", (_too_heavy(jets) & (jets["mass"] < 1e37))[objects.jet_used]),
        ("lepton", "momenta", _within(objects.leptons["pt"], BEAM_ENERGY, 1e37)[:, selected]),
        (
            "missing",
            "momenta",
            _within(objects.met.get("pt", selected), BEAM_ENERGY, 1e37)[selected],
        ),
    ):
        if (count := np.count_nonzero(huge)) >= _MEV_EVIDENCE[name] and 2 * count > huge.size:
            raise ValueError(
                f"most {name} {quantity} are so large that they look like MeV; "
                "ttonnx takes GeV: divide pt and mass by 1000"
            )
