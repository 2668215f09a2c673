"""The coffea processor."""

from collections.abc import Callable, Mapping
from typing import Any

import awkward as ak
import numpy as np
from coffea.processor import ProcessorABC

from ttonnx import lazy
from ttonnx.blocks import Status
from ttonnx.catalog import DEFAULT_MODEL
from ttonnx.histograms import Observable, fill, standard_observables
from ttonnx.methods import Model, load_model
from ttonnx.nanoevents import selector_for, solve_events
from ttonnx.selection import Selection

Variation = Callable[[Any, Any, Any], tuple[Any, Any]]


class TTbarProcessor(ProcessorABC):
    """Reconstructs top-quark pairs, and returns for each dataset:

    - `histograms`: weighted `hist` histograms of the reconstructed events.
    - `cutflow`: unweighted counts. `events` is the sum of the causes and `reconstructed`.
    - `sumw`: the sum of generator weights before any selection; for data, the number of events.
    - `selection`: the set of resolved selections that its files were read with.
    - `cutflows`: with `variations`, a cutflow for each.

    Args:
        model: A name, an exported file, or a `load_model` result. It travels with the processor.
        mask: `f(events)` gives the events to keep, such as a trigger. None counts as false.
        weights: `f(events)` gives each event's whole weight. By default the generator weight.
        histograms: More histograms, as `{name: (hist axis, f(events))}`; `events.TTbar` is there.
        variations: `{name: f(events, jets, met)}`, which return the varied `(jets, met)`. Each
            histogram gains the axis `variation`, with "nominal" first. The selection, `mask` and
            `weights` are evaluated again on the varied events.
    """

    def __init__(
        self,
        model: Model = DEFAULT_MODEL,
        *,
        selection: Selection | None = None,
        mask: Callable[[Any], Any] | None = None,
        weights: Callable[[Any], Any] | None = None,
        histograms: Mapping[str, Observable] | None = None,
        variations: Mapping[str, Variation] | None = None,
        threads: int = 1,
    ) -> None:
        self._method, self._selection, self._threads = load_model(model), selection, threads
        self._mask, self._weights = mask, weights
        self._histograms, self._variations = dict(histograms or {}), dict(variations or {})
        if "nominal" in self._variations:
            raise ValueError('"nominal" is always filled, so it cannot name a variation')

    def process(self, events: Any) -> dict[str, Any]:
        selector, paths = selector_for(events, self._selection, self._method)
        if selector.weight in paths:
            generator = ak.values_astype(events[paths[selector.weight]], np.float64)
        else:
            counts = ak.num(events[paths[selector.columns[0]]], axis=1)
            generator = ak.fill_none(ak.ones_like(counts, dtype=np.float64), 1.0)
        filled: dict[str | None, tuple[Any, Any]] = {}
        cutflows = {}
        for name, varied in self._varied(events, *selector.collections).items():
            solved = solve_events(varied, selector, paths, self._method, self._threads)
            status = solved["status"]
            if self._mask is not None:
                status = lazy.each_partition(_masked, status, self._mask(varied))
            weights = generator if self._weights is None else self._weights(varied)
            weights = lazy.each_partition(_of_reconstructed, status, weights)
            filled[name if self._variations else None] = (
                ak.with_field(varied, solved["TTbar"], "TTbar"),
                weights,
            )
            counts = {cause.name: _total(status == cause.value) for cause in Status}
            cutflows[name] = {"events": _total(status >= 0)} | counts
        result = {
            "histograms": fill(standard_observables(self._method) | self._histograms, filled),
            "cutflow": dict(cutflows["nominal"]),  # a copy, since coffea adds results in place
            "sumw": _total(generator),
            "selection": {str(selector)},
        } | ({"cutflows": cutflows} if self._variations else {})
        if lazy.is_dask(events):
            return result  # apply_to_fileset files it under its dataset; a Runner does not
        return {(getattr(events, "metadata", None) or {}).get("dataset", "events"): result}

    def _varied(self, events: Any, jets: str, met: str) -> dict[str, Any]:
        varied = {"nominal": events}
        for name, vary in self._variations.items():
            new_jets, new_met = vary(events, events[jets], events[met])
            varied[name] = ak.with_field(ak.with_field(events, new_jets, jets), new_met, met)
        return varied

    def postprocess(self, accumulator: Any) -> Any:
        return accumulator


def _total(values: Any) -> Any:
    total = ak.sum(lazy.concrete(values))
    return total if lazy.is_dask(values) else total.item()


def _per_event(values: Any, name: str) -> ak.Array:
    array = ak.Array(values)
    if array.ndim != 1 or array.fields:
        raise TypeError(f"{name} must give one value for each event, not {array.type.content}")
    return array


def _masked(status: ak.Array, mask: Any) -> ak.Array:
    mask = ak.fill_none(_per_event(mask, "mask"), False)
    if getattr(mask.type.content, "primitive", None) != "bool":
        raise TypeError(f"mask must give true or false, not {mask.type.content}")
    return ak.where(mask, status, Status.masked.value)


def _of_reconstructed(status: ak.Array, weights: Any) -> ak.Array:
    weights = ak.fill_none(_per_event(weights, "weights"), np.nan)
    kept = ak.mask(weights, status == Status.reconstructed.value)
    if not lazy.is_typetracer(kept) and not ak.all(np.isfinite(kept)):
        raise ValueError("a reconstructed event has a weight that is None, NaN or infinite")
    return kept
