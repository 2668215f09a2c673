"""The standard histograms: their axes, filling and drawing."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import awkward as ak
import hist
import numpy as np

from ttonnx import lazy
from ttonnx.methods.base import Method

Observable = tuple[Any, Callable[[Any], Any]]  # a hist axis, and a function of the events

_AXES = {
    "top_had_mass": (80, 50, 450, "Hadronic top mass [GeV]"),
    "top_lep_mass": (80, 50, 450, "Leptonic top mass [GeV]"),
    "top_had_pt": (60, 0, 600, "Hadronic top $p_T$ [GeV]"),
    "top_lep_pt": (60, 0, 600, "Leptonic top $p_T$ [GeV]"),
    "top_had_rapidity": (60, -3, 3, "Hadronic top rapidity"),
    "top_lep_rapidity": (60, -3, 3, "Leptonic top rapidity"),
    "w_had_mass": (80, 0, 240, "Hadronic W mass [GeV]"),
    "ttbar_mass": (90, 200, 2000, r"$m_{t\bar{t}}$ [GeV]"),
}
# An axis leaves out its upper edge, and a share may be exactly one.
_UNIT_INTERVAL = (50, 0, 1 + 1e-6)


def standard_observables(method: Method) -> dict[str, Observable]:
    """Of the sums of objects; a model that assigns no jets has its parton-level momenta instead."""

    def getter(*path: str) -> Callable[[Any], Any]:
        return lambda events: getattr(
            events["TTbar"][path[:-1]] if path[:-1] else events["TTbar"], path[-1]
        )

    observables: dict[str, Observable] = {}
    for name, (bins, low, high, label) in _AXES.items():
        path = (*(() if method.assigns_jets else ("parton",)), *name.rsplit("_", 1))
        observables[name] = (
            hist.axis.Regular(bins, low, high, name=name, label=label),
            getter(*path),
        )
    for name, present in (
        ("probability", method.has_scores),
        ("confidence", method.has_confidence),
    ):
        if present:
            axis = hist.axis.Regular(*_UNIT_INTERVAL, name=name, label=name.capitalize())
            observables[name] = axis, getter(name)
    return observables


def fill(
    observables: Mapping[str, Observable], variations: Mapping[str | None, tuple[Any, Any]]
) -> dict[str, Any]:
    """Weighted histograms from {variation: (events, weights)}; the variation None has no axis."""
    kind: Any = hist.Hist
    if any(lazy.is_dask(events) for events, _ in variations.values()):
        from hist.dask import Hist as kind
    names = [name for name in variations if name is not None]
    extra = [hist.axis.StrCategory(names, name="variation")] if names else []
    histograms = {}
    for name, (axis, getter) in observables.items():
        histograms[name] = kind(axis, *extra, storage=hist.storage.Weight())
        for variation, (events, weights) in variations.items():
            pairs = lazy.concrete(lazy.each_partition(_weighted_values, getter(events), weights))
            histograms[name].fill(pairs["0"], *[variation] * len(extra), weight=pairs["1"])
    return histograms


def _weighted_values(values: ak.Array, weights: ak.Array) -> ak.Array:
    """Flat pairs: a list fills once for each entry, and None or a masked event not at all."""
    pairs = ak.zip([values, weights], optiontype_outside_record=True)
    while pairs.ndim > 1:
        pairs = ak.flatten(pairs, axis=1)
    return ak.values_astype(ak.drop_none(pairs), np.float64)


def draw(by_dataset: Mapping[str, Mapping[str, hist.Hist]], folder: Path) -> None:
    import mplhep

    from ttonnx.style import figure, plain

    for name in next(iter(by_dataset.values())):
        with figure(folder / f"{name}.png", height=4.4) as (ax,):
            for dataset, histograms in by_dataset.items():
                errors = np.sqrt(histograms[name].variances())
                mplhep.histplot(
                    histograms[name], ax=ax, yerr=errors, flow="none", label=plain(dataset)
                )
            ax.set_ylabel("Weighted events")
            if len(by_dataset) > 1:
                ax.legend()
