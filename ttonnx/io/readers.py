"""Event files of every format, read as named columns in chunks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import pairwise
from operator import getitem
from os import PathLike
from pathlib import Path
from typing import Any

import awkward as ak
import fsspec
import numpy as np
import uproot

from ttonnx.core.columns import Columns, column_paths
from ttonnx.core.errors import naming
from ttonnx.io.inputs import DEFAULT_TREES, InputFile, find_files
from ttonnx.io.parquet import is_parquet
from ttonnx.methods.base import Spec
from ttonnx.methods.registry import DEFAULT_MODEL, Model, load_model
from ttonnx.selection.cuts import Selection, given_cuts, with_cuts
from ttonnx.selection.selector import Selector

CHUNK_SIZE = 100_000
_HEAD = 10_000
_PACKAGES = {
    "root": "fsspec-xrootd and xrootd",
    "http": "aiohttp",
    "https": "aiohttp",
    "s3": "s3fs",
}


class Reader:
    branches: dict[str, Any]  # column name: where the file keeps it
    n_events: int
    directory: Any = None  # of a ROOT file

    def boundaries(self, name: str) -> Sequence[int]:
        """Where the file's own blocks of this column begin and end."""
        raise NotImplementedError

    def arrays(self, names: Sequence[str], start: int, stop: int) -> dict[str, ak.Array]:
        raise NotImplementedError

    def read(self, names: Sequence[str], start: int, stop: int) -> Columns:
        arrays = self.arrays(list(dict.fromkeys(names)), start, stop)
        return Columns({name: array.layout for name, array in arrays.items()})

    def chunks(self, size: int, names: Sequence[str]) -> list[tuple[int, int]]:
        return chunk_ranges(self.boundaries(names[0]) if self.n_events else [0], size)

    def selector(self, cuts: Selection, spec: Spec) -> Selector:
        needs = spec.topology, spec.features, spec.folds > 1
        selector = Selector(cuts, self.branches, *needs)
        if not selector.format.needs_settling():
            return selector
        head = self.read([selector.format.tagger], 0, min(_HEAD, self.n_events))
        return Selector(selector.format.settled(head), self.branches, *needs)


def chunk_ranges(boundaries: Sequence[int], size: int) -> list[tuple[int, int]]:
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


class _Tree(Reader):
    def __init__(self, tree: Any) -> None:
        self._tree, self.n_events = tree, tree.num_entries
        # Delphes nests its branches, as Jet/Jet.PT.
        self.branches = {
            key.rpartition("/")[2].replace(".", "_"): key for key in tree.keys(recursive=True)
        }

    def boundaries(self, name: str) -> Sequence[int]:
        return self._tree[self.branches[name]].entry_offsets

    def arrays(self, names: Sequence[str], start: int, stop: int) -> dict[str, ak.Array]:
        wanted = [self._tree[self.branches[name]] for name in names]
        known = {id(branch) for branch in wanted}
        arrays = self._tree.arrays(
            filter_branch=lambda branch: id(branch) in known,
            entry_start=start,
            entry_stop=stop,
            how=dict,
        )
        return {name: arrays[branch.name] for name, branch in zip(names, wanted, strict=True)}


class _RNTuple(Reader):
    def __init__(self, ntuple: Any) -> None:
        self._ntuple, self.n_events = ntuple, ntuple.num_entries
        # uproot's keys() and arrays() take seconds on the 2,000 fields of a NanoAOD.
        paths: list[tuple[str, ...]] = []
        for position, field in enumerate(ntuple.field_records):
            parent = () if field.parent_field_id == position else paths[field.parent_field_id]
            paths.append(parent if field.field_name == "_0" else (*parent, field.field_name))
        self.branches = {"_".join(path): path for path in paths}

    def boundaries(self, name: str) -> Sequence[int]:
        return [*(each.num_first_entry for each in self._ntuple.cluster_summaries), self.n_events]

    def arrays(self, names: Sequence[str], start: int, stop: int) -> dict[str, ak.Array]:
        fields = {name: reduce(getitem, self.branches[name], self._ntuple) for name in names}
        return {name: f.array(entry_start=start, entry_stop=stop) for name, f in fields.items()}


class _Parquet(Reader):
    def __init__(self, path: str) -> None:
        self._path = path
        metadata = ak.metadata_from_parquet(path)
        self._form = metadata["form"]
        self._groups = np.cumsum([0, *metadata["col_counts"]])
        self.branches, self.n_events = column_paths(self._form), int(self._groups[-1])

    def boundaries(self, name: str) -> Sequence[int]:
        return self._groups.tolist()

    def arrays(self, names: Sequence[str], start: int, stop: int) -> dict[str, ak.Array]:
        groups = np.flatnonzero((self._groups[1:] > start) & (self._groups[:-1] < stop))
        if len(groups):
            fields = [".".join(self.branches[name]) for name in names]
            events = ak.from_parquet(self._path, columns=fields, row_groups=set(groups.tolist()))
            events = events[start - self._groups[groups[0]] : stop - self._groups[groups[0]]]
        else:
            events = ak.Array(self._form.length_zero_array())
        return {name: events[self.branches[name]] for name in names}


def _require_driver(url: str) -> None:
    protocol = url.rpartition("::")[2].partition("://")[0]
    try:
        fsspec.get_filesystem_class(protocol)
    except (ImportError, ValueError) as error:
        hint = f"install {_PACKAGES[protocol]}" if protocol in _PACKAGES else error
        raise ValueError(f"{protocol}:// cannot be read here: {hint}") from None


@contextmanager
def open_root(file: InputFile) -> Iterator[Any]:
    # fsspec would take "::" in a local name for a chain of protocols.
    local = {"handler": uproot.MultithreadedFileSource, "use_threads": False}
    try:
        directory = uproot.open(
            {file.path: None}, array_cache=None, **({} if file.is_remote else local)
        )
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except (OSError, ValueError) as error:
        raise ValueError(f"unreadable, truncated or not a ROOT file ({error})") from error
    with directory:
        size = directory.file.source.num_bytes
        if size < directory.file.fEND:
            raise ValueError(f"truncated: it has {size:,} of {directory.file.fEND:,} bytes")
        yield directory


@contextmanager
def open_events(file: InputFile) -> Iterator[Reader]:
    """Open a file. Any error raised meanwhile comes out as a FileError that names it."""
    with naming(file.path):
        if file.is_remote:
            _require_driver(file.path)
        elif Path(file.path).is_dir():
            raise ValueError(f"a folder, not a file: give its files, as in '{file.path}/*.root'")
        if is_parquet(file.name):
            yield _Parquet(file.path)
            return
        with open_root(file) as directory:
            tree = _find_tree(directory, file.tree)
            reader = _Tree(tree) if isinstance(tree, uproot.TTree) else _RNTuple(tree)
            reader.directory = directory
            yield reader


def _find_tree(directory: Any, name: str | None) -> Any:
    candidates = [name] if name else DEFAULT_TREES
    for candidate in candidates:
        if candidate in directory and hasattr(directory[candidate], "num_entries"):
            return directory[candidate]
    keys = directory.keys(cycle=False)
    hint = "; PHYSLITE goes through ttonnx.reconstruct" if "CollectionTree" in keys else ""
    raise ValueError(f"no tree {' or '.join(candidates)} among {keys[:10]}{hint}")


def generated_weight(directory: Any) -> float | None:
    """The sum of weights before any skim, from NanoAOD's Runs tree, if the file has it."""
    if directory is not None and "Runs" in directory:
        for name in {"genEventSumw", "genEventSumw_"} & set(directory["Runs"].keys()):
            return float(ak.sum(directory["Runs"][name].array()))
    return None


def branches(
    file: str | PathLike[str],
    model: Model = DEFAULT_MODEL,
    selection: Selection | None = None,
    tree: str | None = None,
) -> list[str]:
    """The branches of a file that the selection and the model read.

    Args:
        file: A path or a URL.
        model: A name, an exported file, or a `load_model` result.
        selection: Changes to the model's own selection.
        tree: The tree's name, if it is neither Events nor Delphes.

    Returns:
        The names as the file spells them, such as "Jet_pt".

    Raises:
        FileError: The file cannot be read, or lacks a branch that is needed.
    """
    return branches_of(find_files([file], tree)[0], load_model(model).spec, given_cuts(selection))


def branches_of(file: InputFile, spec: Spec, changes: dict[str, Any]) -> list[str]:
    cuts = with_cuts(spec.selection, changes)
    with open_events(file) as reader:
        places = [reader.branches[name] for name in reader.selector(cuts, spec).columns]
    return [place if isinstance(place, str) else ".".join(place) for place in places]
