"""One eager function, applied alike to eager, virtual, typetracer and dask-awkward arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import awkward as ak

from ttonnx.objects import Columns
from ttonnx.vectors import with_vectors


def is_dask(array: Any) -> bool:
    return type(array).__module__.startswith("dask_awkward")


def is_typetracer(array: Any) -> bool:
    return isinstance(array, ak.Array) and ak.backend(array) == "typetracer"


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


def apply(
    pick: Callable[..., Columns], compute: Callable[[Columns], ak.Array], *arrays: Any
) -> Any:
    """`compute(pick(*arrays))`, lazily for dask. Only the columns that `pick` returns are read."""
    return each_partition(partial(_apply, pick, compute), *arrays)


def _apply(
    pick: Callable[..., Columns], compute: Callable[[Columns], ak.Array], *arrays: ak.Array
) -> ak.Array:
    columns = pick(*arrays)
    if not any(map(is_typetracer, columns.values())):
        return with_vectors(
            compute({name: ak.materialize(column) for name, column in columns.items()})
        )
    result = compute({name: concrete(column)[:0] for name, column in columns.items()})
    return with_vectors(ak.Array(result.layout.to_typetracer(forget_length=True)))
