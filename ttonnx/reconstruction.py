"""`reconstruct`: top-quark pairs from the analysis's own objects."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import awkward as ak
import numpy as np

from ttonnx import lazy
from ttonnx.catalog import DEFAULT_MODEL
from ttonnx.engine import solve
from ttonnx.methods import Model, load_model
from ttonnx.methods.base import Method
from ttonnx.objects import JET_FIELDS, LEPTON_FIELDS, MET_FIELDS, Columns, from_arguments

# Names that PHYSLITE and Delphes use.
_ALIASES = {"mass": "m", "charge": "Charge"}
_DEPTHS = {"lepton": (1, 2), "met": (1, 2), "event_number": (1,)}


def reconstruct(
    jets: Any,
    lepton: Any,
    met: Any,
    btag: Any,
    *,
    model: Model = DEFAULT_MODEL,
    features: Mapping[str, Any] | None = None,
    event_number: Any = None,
    threads: int = 1,
    permutations: bool = False,
) -> Any:
    """Reconstruct each event's top-quark pair from selected, corrected objects, in GeV.

    Arrays may be eager, virtual, typetracers or dask-awkward; the result is of the same kind.

    Args:
        jets: `N * var * {pt, eta, phi, mass}`, in any order. A None jet is passed over.
        lepton: `N * ?{pt, eta, phi}`, or a list for each event, where a count other than one
            gives None. `charge` is used if it is there.
        met: `N * {pt, phi}`.
        btag: `N * var * bool`, shaped like `jets`.
        model: A name from `ttonnx models`, an exported .onnx file, or a `load_model` result.
        features: For a model trained with more inputs: `{name: N * var * number}`.
        event_number: For a model trained in folds: `N * integer`.
        threads: 1 by default, because the executor owns the cores.
        permutations: Add the field `permutations`, a list of every assignment with its score.

    Returns:
        One entry for each event, in input order: None, or the record in docs/output.md.
    """
    method = load_model(model)
    arguments = {"jets": jets, "lepton": lepton, "met": met, "btag": btag}
    arguments |= _model_inputs(method, features or {}, event_number)
    arrays = {name: _as_array(name, array) for name, array in arguments.items()}
    pick = partial(_pick, tuple(arrays))
    return lazy.apply(pick, partial(_compute, method, threads, permutations), *arrays.values())


def _model_inputs(method: Method, features: Mapping[str, Any], event_number: Any) -> dict[str, Any]:
    if not isinstance(features, Mapping):
        raise TypeError("features must be a dict of name: array")
    if missing := [name for name in method.features if name not in features]:
        raise ValueError(
            f"the model takes the jet feature {', '.join(missing)}: pass it in `features`"
        )
    if unused := [name for name in features if name not in method.features]:
        raise ValueError(f"the model was not trained with the feature {', '.join(unused)}")
    inputs = {f"features.{name}": features[name] for name in method.features}
    if method.folds == 1:
        return inputs
    if event_number is None:
        raise ValueError(f"the model was trained in {method.folds} folds, so it needs event_number")
    return inputs | {"event_number": event_number}


def _as_array(name: str, array: Any) -> Any:
    if isinstance(array, np.ndarray | list):
        return ak.Array(array)
    if not (isinstance(array, ak.Array) or lazy.is_dask(array)):
        raise TypeError(f"{name} must be an awkward array, not {type(array).__name__}")
    return array


def _pick(names: tuple[str, ...], *arrays: ak.Array) -> Columns:
    named = dict(zip(names, arrays, strict=True))
    if not any(map(lazy.is_typetracer, arrays)) and len(set(map(len, arrays))) > 1:
        lengths = ", ".join(f"{name} {len(array)}" for name, array in named.items())
        raise ValueError(
            f"arrays of different lengths ({lengths}): apply the same event selection to all"
        )
    fields = {"jets": JET_FIELDS, "lepton": LEPTON_FIELDS, "met": MET_FIELDS}
    if {"charge", _ALIASES["charge"]} & set(named["lepton"].fields):
        fields["lepton"] = (*LEPTON_FIELDS, "charge")
    columns: dict[str, ak.Array] = {}
    for name, array in named.items():
        if name not in fields and array.fields:
            raise TypeError(f"{name} must hold plain values, not records")
        picked = {f"{name}.{f}": _field(name, array, f) for f in fields.get(name, ())} or {
            name: array
        }
        first = next(iter(picked.values()))
        if first.ndim not in _DEPTHS.get(name, (2,)) and not _is_untyped(first):
            wanted = "one entry" if name in _DEPTHS else "a list"
            raise TypeError(f"{name} must have {wanted} for each event, not {array.type.content}")
        columns |= picked
    return columns


def _is_untyped(array: ak.Array) -> bool:
    """Awkward cannot tell the fields of lists that are all empty, or all None."""
    layout = array.layout
    while layout.is_list or layout.is_option:
        layout = layout.content
    return bool(layout.is_unknown)


def _field(name: str, array: ak.Array, field: str) -> ak.Array:
    for spelling in (field, _ALIASES.get(field)):
        if spelling in array.fields:
            return array[spelling]
    if _is_untyped(array):
        return array
    try:
        return getattr(array, field)  # computed by a vector behaviour
    except AttributeError:
        raise TypeError(f"{name} has no field {field!r}; it has {array.fields[:20]}") from None


def _compute(method: Method, threads: int, permutations: bool, columns: Columns) -> ak.Array:
    has_charge = "lepton.charge" in columns
    return solve(
        columns,
        from_arguments,
        method,
        has_charge=has_charge,
        threads=threads,
        permutations=permutations,
    )["TTbar"]
