"""`attach`: the selection and the reconstruction, on coffea's events."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import awkward as ak

from ttonnx import lazy
from ttonnx.catalog import DEFAULT_MODEL
from ttonnx.engine import solve
from ttonnx.methods import Model, load_model
from ttonnx.methods.base import Method
from ttonnx.objects import Columns
from ttonnx.selection import Selection
from ttonnx.selector import Selector
from ttonnx.sources import column_paths


def attach(
    events: Any,
    model: Model = DEFAULT_MODEL,
    *,
    name: str = "TTbar",
    selection: Selection | None = None,
    threads: int = 1,
    permutations: bool = False,
) -> Any:
    """`events` with the field `name` added; the array that is passed stays as it is.

    It reads the collections as they are now, so jets that were corrected in place count.
    `jet_index` points into the whole, unselected jet collection.
    """
    method = load_model(model)
    selector, paths = selector_for(events, selection, method)
    solved = solve_events(events, selector, paths, method, threads, permutations)
    return ak.with_field(events, solved["TTbar"], name)


def selector_for(
    events: Any, selection: Selection | None, method: Method
) -> tuple[Selector, dict[str, tuple[str, ...]]]:
    """The selection resolved for these events, and where they keep each column."""
    if not (isinstance(events, ak.Array) or lazy.is_dask(events)):
        raise TypeError(
            f"events must be NanoEvents or an awkward array, not {type(events).__name__}"
        )
    paths = column_paths(events.form if lazy.is_dask(events) else events.layout.form)
    selector = Selector.for_method(selection, paths, method)
    selector.log()
    return selector, paths


def solve_events(
    events: Any,
    selector: Selector,
    paths: Mapping[str, tuple[str, ...]],
    method: Method,
    threads: int = 1,
    permutations: bool = False,
) -> Any:
    """{TTbar, status} for each event."""
    compute = partial(
        solve,
        select=selector,
        method=method,
        has_charge=selector.has_charge,
        threads=threads,
        permutations=permutations,
    )
    return lazy.apply(
        partial(_pick, {name: paths[name] for name in selector.columns}), compute, events
    )


def _pick(paths: Mapping[str, tuple[str, ...]], events: ak.Array) -> Columns:
    # Slicing a selected collection costs time for each of its fields, so narrow it first.
    return {name: ak.Array(_narrow(events.layout, path)) for name, path in paths.items()}


def _narrow(layout: ak.contents.Content, path: tuple[str, ...]) -> ak.contents.Content:
    for field in path:
        layout = layout[field]
    return layout
