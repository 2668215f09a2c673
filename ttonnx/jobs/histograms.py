"""The standard histograms and the user's: their axes, filling and drawing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import awkward as ak
import hist
import numpy as np

from ttonnx.columnar import lazy
from ttonnx.core.objects import Arrays
from ttonnx.core.topology import TOPOLOGIES, Topology
from ttonnx.methods.base import Spec

_TOP_AXES = {
    "mass": (80, 50, 450, "mass [GeV]"),
    "pt": (60, 0, 600, "$p_T$ [GeV]"),
    "rapidity": (60, -3, 3, "rapidity"),
}
# An axis leaves out its upper edge, and a share may be exactly one.
_UNIT_INTERVAL = (50, 0, 1 + 1e-6)
_SHARES = ("probability", "confidence")


@dataclass(frozen=True)
class Histogram:
    axes: tuple[Any, ...]
    values: Callable[[Any], Sequence[Any]]  # of the events: one array for each axis

    @classmethod
    def checked(cls, name: str, given: Any) -> "Histogram":
        """From (axis, f), ([axes], f), or a list of (axis, f)."""
        if isinstance(given, Sequence) and len(given) == 2 and callable(given[1]):
            if isinstance(given[0], list | tuple):
                return cls(tuple(given[0]), partial(_several, name, tuple(given[0]), given[1]))
            given = [given]
        try:
            axes, functions = zip(*given, strict=True)
            if all(map(callable, functions)) and all(hasattr(axis, "traits") for axis in axes):
                return cls(axes, partial(_each, functions))
        except (TypeError, ValueError):
            pass
        raise TypeError(f"histogram {name!r} must be (axis, f), ([axes], f) or a list of (axis, f)")


def _each(functions: Sequence[Callable[[Any], Any]], events: Any) -> list[Any]:
    return [function(events) for function in functions]


def _several(
    name: str, axes: Sequence[Any], function: Callable[[Any], Any], events: Any
) -> Sequence[Any]:
    values = function(events)
    if isinstance(values, Mapping) and set(values) == {axis.name for axis in axes}:
        return [values[axis.name] for axis in axes]
    if not isinstance(values, list | tuple) or len(values) != len(axes):
        raise TypeError(
            f"histogram {name!r} has {len(axes)} axes, so its function must return as many arrays"
        )
    return values


def _axes(topology: Topology) -> dict[str, tuple[Any, ...]]:
    axes: dict[str, tuple[Any, ...]] = {
        f"{top}_{field}": (*bins, f"{topology.labels[top]} {label}")
        for field, (*bins, label) in _TOP_AXES.items()
        for top in topology.tops
        if field != "mass" or top in topology.sums
    }
    axes |= {
        f"{w}_mass": (80, 0, 240, f"{label} mass [GeV]")
        for w, label in topology.labels.items()
        if w not in topology.tops
    }
    return axes | {"ttbar_mass": (90, 200, 2000, r"$m_{t\bar{t}}$ [GeV]")}


def _field(path: tuple[str, ...], events: Any) -> list[Any]:
    return [getattr(events[("TTbar", *path[:-1])], path[-1])]


def standard_histograms(spec: Spec) -> dict[str, Histogram]:
    """Of the sums of objects; where a model has none, of its parton-level momenta."""
    has_sums = "jet_index" in spec.outputs and spec.topology.sums
    axes = _axes(spec.topology) if has_sums or spec.partons else {}
    paths = {name: (*(() if has_sums else ("parton",)), *name.rsplit("_", 1)) for name in axes}
    for name in (name for name in _SHARES if name in spec.outputs):
        axes[name], paths[name] = (*_UNIT_INTERVAL, name.capitalize()), (name,)
    return {
        name: Histogram(
            (hist.axis.Regular(*bins, name=name, label=label),), partial(_field, paths[name])
        )
        for name, (*bins, label) in axes.items()
    }


def fill(
    wanted: Mapping[str, Histogram], variations: Mapping[str | None, tuple[Any, Any]]
) -> dict[str, Any]:
    """Weighted histograms from {variation: (events, weights)}; the variation None has no axis."""
    kind: Any = hist.Hist
    if any(lazy.is_dask(events) for events, _ in variations.values()):
        from hist.dask import Hist as kind
    names = [name for name in variations if name is not None]
    extra = [hist.axis.StrCategory(names, name="variation")] if names else []
    histograms = {}
    for name, histogram in wanted.items():
        histograms[name] = kind(*histogram.axes, *extra, storage=hist.storage.Weight())
        for variation, (events, weights) in variations.items():
            values = histogram.values(events)
            arrays = [each for each in values if not isinstance(each, str)]
            entries = lazy.concrete(lazy.each_partition(_entries, weights, *arrays))
            weight, *columns = (entries[field] for field in entries.fields)
            filled = [each if isinstance(each, str) else columns.pop(0) for each in values]
            histograms[name].fill(*filled, *[variation] * len(extra), weight=weight)
    return histograms


def _entries(weights: ak.Array, *values: ak.Array) -> ak.Array:
    """Flat tuples: a list fills once for each entry, and None or a masked event not at all."""
    entries = ak.zip(
        [ak.values_astype(weights, np.float64), *values], optiontype_outside_record=True
    )
    while entries.ndim > 1:
        entries = ak.flatten(entries, axis=1)
    return ak.drop_none(entries)


PLOTS = [f"{name}.png" for each in TOPOLOGIES.values() for name in (*_axes(each), *_SHARES)]


def draw(spec: Spec, by_dataset: Mapping[str, Arrays], folder: Path) -> None:
    """From each dataset's [(sum of weights, of squares), bins] of the standard histograms."""
    import mplhep

    from ttonnx.io.figures import figure, plain

    for name, histogram in standard_histograms(spec).items():
        with figure(folder / f"{name}.png", height=4.4) as (ax,):
            for dataset, histograms in by_dataset.items():
                values, variances = histograms[name]
                mplhep.histplot(
                    values,
                    histogram.axes[0].edges,
                    ax=ax,
                    yerr=np.sqrt(variances),
                    label=plain(dataset),
                )
            ax.set(xlabel=histogram.axes[0].label, ylabel="Weighted events")
            if len(by_dataset) > 1:
                ax.legend()
