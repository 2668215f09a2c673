"""From what a user types to a list of distinct input files."""

import glob
import hashlib
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from ttonnx.core.errors import FileError, naming, public
from ttonnx.io.files import read_text

DEFAULT_TREES = ("Events", "Delphes")
DEFAULT_DATASET = "events"
_LISTS = (".txt", ".list", ".lst")
_LOCAL = re.compile(r"^(?:\w*cache::)*(?:file|local):(?://(?:localhost(?=/))?)?")
_TREE_IN_URL = re.compile(r"(.*\.root[^/:?]*)(\?.*?)??:([\w/;]+)(\?.*)?")
_SAMPLED_BYTES = 2**16


@dataclass(frozen=True, repr=False)
class InputFile:
    path: str  # a plain local path, or a URL
    tree: str | None = None
    dataset: str = DEFAULT_DATASET

    def __repr__(self) -> str:
        return self.name

    @property
    def is_remote(self) -> bool:
        return "://" in self.path

    @property
    def name(self) -> str:
        """The only form in which a path may be shown or stored."""
        return public(self.path)

    @property
    def base_name(self) -> str:
        """What a model remembers of a file that it learned from."""
        return self.name.rpartition("/")[2]

    @property
    def location(self) -> str:
        """The same for every spelling of one place."""
        if not self.is_remote:
            return os.path.realpath(self.path)
        scheme, _, rest = self.name.rpartition("::")[2].partition("://")
        return f"{scheme.lower()}://{re.sub('/+', '/', rest)}"

    @property
    def other_tree(self) -> str:
        """The tree's name, unless it would be found anyway."""
        name = (self.tree or "").strip("/").partition(";")[0]
        return "" if name in DEFAULT_TREES else name

    def identity(self) -> tuple[object, ...]:
        if self.is_remote or not os.path.exists(self.path):
            return self.location, self.other_tree
        status = os.stat(self.path)
        return status.st_dev, status.st_ino or self.location, self.other_tree

    def fingerprint(self) -> str:
        """Changes when the file does. ROOT's UUID and Parquet's footer lie at the two ends."""
        import fsspec

        with naming(self.path):
            with (
                fsspec.open(self.path, cache_type="none")
                if self.is_remote
                else open(self.path, "rb") as file
            ):
                digest, size = hashlib.sha256(file.read(_SAMPLED_BYTES)), file.seek(0, os.SEEK_END)
                file.seek(max(size - _SAMPLED_BYTES, 0))
                digest.update(file.read())
            modified = 0 if self.is_remote else os.stat(self.path).st_mtime_ns
        return f"{size}-{modified}-{digest.hexdigest()[:16]}"


def find_files(
    arguments: Sequence[str | PathLike[str]], tree: str | None = None
) -> list[InputFile]:
    """Expand paths, globs, URLs, lists of them and coffea filesets, in the order given."""
    files = []
    for argument in map(str, arguments):
        suffix = Path(public(argument).lower().removesuffix(".gz")).suffix
        if suffix not in (".json", *_LISTS):
            files += _expand(argument, tree, DEFAULT_DATASET)
            continue
        with naming(argument):
            text = read_text(Path(_plain(argument)), "a list of files")
            files += _from_fileset(text, tree) if suffix == ".json" else _from_list(text, tree)
    seen: dict[tuple[object, ...], InputFile] = {}
    for file in files:
        if (first := seen.setdefault(file.identity(), file)) is not file:
            also = f" (also as {first.name})" * (first.name != file.name)
            raise FileError(f"{file.name}: given twice{also}, so its events would count twice")
    if not files:
        raise FileError(f"{public(', '.join(map(str, arguments)))}: no input files")
    return files


def _plain(path: str) -> str:
    if os.path.exists(path):
        return path
    path = _LOCAL.sub("", path)
    return path if "://" in path else os.path.expanduser(path)


def _expand(pattern: str, tree: str | None, dataset: str) -> list[InputFile]:
    pattern = _plain(pattern)
    if "://" in pattern:
        if parts := _TREE_IN_URL.fullmatch(pattern):
            pattern, tree = parts[1] + (parts[2] or parts[4] or ""), parts[3]
        return [InputFile(pattern, tree, dataset)]
    path, colon, inner = pattern.rpartition(":")
    names_a_tree = colon and (os.path.isfile(path) or ".root" in path.lower())
    if names_a_tree and not os.path.exists(pattern) and not glob.glob(pattern):
        pattern, tree = path, inner
    paths = [pattern]
    if not os.path.exists(pattern) and glob.has_magic(pattern):
        paths = sorted(glob.glob(pattern, recursive=True))
        if not paths:
            raise FileError(f"{pattern}: no file matches")
    return [InputFile(path, tree, dataset) for path in paths]


def _from_list(text: str, tree: str | None) -> list[InputFile]:
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    paths = [line.rstrip(",").strip("'\"") for line in lines if line]
    if not paths:
        raise ValueError("it lists no files")
    return [file for path in paths for file in _expand(path, tree, DEFAULT_DATASET)]


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{key!r} is listed twice")
        mapping[key] = value
    return mapping


def _from_fileset(text: str, tree: str | None) -> list[InputFile]:
    try:
        fileset = json.loads(text, object_pairs_hook=_distinct_keys)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from None
    files = []
    try:
        for dataset, entry in fileset.items():
            listed = entry["files"] if isinstance(entry, dict) else entry
            default = entry.get("treename", tree) if isinstance(entry, dict) else tree
            if not listed:
                raise ValueError(f"the dataset {dataset!r} has no files")
            for pattern in [listed] if isinstance(listed, str) else listed:
                inner = listed[pattern] if isinstance(listed, dict) else None
                inner = inner.get("object_path") if isinstance(inner, dict) else inner
                files += _expand(pattern + "", inner or default, dataset)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(
            'not a coffea fileset: {"dataset": {"files": {"a.root": "Events"}}}'
        ) from error
    return files
