"""The record as flat columns, which ROOT trees need, and back."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import Content, NumpyArray

from ttonnx.columnar import lazy
from ttonnx.columnar.record import VECTOR, optional, records
from ttonnx.core.objects import VECTOR_FIELDS, Arrays
from ttonnx.core.topology import TOPOLOGIES

_GROUPS = ("parton", "jet_index", "confidences", "uncertainty", "fit")
_PARTICLES = {"ttbar", "down", *(name for each in TOPOLOGIES.values() for name in each.particles)}
_SCALARS = ("probability", "confidence", "down_probability", "lepton_charge")


def _filler(field: str, dtype: np.dtype) -> Any:
    """What cannot pass for a measurement."""
    return 0 if field == "lepton_charge" else {"f": np.nan, "i": -1}.get(dtype.kind, 0)


class _Rows:
    """Where in a layout each event is, or -1."""

    def __init__(self, index: np.ndarray) -> None:
        self._index, self._missing = index, np.flatnonzero(index < 0)

    def of(self, values: np.ndarray, filler: Any) -> np.ndarray:
        if not len(values):
            return np.full(len(self._index), filler, values.dtype)
        taken = values.take(self._index, mode="clip")
        taken[self._missing] = filler
        return taken


def _leaves(
    layout: Content, path: tuple[str, ...], rows: _Rows
) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    if layout.is_option or layout.is_indexed:
        layout = layout.to_IndexedOptionArray64()
        yield from _leaves(layout.content, path, _Rows(rows.of(np.asarray(layout.index.data), -1)))
    elif layout.is_record:
        for field, content in zip(layout.fields, layout.contents, strict=True):
            if field != "permutations":
                yield from _leaves(content, (*path, field), rows)
    else:
        values = ak.to_numpy(layout)
        if values.ndim != 1:
            raise TypeError(f"{'.'.join(path)} holds lists, so it cannot be a flat column")
        yield path, rows.of(values, _filler(path[-1], values.dtype))


def flat_columns(layout: Content, name: str) -> Arrays:
    leaves = _leaves(layout, (name,), _Rows(np.arange(layout.length)))
    columns = {"_".join(path): values for path, values in leaves}
    return columns | {f"{name}_valid": ~ak.to_numpy(ak.is_none(layout))}


def _as_record(name: str, tops: ak.Array) -> ak.Array:
    columns = flat_columns(lazy.concrete(tops).layout, name)
    flat = records({key: NumpyArray(values) for key, values in columns.items()})
    return ak.Array(flat.to_typetracer(forget_length=True) if lazy.is_typetracer(tops) else flat)


def flatten(tt: Any, name: str = "TTbar") -> dict[str, Any]:
    """The record as flat columns, with the names and fillers of `ttonnx run`'s friend tree.

    Args:
        tt: The result of `reconstruct`, or `events.TTbar`. `permutations` is left out.
        name: What every column's name begins with.

    Returns:
        `{"TTbar_top_had_pt": array, ..., "TTbar_valid": array}`, lazy if `tt` is. Where a value
        is None the column holds NaN, -1 for an index, 0 for the charge, and false for a flag.

    Raises:
        TypeError: `tt` is not such a record.
    """
    if not getattr(tt, "fields", None) or tt.ndim != 1:
        raise TypeError("flatten takes the result of reconstruct, or events.TTbar")
    flat = lazy.each_partition(partial(_as_record, name), tt)
    return {field: flat[field] for field in flat.fields}


def _path(column: str) -> tuple[str, ...] | None:
    group = next((group for group in _GROUPS if column.startswith(f"{group}_")), None)
    rest = column.removeprefix(f"{group}_")
    if group not in (None, "parton"):
        return str(group), rest
    particle, _, field = rest.rpartition("_")
    if particle in _PARTICLES and field in VECTOR_FIELDS:
        return (*filter(None, [group]), particle, field)
    return (column,) if column in _SCALARS else None


def _nested(node: Any, field: str, valid: np.ndarray) -> Content:
    if not isinstance(node, dict):
        filler = _filler(field, node.dtype)
        missing = (
            np.isnan(node) if node.dtype.kind == "f" else (node == filler) & (node.dtype != bool)
        )
        return optional(NumpyArray(node), ~missing) if (missing & valid).any() else NumpyArray(node)
    if set(node) != set(VECTOR_FIELDS):
        return records({key: _nested(child, key, valid) for key, child in node.items()})
    if field in ("top", "antitop"):  # as in the record, whose components are None without a charge
        return records({key: _nested(node[key], key, valid) for key in VECTOR_FIELDS}, VECTOR)
    vector = records({key: NumpyArray(node[key]) for key in VECTOR_FIELDS}, VECTOR)
    missing = np.isnan(node["pt"])
    return optional(vector, ~missing) if (missing & valid).any() else vector


def nested(columns: Mapping[str, Any], name: str) -> Content:
    if f"{name}_valid" not in columns:
        raise ValueError(
            f"no column {name}_valid, so these are not a flattened record named {name}"
        )
    tree: dict[str, Any] = {}
    for column in columns:
        if column.startswith(f"{name}_") and (path := _path(column.removeprefix(f"{name}_"))):
            node = tree
            for key in path[:-1]:
                node = node.setdefault(key, {})
            node[path[-1]] = ak.to_numpy(columns[column])
    valid = ak.to_numpy(columns[f"{name}_valid"]).astype(bool)
    return optional(_nested(tree, name, valid), valid)


def unflatten(columns: Any, name: str = "TTbar") -> ak.Array:
    """The record again, from the columns of `flatten` or of a friend tree.

    Args:
        columns: A dict or an array of flat columns, as uproot's `arrays()` gives them, or
            NanoEvents of a skim that holds them.
        name: What the columns' names begin with.

    Returns:
        The record with its vector methods, and None wherever a column holds a filler.

    Raises:
        ValueError: The columns hold no record of this name.
    """
    if not isinstance(columns, Mapping):
        grouped = name in columns.fields  # NanoEvents gather TTbar_* under TTbar
        source = columns[name] if grouped else columns
        columns = {f"{name}_" * grouped + field: source[field] for field in source.fields}
    return lazy.with_vectors(nested(columns, name))
