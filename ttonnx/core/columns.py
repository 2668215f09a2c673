"""One field of an awkward array as flat NumPy values: where jagged input ends."""

from collections.abc import Mapping
from functools import cached_property

import awkward as ak
import numpy as np
from awkward.contents import Content, IndexedArray, IndexedOptionArray, ListOffsetArray, NumpyArray

Layouts = Mapping[str, Content]


class Column:
    """Attributes: `values`, flat; `missing`, which of them are None, if the type allows that;
    `counts`, the length of each event's list, if it holds lists. A missing list is empty.
    """

    def __init__(self, name: str, layout: Content) -> None:
        self.name, self.n_events, self._layout = name, layout.length, layout
        content = layout
        # The usual layouts are unpacked by hand: awkward's functions would dominate a small call.
        if isinstance(layout, ListOffsetArray):
            offsets = np.asarray(layout.offsets.data)
            self.values, self.missing = _numbers(layout.content, slice(offsets[0], offsets[-1]))
        else:
            if layout.purelist_depth > 1:
                content = ak.flatten(layout, axis=1, highlevel=False)
            self.values, self.missing = _numbers(content, slice(None))
        if self.values.dtype.kind not in "biuf" or self.values.ndim != 1:
            raise TypeError(f"{name} must hold numbers, not {layout.form.type}")

    @cached_property
    def counts(self) -> np.ndarray:
        if isinstance(self._layout, ListOffsetArray):
            offsets = np.asarray(self._layout.offsets.data, np.int64)
            return offsets[1:] - offsets[:-1]
        if self._layout.purelist_depth == 1:
            return np.ones(self.n_events, np.int64)
        return np.ma.filled(ak.to_numpy(ak.num(self._layout, axis=1)), 0).astype(np.int64)

    @cached_property
    def floats(self) -> np.ndarray:
        """float32, with NaN for None."""
        values = self.values
        if values.dtype == np.float64:
            values = values.clip(-1e38, 1e38)  # still unphysical, but it does not overflow
        values = values.astype(np.float32, copy=False)
        return values if self.missing is None else np.where(self.missing, np.nan, values)

    @property
    def present(self) -> np.ndarray:
        return np.ones(len(self.values), bool) if self.missing is None else ~self.missing

    def integers(self, filler: int) -> np.ndarray:
        values = self.values if self.missing is None else np.where(self.missing, 0, self.values)
        values = values.astype(np.int64)
        return values if self.missing is None else np.where(self.missing, filler, values)

    def per_event(self) -> np.ndarray:
        """`floats`, of one value or a list of one for each event; otherwise NaN."""
        if self._layout.purelist_depth == 1:
            return self.floats
        alone = self.counts == 1
        values = np.full(self.n_events, np.nan, np.float32)
        values[alone] = self.floats[np.repeat(alone, self.counts)]
        return values

    def identifiers(self) -> np.ndarray:
        """One int64 for each event."""
        if len(self.values) and (self.values.dtype.kind not in "iu" or self.missing is not None):
            raise TypeError(f"{self.name} must hold integers, not {self._layout.form.type}")
        if len(self.values) != self.n_events:
            raise ValueError(f"{self.name} must hold one integer for each event")
        return self.values.astype(np.int64)


def _numbers(layout: Content, rows: slice) -> tuple[np.ndarray, np.ndarray | None]:
    if isinstance(layout, NumpyArray):
        return np.asarray(layout.data)[rows], None
    indexed = isinstance(layout, IndexedArray | IndexedOptionArray)
    if indexed and isinstance(layout.content, NumpyArray) and layout.content.length:
        index = np.asarray(layout.index.data)[rows]
        values, missing = np.asarray(layout.content.data).take(index, 0, mode="clip"), index < 0
    else:
        masked = layout[rows].to_backend_array()
        values, missing = np.ma.getdata(masked), np.ma.getmaskarray(masked)
    return values, missing if missing.any() else None


class Columns(dict[str, Column]):
    """Named columns of the same events, each unpacked when it is first used."""

    def __init__(self, layouts: Layouts) -> None:
        super().__init__()
        self.layouts = layouts

    def __missing__(self, name: str) -> Column:
        self[name] = Column(name, self.layouts[name])
        return self[name]

    def __contains__(self, name: object) -> bool:
        return name in self.layouts

    @property
    def n_events(self) -> int:
        return int(next(iter(self.layouts.values())).length)

    def span(self, start: int, stop: int) -> "Columns":
        if start == 0 and stop >= self.n_events:
            return self
        return Columns({name: layout[start:stop] for name, layout in self.layouts.items()})


def column_paths(events: ak.forms.Form | Content) -> dict[str, tuple[str, ...]]:
    """Flat names such as Jet_pt for the fields of nested events."""
    paths: dict[str, tuple[str, ...]] = {}
    while not events.is_record and hasattr(events, "content"):
        events = events.content
    for name, content in zip(events.fields, getattr(events, "contents", ()), strict=False):
        paths |= {f"{name}_{field}": (name, field) for field in content.fields} or {name: (name,)}
    return paths
