"""One eager function, applied alike to eager, virtual, typetracer and dask-awkward arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import awkward as ak
from awkward.contents import Content

from ttonnx.core.columns import Columns, Layouts


def is_dask(array: Any) -> bool:
    return type(array).__module__.startswith("dask_awkward")


def is_typetracer(array: Any) -> bool:
    layout = array.layout if isinstance(array, ak.Array) else array
    return isinstance(layout, Content) and layout.backend.name == "typetracer"


def with_vectors(layout: Content) -> ak.Array:
    from ttonnx.columnar.vectors import BEHAVIOR  # coffea takes a second, and files need none of it

    return ak.Array(layout, behavior=BEHAVIOR)


def concrete(array: Any) -> Any:
    """A typetracer is marked as read, and stands in as an empty array of its type."""
    return ak.typetracer.length_zero_if_typetracer(array) if is_typetracer(array) else array


def each_partition(function: Callable[..., ak.Array], *arrays: Any) -> Any:
    if not any(map(is_dask, arrays)):
        return function(*arrays)
    if not all(map(is_dask, arrays)):
        raise TypeError("pass either dask-awkward arrays only, or none")
    import dask_awkward

    return dask_awkward.map_partitions(function, *arrays, label="ttonnx")


def apply(pick: Callable[..., Layouts], compute: Callable[[Columns], Content], *arrays: Any) -> Any:
    """`compute(pick(*arrays))`, lazily for dask. Only the columns that `pick` returns are read."""
    return each_partition(partial(_apply, pick, compute), *arrays)


def _apply(
    pick: Callable[..., Layouts], compute: Callable[[Columns], Content], *arrays: ak.Array
) -> ak.Array:
    layouts = pick(*arrays)
    if not any(map(is_typetracer, layouts.values())):
        return with_vectors(compute(loaded(layouts)))
    empty = {name: concrete(ak.Array(layout))[:0].layout for name, layout in layouts.items()}
    return with_vectors(compute(Columns(empty)).to_typetracer(forget_length=True))


def loaded(layouts: Layouts) -> Columns:
    """Virtual columns are read now, and not by several threads at once."""
    return Columns({k: v if v.is_all_materialized else v.materialize() for k, v in layouts.items()})
