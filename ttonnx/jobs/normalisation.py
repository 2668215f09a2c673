"""The sum of generator weights before any skim, for the events that a processor is given.

Each chunk takes its share of its file's sum in the Runs tree, so any chunking counts a file once.
coffea has no public way to ask which file events came from; the tests watch over these three.
"""

from typing import Any

import awkward as ak

from ttonnx.columnar import lazy
from ttonnx.io.inputs import InputFile, find_files
from ttonnx.io.readers import generated_weight, open_events


def sum_of_weights(events: Any, own_sum: Any, weight: str) -> Any:
    """`own_sum` is that of the events at hand, which stands where there is no Runs tree."""
    if lazy.is_dask(events):
        import dask

        shares = [dask.delayed(_of_partition)(weight, *each) for each in _partitions(events)]
        return dask.delayed(_added)(shares, own_sum) if shares else own_sum
    share = None if lazy.is_typetracer(events) else _of_chunk(events)
    return own_sum if share is None else share


def _share(generated: float | None, n_events: int, of: int) -> float | None:
    return None if generated is None else generated * (n_events / of if of else 1)


def _of_chunk(events: ak.Array) -> float | None:
    factory = events.attrs.get("@events_factory")
    handle = getattr(factory, "file_handle", None)  # a file, or one of its directories
    directory = getattr(getattr(handle, "file", handle), "root_directory", None)
    if directory is None:
        return None
    from coffea.nanoevents.util import key_to_tuple

    _, tree, span = key_to_tuple(factory._partition_key)
    start, stop = map(int, span.split("-"))
    return _share(generated_weight(directory), stop - start, directory[tree].num_entries)


def _partitions(events: Any) -> list[tuple[Any, ...]]:
    """The arguments of `_of_partition`; uproot gives entries, or else a step and their number."""
    return [
        (bool(layer.io_func.allow_read_errors_with_report), *each)
        for layer in events.dask.layers.values()
        if hasattr(getattr(layer, "io_func", None), "allow_read_errors_with_report")
        for each in layer.inputs
        if isinstance(each, tuple) and len(each) == 5
    ]


def _of_partition(
    weight: str, tolerant: bool, path: str, tree: str, start: int, stop: int, are_entries: bool
) -> tuple[float, bool]:
    """Its share and True, or without a Runs tree its own sum and False."""
    file: InputFile = find_files([path], tree)[0]
    try:
        with open_events(file) as reader:
            size = reader.n_events
            if not are_entries:
                if size == 0 and start > 0:
                    return 0.0, False
                step = -(-size // stop)
                start, stop = min(start * step, size), min((start + 1) * step, size)
            if (
                share := _share(generated_weight(reader.directory), stop - start, size)
            ) is not None:
                return share, True
            if weight not in reader.branches:
                return stop - start, False
            return float(reader.read([weight], start, stop)[weight].values.sum(dtype=float)), False
    except ValueError:
        if tolerant:  # coffea leaves this file's events out too
            return 0.0, False
        raise


def _added(shares: list[tuple[float, bool]], own_sum: float) -> float:
    return (
        sum(share for share, _ in shares) if any(from_runs for _, from_runs in shares) else own_sum
    )
