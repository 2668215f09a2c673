"""The one path that every interface takes: objects, blocks, method, record."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral

import numpy as np

from ttonnx.columnar.listing import Listing
from ttonnx.columnar.record import Record
from ttonnx.core.blocks import split
from ttonnx.core.objects import Objects
from ttonnx.methods.base import Method

# Events flattened at a time: it bounds working memory, and keeps NumPy's passes in the cache.
SPAN = 50_000


def solve(
    n_events: int,
    objects_of: Callable[[int, int], Objects],
    method: Method,
    *,
    has_charge: bool,
    threads: int = 1,
    permutations: bool = False,
) -> Record:
    """The record's type depends on the arguments, never on the data."""
    if not isinstance(threads, Integral) or isinstance(threads, bool) or threads < 1:
        raise ValueError(f"`threads` must be a whole number, 1 or more, not {threads!r}")
    spec, listing = method.spec, Listing(method.spec, n_events) if permutations else None
    record = Record(spec, n_events, has_charge, listing)
    n_spans = threads * -(-n_events // (SPAN * threads))
    span = max(-(-n_events // max(n_spans, 1)), 1)
    starts = range(0, n_events, span)

    def objects_from(start: int) -> Objects:
        objects = objects_of(start, min(start + span, n_events))
        return objects if "btag_levels" in spec.inputs else objects.with_flags()

    def solve_span(start: int) -> None:
        objects = objects_from(start)
        status, blocks = split(objects, spec.jets, spec.jet_fields, spec.folds)
        record.status[start : start + span] = status
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            record.fill(start, objects, [(block, method(block, permutations)) for block in blocks])

    if listing:
        listing.refuse_too_many(map(objects_from, starts))
    if threads == 1:
        for start in starts:
            solve_span(start)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(solve_span, starts))
    return record
