"""The one path that every interface takes: columns, objects, blocks, method, record."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral

import awkward as ak
import numpy as np

from ttonnx.blocks import split
from ttonnx.methods.base import Method
from ttonnx.objects import Columns, Objects
from ttonnx.record import Record

# Events flattened at a time: it bounds working memory, and keeps NumPy's passes in the cache.
SPAN = 50_000

# Freeing one large block teaches glibc to keep freed memory, which saves paging in every span's.
np.empty(2**25 - 2**16, np.uint8)


def solve(
    columns: Columns,
    select: Callable[[Columns], Objects],
    method: Method,
    *,
    has_charge: bool,
    threads: int = 1,
    permutations: bool = False,
) -> ak.Array:
    """For each event {TTbar, status}; the type depends on the arguments, never on the data."""
    if not isinstance(threads, Integral) or isinstance(threads, bool) or threads < 1:
        raise ValueError(f"threads must be a whole number, 1 or more, not {threads!r}")
    if permutations and not method.has_scores:
        raise ValueError(f"{method.name} does not score permutations")
    n_events = len(next(iter(columns.values())))
    record = Record(method, n_events, has_charge, permutations)
    n_spans = threads * -(-n_events // (SPAN * threads))
    span = max(-(-n_events // max(n_spans, 1)), 1)

    def solve_span(start: int) -> None:
        whole = span >= n_events
        objects = select(
            columns if whole else {k: v[start : start + span] for k, v in columns.items()}
        )
        status, blocks = split(
            objects, method.min_jets, method.max_jets, method.tags_first, method.folds
        )
        record.status[start : start + span] = status
        answers = [(block, method(block, permutations)) for block in blocks]
        record.fill(start, answers, objects.charge)

    starts = range(0, n_events, span)
    if threads == 1:
        for start in starts:
            solve_span(start)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(solve_span, starts))
    fields = [record.to_awkward().layout, ak.contents.NumpyArray(record.status)]
    return ak.Array(ak.contents.RecordArray(fields, ["TTbar", "status"]))
