"""The coffea processor."""

from collections.abc import Callable, Mapping
from typing import Any

import awkward as ak
import numpy as np
from coffea.processor import ProcessorABC

from ttonnx.columnar import lazy
from ttonnx.columnar.nanoevents import Paths, selector_for, solve_events
from ttonnx.core.blocks import Status
from ttonnx.jobs.histograms import Histogram, fill, standard_histograms
from ttonnx.jobs.normalisation import sum_of_weights
from ttonnx.methods.registry import DEFAULT_MODEL, Model, load_model
from ttonnx.selection.cuts import Selection, given_cuts
from ttonnx.selection.selector import Selector

Variation = Callable[[Any, Any, Any], tuple[Any, Any]]


class TTbarProcessor(ProcessorABC):
    """Reconstructs top-quark pairs, and returns for each dataset:

    - `histograms`: weighted `hist` histograms of the reconstructed events.
    - `cutflow`: unweighted counts. `events` is the sum of the causes and `reconstructed`.
    - `sumw`: the sum of generator weights before any skim, from the Runs tree where there is one.
    - `sumw_events`: that of the events that were read; for data, both count the events.
    - `selection`: the set of resolved selections that its files were read with.
    - `cutflows`: with `variations`, a cutflow for each.

    Args:
        model: A name, an exported file, or a `load_model` result. It travels with the processor.
        selection: Changes to the selection that the model was trained with.
        mask: `f(events)` gives the events to keep, such as a trigger. None counts as false.
        weights: `f(events)` gives each event's whole weight. By default the generator weight.
        histograms: More histograms, as `{name: (hist axis, f(events))}`; `events.TTbar` is there.
            For several axes give a list of such pairs, or `([axes], f)` with an `f` that returns
            an array for each.
        variations: `{name: f(events, jets, met)}`, which return the varied `(jets, met)`. Each
            histogram gains the axis `variation`, with "nominal" first. The selection, `mask` and
            `weights` are evaluated again on the varied events.
        threads: 1 by default, because the executor owns the cores.

    Raises:
        TypeError: A histogram, mask or weight has the wrong form.
        ValueError: A branch is missing, or a reconstructed event's weight is not finite.
    """

    def __init__(
        self,
        model: Model = DEFAULT_MODEL,
        *,
        selection: Selection | None = None,
        mask: Callable[[Any], Any] | None = None,
        weights: Callable[[Any], Any] | None = None,
        histograms: Mapping[str, Any] | None = None,
        variations: Mapping[str, Variation] | None = None,
        threads: int = 1,
    ) -> None:
        self._method, self._selection, self._threads = load_model(model), selection, threads
        self._mask, self._weights = mask, weights
        self._histograms = {k: Histogram.checked(k, v) for k, v in (histograms or {}).items()}
        self._variations = dict(variations or {})
        given_cuts(selection)  # a wrong type fails here, and not on a worker
        if "nominal" in self._variations:
            raise ValueError('"nominal" is always filled, so it cannot name a variation')

    def process(self, events: Any) -> dict[str, Any]:
        """The results for one chunk; coffea calls it."""
        selector, paths = selector_for(events, self._selection, self._method)
        weight = selector.format.weight
        if weight in paths:
            generator = ak.values_astype(events[paths[weight]], np.float64)
        else:
            counts = ak.num(events[paths[selector.columns[0]]], axis=1)
            generator = ak.fill_none(ak.ones_like(counts, dtype=np.float64), 1.0)
        filled: dict[str | None, tuple[Any, Any]] = {}
        cutflows = {}
        variations = {
            k: _varied(events, vary, selector, paths) for k, vary in self._variations.items()
        }
        for name, varied in ({"nominal": events} | variations).items():
            # A variation may add fields, such as a `pt` that then counts in place of Delphes's MET.
            columns = (
                (selector, paths)
                if varied is events
                else selector_for(varied, self._selection, self._method)
            )
            solved = solve_events(varied, *columns, self._method, self._threads)
            status = solved["status"]
            if self._mask is not None:
                status = lazy.each_partition(_masked, status, self._mask(varied))
            weights = generator if self._weights is None else self._weights(varied)
            filled[name if variations else None] = (
                ak.with_field(varied, solved["TTbar"], "TTbar"),
                lazy.each_partition(_of_reconstructed, status, weights),
            )
            counts = {c.label(selector.topology): _total(status == c.value) for c in Status}
            cutflows[name] = {"events": _total(status >= 0)} | counts
        own_sum = _total(generator)
        result = {
            "histograms": fill(standard_histograms(self._method.spec) | self._histograms, filled),
            "cutflow": dict(cutflows["nominal"]),  # a copy, since coffea adds results in place
            "sumw": sum_of_weights(events, own_sum, weight),
            "sumw_events": own_sum,
            "selection": {str(selector)},
        } | ({"cutflows": cutflows} if variations else {})
        if lazy.is_dask(events):
            return result  # apply_to_fileset files it under its dataset; a Runner does not
        return {(getattr(events, "metadata", None) or {}).get("dataset", "events"): result}

    def postprocess(self, accumulator: Any) -> Any:
        """Changes nothing; coffea requires it."""
        return accumulator


def _varied(events: Any, vary: Variation, selector: Selector, paths: Paths) -> Any:
    jets, places = selector.cuts.jets, {field: paths[name] for field, name in selector.met.items()}
    if not places:
        return ak.with_field(events, vary(events, events[jets], None)[0], jets)
    collection = places["pt"][0]
    # MET_T1_pt lies in MET as T1_pt, but a variation takes and returns plain pt and phi.
    renamed = {field: path for field, path in places.items() if path[-1].endswith(f"_{field}")}
    met = events[collection]
    for field, path in renamed.items():
        met = ak.with_field(met, events[path], field)
    new_jets, met = vary(events, events[jets], met)
    events = ak.with_field(events, new_jets, jets)
    for field, path in renamed.items():
        events = ak.with_field(events, getattr(met, field), path)
    return events if renamed else ak.with_field(events, met, collection)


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
