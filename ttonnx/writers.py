"""Output files, written chunk by chunk."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot

from ttonnx.files import FileError

FORMAT_VERSION = 1

Writer = Callable[[Path, Iterator[ak.Array], dict[str, Any]], None]


def writer_for(path: Path) -> Writer:
    writers = {".parquet": _write_parquet, ".root": _write_root}
    if path.suffix.lower() not in writers:
        raise FileError(f"{path}: the output must end in .parquet or .root")
    return writers[path.suffix.lower()]


def _write_parquet(path: Path, chunks: Iterator[ak.Array], metadata: dict[str, Any]) -> None:
    attrs = {"ttonnx": {"format": FORMAT_VERSION} | metadata}
    # Measured floats hardly compress, so the cheapest codec is the right one.
    ak.to_parquet_row_groups(
        (ak.Array(chunk.layout, attrs=attrs) for chunk in chunks),
        path,
        compression="snappy",
        parquet_metadata_statistics=False,
    )


def _branches(name: str, array: ak.Array) -> Iterator[tuple[str, np.ndarray]]:
    """A missing value is NaN, or -1 for an index, so that it cannot pass for a measurement."""
    for field in array.fields:
        yield from _branches(f"{name}_{field}".lstrip("_"), array[field])
    if not array.fields:
        values = ak.to_numpy(array)
        yield name, np.ma.filled(values, {"f": np.nan, "i": -1}.get(values.dtype.kind, 0))


def _write_root(path: Path, chunks: Iterator[ak.Array], metadata: dict[str, Any]) -> None:
    with path.open("w+b") as stream, uproot.recreate(stream, compression=uproot.LZ4(1)) as file:
        file["ttonnx"] = json.dumps({"format": FORMAT_VERSION} | metadata)
        tree = None
        for chunk in chunks:
            branches = dict(_branches("", chunk))
            branches["TTbar_valid"] = ~ak.to_numpy(ak.is_none(chunk["TTbar"]))
            if tree is None:
                tree = file.mktree(
                    "Events", {name: values.dtype for name, values in branches.items()}
                )
            if len(chunk):
                tree.extend(branches)
