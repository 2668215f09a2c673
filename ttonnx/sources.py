"""Event files of every format, read as named columns in chunks."""

import glob
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import getitem
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import awkward as ak
import numpy as np
import uproot

from ttonnx.catalog import DEFAULT_MODEL
from ttonnx.files import FileError, blaming
from ttonnx.methods import Model, load_model
from ttonnx.selection import Selection
from ttonnx.selector import Selector

CHUNK_SIZE = 100_000


@dataclass(frozen=True)
class InputFile:
    path: str
    tree: str | None = None
    dataset: str = "events"


class Reader(Protocol):
    branches: dict[str, Any]  # column name: where the file keeps it

    def chunks(self, size: int, names: Sequence[str]) -> list[tuple[int, int]]: ...

    def read(self, names: Sequence[str], start: int, stop: int) -> dict[str, ak.Array]: ...


def column_paths(form: ak.forms.Form) -> dict[str, tuple[str, ...]]:
    """Flat names such as Jet_pt for the fields of nested events."""
    paths: dict[str, tuple[str, ...]] = {}
    while not form.is_record and hasattr(form, "content"):
        form = form.content
    for name in form.fields:
        fields = form.content(name).fields
        paths |= {f"{name}_{field}": (name, field) for field in fields} or {name: (name,)}
    return paths


def _ranges(boundaries: Sequence[int], size: int) -> list[tuple[int, int]]:
    """Chunks of about `size` events, cut at the given boundaries where those lie close enough."""
    edges = [0]
    for previous, boundary in pairwise(map(int, boundaries)):
        if boundary - edges[-1] > size and previous > edges[-1]:
            edges.append(previous)
        if boundary - edges[-1] > size:
            # Each piece decompresses the whole basket again, so their number is capped.
            pieces = min(-(-(boundary - edges[-1]) // size), max(4 * CHUNK_SIZE // size, 1))
            edges += np.linspace(edges[-1], boundary, pieces + 1).astype(int).tolist()[1:]
    if edges[-1] < boundaries[-1] or len(edges) == 1:
        edges.append(int(boundaries[-1]))
    return list(pairwise(edges))


class _Tree:
    def __init__(self, tree: Any) -> None:
        self._tree = tree
        # Delphes nests its branches, as Jet/Jet.PT.
        self.branches = {
            key.rpartition("/")[2].replace(".", "_"): key for key in tree.keys(recursive=True)
        }

    def chunks(self, size: int, names: Sequence[str]) -> list[tuple[int, int]]:
        baskets = self._tree[self.branches[names[0]]].entry_offsets
        return _ranges(baskets if self._tree.num_entries else [0], size)

    def read(self, names: Sequence[str], start: int, stop: int) -> dict[str, ak.Array]:
        wanted = [self._tree[self.branches[name]] for name in names]
        known = {id(branch) for branch in wanted}
        arrays = self._tree.arrays(
            filter_branch=lambda branch: id(branch) in known,
            entry_start=start,
            entry_stop=stop,
            how=dict,
        )
        return {name: arrays[branch.name] for name, branch in zip(names, wanted, strict=True)}


class _RNTuple:
    def __init__(self, ntuple: Any) -> None:
        self._ntuple = ntuple
        # uproot's keys() and arrays() take seconds on the 2,000 fields of a NanoAOD.
        paths: list[tuple[str, ...]] = []
        for position, field in enumerate(ntuple.field_records):
            parent = () if field.parent_field_id == position else paths[field.parent_field_id]
            paths.append(parent if field.field_name == "_0" else (*parent, field.field_name))
        self.branches = {"_".join(path): path for path in paths}

    def chunks(self, size: int, names: Sequence[str]) -> list[tuple[int, int]]:
        clusters = [cluster.num_first_entry for cluster in self._ntuple.cluster_summaries]
        return _ranges([*clusters, self._ntuple.num_entries], size)

    def read(self, names: Sequence[str], start: int, stop: int) -> dict[str, ak.Array]:
        fields = {name: reduce(getitem, self.branches[name], self._ntuple) for name in names}
        return {name: f.array(entry_start=start, entry_stop=stop) for name, f in fields.items()}


class _Parquet:
    def __init__(self, path: str) -> None:
        self._path = path
        metadata = ak.metadata_from_parquet(path)
        self._form = metadata["form"]
        self._groups = np.cumsum([0, *metadata["col_counts"]])
        self.branches = column_paths(self._form)

    def chunks(self, size: int, names: Sequence[str]) -> list[tuple[int, int]]:
        return _ranges(self._groups.tolist(), size)

    def read(self, names: Sequence[str], start: int, stop: int) -> dict[str, ak.Array]:
        groups = np.flatnonzero((self._groups[1:] > start) & (self._groups[:-1] < stop))
        if len(groups):
            fields = [".".join(self.branches[name]) for name in names]
            events = ak.from_parquet(self._path, columns=fields, row_groups=set(groups.tolist()))
            events = events[start - self._groups[groups[0]] : stop - self._groups[groups[0]]]
        else:
            events = ak.Array(self._form.length_zero_array())
        return {name: events[self.branches[name]] for name in names}


@contextmanager
def open_events(file: InputFile) -> Iterator[Reader]:
    """Open a file. Any error raised meanwhile comes out as a FileError that names it."""
    with blaming(file.path):
        if Path(file.path).suffix.lower() in (".parquet", ".pq"):
            yield _Parquet(file.path)
            return
        try:
            directory = uproot.open({file.path: None}, array_cache=None)
        except (FileNotFoundError, PermissionError, IsADirectoryError):
            raise
        except (OSError, ValueError) as error:
            raise ValueError(f"unreadable, truncated or not a ROOT file ({error})") from error
        with directory:
            size = directory.file.source.num_bytes
            if size < directory.file.fEND:
                raise ValueError(f"truncated: it has {size:,} of {directory.file.fEND:,} bytes")
            tree = _find_tree(directory, file.tree)
            yield _Tree(tree) if isinstance(tree, uproot.TTree) else _RNTuple(tree)


def _find_tree(directory: Any, name: str | None) -> Any:
    candidates = [name] if name else ["Events", "Delphes"]
    for candidate in candidates:
        if candidate in directory and hasattr(directory[candidate], "num_entries"):
            return directory[candidate]
    keys = directory.keys(cycle=False)
    hint = "; PHYSLITE goes through ttonnx.reconstruct" if "CollectionTree" in keys else ""
    raise ValueError(f"no tree {' or '.join(candidates)} among {keys[:10]}{hint}")


def find_files(
    arguments: Sequence[str | PathLike[str]], tree: str | None = None
) -> list[InputFile]:
    """Expand paths, globs, URLs and coffea filesets in JSON, in the order given."""
    files = []
    for argument in map(str, arguments):
        if argument.lower().endswith(".json"):
            with blaming(argument):
                files += _read_fileset(Path(argument), tree)
        else:
            files += _expand(argument, tree, "events")
    seen = set()
    for file in files:
        identity = (file.path if "://" in file.path else Path(file.path).resolve(), file.tree)
        if identity in seen:
            raise FileError(f"{file.path}: given twice, so its events would count twice")
        seen.add(identity)
    if not files:
        raise FileError(f"{', '.join(map(str, arguments))}: no input files")
    return files


def _expand(pattern: str, tree: str | None, dataset: str) -> list[InputFile]:
    path, separator, inner = pattern.rpartition(".root:")
    if separator and not Path(pattern).exists():
        pattern, tree = f"{path}.root", inner
    paths = [pattern]
    if "://" not in pattern and not Path(pattern).exists() and glob.has_magic(pattern):
        paths = sorted(glob.glob(pattern, recursive=True))
        if not paths:
            raise FileError(f"{pattern}: no file matches")
    return [InputFile(path, tree, dataset) for path in paths]


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"{max(keys, key=keys.count)!r} is listed twice")
    return mapping


def _read_fileset(path: Path, tree: str | None) -> list[InputFile]:
    try:
        fileset = json.loads(path.read_bytes(), object_pairs_hook=_distinct_keys)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from None
    files = []
    try:
        for dataset, entry in fileset.items():
            listed = entry["files"] if isinstance(entry, dict) else entry
            default = entry.get("treename", tree) if isinstance(entry, dict) else tree
            for pattern in [listed] if isinstance(listed, str) else listed:
                inner = listed[pattern] if isinstance(listed, dict) else None
                inner = inner.get("object_path") if isinstance(inner, dict) else inner
                files += _expand(pattern, inner or default, dataset)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(
            'not a coffea fileset: {"dataset": {"files": {"a.root": "Events"}}}'
        ) from error
    return files


def branches(
    file: str | PathLike[str],
    model: Model = DEFAULT_MODEL,
    selection: Selection | None = None,
    tree: str | None = None,
) -> list[str]:
    """The branches of `file` that the selection and the model read."""
    method = load_model(model)
    with open_events(find_files([file], tree)[0]) as reader:
        selector = Selector.for_method(selection, reader.branches, method)
        places = [reader.branches[name] for name in selector.columns]
    return [place if isinstance(place, str) else ".".join(place) for place in places]
