"""The output files of `ttonnx run`: written chunk by chunk, and read back."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot
from awkward.contents import Content, IndexedArray

from ttonnx.columnar.flat import flat_columns, nested
from ttonnx.columnar.lazy import with_vectors
from ttonnx.columnar.record import records
from ttonnx.core.errors import FileError, naming, refuse_newer
from ttonnx.core.objects import Arrays
from ttonnx.io.files import IsOurs, writing
from ttonnx.io.inputs import InputFile
from ttonnx.io.parquet import is_parquet, stored_metadata
from ttonnx.io.readers import open_root

FORMAT_VERSION = 2
FORMATS = ("parquet", "root")
IDENTIFIERS = {"run": np.uint32, "luminosityBlock": np.uint32, "event": np.uint64}
RECORD = "TTbar"
_KEY = "ttonnx"


@dataclass(frozen=True)
class Rows:
    identifiers: Arrays  # masked where some files lack one
    records: dict[str, Content]
    dataset: int | None = None  # its position among the metadata's, where there are several

    def __len__(self) -> int:
        return int(self.records[RECORD].length)


def format_of(path: Path) -> str:
    if (suffix := path.suffix.lower()[1:]) not in FORMATS:
        raise FileError(f"{path}: the output must end in .parquet or .root, or in / for a folder")
    return suffix


def _metadata_of(path: Path) -> dict[str, Any]:
    if is_parquet(path):
        return stored_metadata(path).get(_KEY, {})
    with open_root(InputFile(str(path))) as file:
        return json.loads(file[_KEY]) if _KEY in file else {}


def writing_output(target: Path, is_ours: IsOurs = _metadata_of) -> AbstractContextManager[Path]:
    # A draft that a SIGKILL leaves behind must not be picked up by *.root.
    return writing(target, is_ours, "an output", suffix=".part")


def write(path: Path, kind: str, chunks: Iterator[Rows], metadata: dict[str, Any]) -> None:
    metadata = {"format": FORMAT_VERSION} | metadata
    (_write_parquet if kind == "parquet" else _write_root)(path, chunks, metadata)


def _dataset_names(names: list[str], positions: np.ndarray) -> Content:
    return IndexedArray(ak.index.Index64(positions.astype(np.int64)), ak.Array(names).layout)


def _write_parquet(path: Path, chunks: Iterator[Rows], metadata: dict[str, Any]) -> None:
    def table(rows: Rows) -> ak.Array:
        fields = {name: ak.to_layout(values) for name, values in rows.identifiers.items()}
        if rows.dataset is not None:
            fields["dataset"] = _dataset_names(
                metadata["datasets"], np.full(len(rows), rows.dataset)
            )
        return ak.Array(records(fields | rows.records), attrs={_KEY: metadata})

    # Measured floats hardly compress, so the cheapest codec is the right one.
    options = {"compression": "snappy", "parquet_metadata_statistics": False}
    ak.to_parquet_row_groups(map(table, chunks), path, **options)


def _write_root(path: Path, chunks: Iterator[Rows], metadata: dict[str, Any]) -> None:
    with path.open("w+b") as stream, uproot.recreate(stream, compression=uproot.LZ4(1)) as file:
        file[_KEY] = json.dumps(metadata)
        tree = None
        for rows in chunks:
            branches = {name: np.ma.filled(values, 0) for name, values in rows.identifiers.items()}
            if rows.dataset is not None:
                branches["dataset"] = np.full(len(rows), rows.dataset, np.int32)
            for name, layout in rows.records.items():
                branches |= flat_columns(layout, name)
            if tree is None:
                types = {name: values.dtype for name, values in branches.items()}
                # Outgrowing it rewrites the header, in a time that goes with the branches squared.
                tree = file.mktree("Events", types, initial_basket_capacity=100)
            if len(rows):
                tree.extend(branches)


def _from_version_1(metadata: dict[str, Any], fields: dict[str, Content]) -> dict[str, Any]:
    """Its rows do not name their dataset, but its list of files does. Adds to `fields`."""
    names = [file["dataset"] for file in metadata["files"]]
    if len(datasets := list(dict.fromkeys(names))) > 1:
        sizes = [file["events"] for file in metadata["files"]]
        fields["dataset"] = _dataset_names(names, np.repeat(np.arange(len(names)), sizes))
    return metadata | {"datasets": datasets, "channel": "ljets", "variations": []}


def read(path: str | PathLike[str]) -> ak.Array:
    """An output of `ttonnx run`, of any release, as nested records with vector methods.

    Args:
        path: A Parquet file or a ROOT friend tree.

    Returns:
        One row for each input event, with `TTbar` and any variations. `attrs["ttonnx"]` holds the
        file's metadata.

    Raises:
        FileError: The file is damaged, is no such output, or is from a newer ttonnx.
    """
    path = Path(path).expanduser()
    with naming(path):
        if not (metadata := _metadata_of(path)):
            raise ValueError("not an output of `ttonnx run`")
        refuse_newer(metadata["format"], FORMAT_VERSION)
        if is_parquet(path):
            rows = ak.from_parquet(path, highlevel=False)
            fields = {name: rows[name] for name in rows.fields}
        else:
            with open_root(InputFile(str(path))) as file:
                columns = file["Events"].arrays(library="np")
            fields = {name: ak.to_layout(columns[name]) for name in IDENTIFIERS if name in columns}
            if "dataset" in columns:
                fields["dataset"] = _dataset_names(metadata["datasets"], columns["dataset"])
            names = [name.removesuffix("_valid") for name in columns if name.endswith("_valid")]
            fields |= {name: nested(columns, name) for name in names}
        if metadata["format"] == 1:
            metadata = _from_version_1(metadata, fields)
    return ak.Array(with_vectors(records(fields)), attrs={_KEY: metadata})
