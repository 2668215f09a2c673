"""`attach`: the selection and the reconstruction, on coffea's events."""

from collections.abc import Mapping
from functools import partial, reduce
from operator import getitem
from typing import Any

import awkward as ak
from awkward.contents import Content, NumpyArray

from ttonnx.columnar import lazy
from ttonnx.columnar.engine import solve
from ttonnx.columnar.record import records
from ttonnx.core.columns import Columns, Layouts, column_paths
from ttonnx.methods.base import Method
from ttonnx.methods.registry import DEFAULT_MODEL, Model, load_model
from ttonnx.selection.cuts import Selection, given_cuts, with_cuts
from ttonnx.selection.selector import Selector

Paths = Mapping[str, tuple[str, ...]]


def attach(
    events: Any,
    model: Model = DEFAULT_MODEL,
    *,
    name: str = "TTbar",
    selection: Selection | None = None,
    threads: int = 1,
    permutations: bool = False,
) -> Any:
    """Select each event's objects, reconstruct its top pair, and add the record as a field.

    It reads the collections as they are now, so jets that were corrected in place count.
    `jet_index` points into the whole, unselected jet collection.

    Args:
        events: NanoEvents of NanoAOD or Delphes in any mode, or an awkward array of that shape.
        model: A name, an exported file, or a `load_model` result; it decides the channel.
        name: The new field's name.
        selection: Changes to the selection that the model was trained with.
        threads: 1 by default, because the executor owns the cores.
        permutations: As in `reconstruct`.

    Returns:
        The events with that field, which is None where an event has no answer. The array that
        was passed stays as it is.

    Raises:
        ValueError: A branch is missing or was never filled, or the momenta look like MeV.
    """
    method = load_model(model)
    selector, paths = selector_for(events, selection, method)
    solved = solve_events(events, selector, paths, method, threads, permutations)
    return ak.with_field(events, solved["TTbar"], name)


def selector_for(
    events: Any, selection: Selection | None, method: Method
) -> tuple[Selector, Paths]:
    """The selection resolved for these events, and where they keep each column."""
    if not (isinstance(events, ak.Array) or lazy.is_dask(events)):
        raise TypeError(
            f"events must be NanoEvents or an awkward array, not {type(events).__name__}"
        )
    spec = method.spec
    paths = column_paths(events.form if lazy.is_dask(events) else events.layout)
    cuts = with_cuts(spec.selection, given_cuts(selection))
    selector = Selector(cuts, paths, spec.topology, spec.features, spec.folds > 1)
    selector.log()
    return selector, paths


def solve_events(
    events: Any,
    selector: Selector,
    paths: Paths,
    method: Method,
    threads: int = 1,
    permutations: bool = False,
) -> Any:
    """{TTbar, status} for each event."""
    pick = partial(_pick, {name: paths[name] for name in selector.columns})
    return lazy.apply(pick, partial(_compute, selector, method, threads, permutations), events)


def _pick(paths: Paths, events: ak.Array) -> Layouts:
    # Slicing a selected collection costs time for each of its fields, so narrow it first.
    collections = {path[0]: events.layout[path[0]] for path in paths.values()}
    return {name: reduce(getitem, path[1:], collections[path[0]]) for name, path in paths.items()}


def _compute(
    selector: Selector, method: Method, threads: int, permutations: bool, columns: Columns
) -> Content:
    record = solve(
        columns.n_events,
        lambda start, stop: selector(columns.span(start, stop)),
        method,
        has_charge=selector.has_charge,
        threads=threads,
        permutations=permutations,
    )
    return records({"TTbar": record.layout(), "status": NumpyArray(record.status)})
