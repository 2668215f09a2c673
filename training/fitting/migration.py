"""Training folders of format version 1, as version 2 has them.

Their recipes need no change: each is one with no further `inputs` or `heads`.
"""

from typing import Any

import numpy as np

from ttonnx.core.objects import Arrays
from ttonnx.training.networks.estimator import LOGIT_KNOTS, MAX_LOGIT, MAX_RAPIDITY, SPECTRUM_KNOTS
from ttonnx.training.networks.maps import straight_lines
from ttonnx.training.recipe import Recipe

_ASKED_FOR = ("model", "init", "features", "folds", "seed", "epochs", "max_events")


def recipe_of_version_1_job(repeated: Recipe, stored: dict[str, Any]) -> Recipe:
    """An unfinished job keeps the defaults that it began with; its options must still agree."""
    options = {key: value for key, value in repeated.as_dict().items() if key in _ASKED_FOR}
    kept = {key: value for key, value in stored.items() if key not in _ASKED_FOR}
    return Recipe.checked(kept | options | {"selection": repeated.as_dict()["selection"]})


def _weights(arrays: Arrays) -> Arrays:
    """Scale factors become spectrum maps that are straight lines."""
    if "estimator/top_mass" not in arrays:
        return arrays
    pt_scale, mass_scale = arrays["estimator/pt_scale"], float(arrays["estimator/mass_scale"])
    threshold = 2 * float(arrays["estimator/top_mass"])
    slope, offset = arrays["estimator/logit_line"]
    spectrum = straight_lines(
        [0, 0, 0, 0, *[-MAX_RAPIDITY] * 3],
        SPECTRUM_KNOTS,
        np.array([*pt_scale, mass_scale, 1, 1, 1]),
        np.array([0, 0, 0, (mass_scale - 1) * threshold, 0, 0, 0]),
    )
    maps = {
        "spectrum": spectrum,
        "calibration": straight_lines([-MAX_LOGIT], LOGIT_KNOTS, slope, offset),
    }
    return arrays | {
        f"{m}/{name}": table[None] for m, tables in maps.items() for name, table in tables.items()
    }


def model_from_version_1(groups: dict[str, Arrays]) -> dict[str, Arrays]:
    check = {
        f"{n_jets}/{name}": events[field].astype(np.int64 if field == "number" else np.float32)
        for n_jets, events in groups["check"].items()
        for name, field in {
            "jets": "jets",
            "lepton": "lepton",
            "met": "met",
            "event_number": "number",
        }.items()
    }
    return {name: _weights(arrays) for name, arrays in groups.items()} | {"check": check}


def checkpoint_from_version_1(groups: dict[str, Arrays]) -> dict[str, Arrays]:
    """The optimiser starts afresh, since its moments were stored without their names."""
    return {name: _weights(groups[name]) for name in ("latest", "best")} | {"optimizer": {}}
