"""The analysis's own objects: from arrays of any layout to columns, and from those to Objects."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from ttonnx.columnar import lazy
from ttonnx.core.columns import Columns, Layouts
from ttonnx.core.objects import (
    LEPTON_FIELDS,
    MET_FIELDS,
    VECTOR_FIELDS,
    Objects,
    choose_leptons,
    feature_field,
)
from ttonnx.core.topology import Topology
from ttonnx.core.validity import checked_tags, is_padding

# A jet this close to the lepton is the lepton, which NanoAOD lists among the jets too.
SAME_OBJECT = 0.2
# The names of PHYSLITE and Delphes. coffea's DelphesSchema computes a wrong pt from MET's `rho`.
_ALIASES = {"pt": ("PT", "MET"), "eta": ("Eta",), "phi": ("Phi",), "mass": ("m", "Mass")}
_ALIASES |= {"charge": ("Charge",)}
_FIELDS = {"jets": VECTOR_FIELDS, "lepton": LEPTON_FIELDS, "met": MET_FIELDS}
_DEPTHS = {"lepton": (1, 2), "met": (1, 2), "event_number": (1,), "weight": (1,)}


def object_arguments(
    topology: Topology, user: str, jets: Any, lepton: Any, met: Any, btag: Any, btag_level: Any
) -> dict[str, Any]:
    """Those of the arguments that the channel takes, by name; `user` is who takes them."""
    if (btag is None) == (btag_level is None):
        raise TypeError("pass the b-tags as either btag or btag_level")
    arguments = {"jets": jets} | ({"btag_level": btag_level} if btag is None else {"btag": btag})
    if not topology.leptons:
        if lepton is not None or met is not None:
            raise TypeError(f"{user} is for {topology.title} events, and takes no lepton or met")
        return arguments
    if lepton is None:
        raise TypeError(
            f"{user} is for {topology.title} events, and needs lepton and met; "
            'for events without leptons, use model="hadronic"'
        )
    return arguments | {"lepton": lepton, "met": met}


def feature_arguments(features: Any) -> dict[str, Any]:
    if not isinstance(features, Mapping | None):
        raise TypeError("features must be a dict of name: array")
    return {feature_field(name): array for name, array in (features or {}).items()}


def checked_cut(jet_pt_cut: Any) -> float | None:
    if jet_pt_cut is None:
        return None
    if not isinstance(jet_pt_cut, Real) or not 0 <= float(jet_pt_cut) < 1000:
        raise ValueError(f"jet_pt_cut must be a number of GeV below 1000, not {jet_pt_cut!r}")
    return float(jet_pt_cut)


def as_array(name: str, array: Any) -> Any:
    if isinstance(array, np.ndarray | list):
        return ak.Array(array)
    if not (isinstance(array, ak.Array) or lazy.is_dask(array)):
        raise TypeError(f"{name} must be an awkward array, not {type(array).__name__}")
    return array


def require_same_length(named: Mapping[str, ak.Array]) -> None:
    arrays = named.values()
    if not any(map(lazy.is_typetracer, arrays)) and len(set(map(len, arrays))) > 1:
        lengths = ", ".join(f"{name} {len(array)}" for name, array in named.items())
        raise ValueError(
            f"arrays of different lengths ({lengths}): apply the same event selection to all"
        )


def pick(topology: Topology, names: tuple[str, ...], *arrays: ak.Array) -> Layouts:
    """The fields of the arguments, named like "jets.pt"."""
    named, layouts = dict(zip(names, arrays, strict=True)), dict[str, Content]()
    require_same_length(named)
    for name, array in named.items():
        fields, depths, present = _FIELDS.get(name, ()), _DEPTHS.get(name, (2,)), array.fields
        if present and not fields:
            raise TypeError(f"{name} must hold plain values, not records")
        is_pair = name == "lepton" and len(topology.leptons) == 2
        if is_pair or (name == "lepton" and {"charge", *_ALIASES["charge"]} & {*present}):
            fields = (*fields, "charge")
        picked = {f"{name}.{f}": field_of(name, array, f) for f in fields} or {name: array.layout}
        first = next(iter(picked.values()))
        if first.purelist_depth not in ((2,) if is_pair else depths) and not _is_untyped(first):
            wanted = "one entry" if name in _DEPTHS else "a list"
            wanted = f"a list of both leptons of a {topology.title} event" if is_pair else wanted
            raise TypeError(f"{name} must have {wanted} for each event, not {array.type.content}")
        layouts |= picked
    return layouts


def _is_untyped(layout: Content) -> bool:
    """Awkward cannot tell the fields of lists that are all empty, or all None."""
    while layout.is_list or layout.is_option:
        layout = layout.content
    return bool(layout.is_unknown)


def field_of(name: str, array: ak.Array, field: str) -> Content:
    layout = array.layout
    present = layout.fields
    for spelling in (field, *_ALIASES.get(field, ())):
        if spelling in present:
            return layout[spelling]
    if _is_untyped(layout):
        return layout
    try:
        return getattr(array, field).layout  # computed by a vector behaviour
    except AttributeError:
        raise TypeError(f"{name} has no field {field!r}; it has {present[:20]}") from None


def objects_of(topology: Topology, jet_pt_cut: float | None, columns: Columns) -> Objects:
    first, tag_name = columns["jets.pt"], "btag" if "btag" in columns else "btag_level"
    features = [name for name in columns.layouts if name.startswith(feature_field(""))]
    for name in (tag_name, *features):
        if not np.array_equal(columns[name].counts, first.counts):
            raise ValueError(
                f"{name} and jets have different lengths in some events: "
                "apply the same jet selection to both"
            )
    jets = {field: columns[f"jets.{field}"].floats for field in VECTOR_FIELDS}
    used, tags = first.present & ~is_padding(jets["pt"], jets["eta"]), columns[tag_name]
    levels = tag_name == "btag_level"
    if tags.values.dtype != bool:
        checked_tags(tags.floats, used, tag_name, levels)
    elif levels and len(tags.values):
        raise TypeError("btag_level must count working points, 0 to 3; pass flags as btag")
    leptons = [_leptons(columns)] if topology.leptons else []
    return Objects(
        first.counts,
        jets | {"tag": tags.floats} | {name: columns[name].floats for name in features},
        used,
        *choose_leptons(len(topology.leptons), first.n_events, leptons),
        met={field: columns[f"met.{field}"].per_event() for field in MET_FIELDS if leptons},
        event_number=columns["event_number"].identifiers() if "event_number" in columns else None,
        tag_levels=levels,
        jet_pt_cut=jet_pt_cut,
    ).without_jets_near_leptons(SAME_OBJECT)


def _leptons(columns: Columns) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    first = columns["lepton.pt"]
    fields = {field: columns[f"lepton.{field}"].floats for field in LEPTON_FIELDS}
    has_charge = "lepton.charge" in columns
    fields["charge"] = columns["lepton.charge"].floats if has_charge else first.floats * np.nan
    real = np.flatnonzero(first.present & ~is_padding(fields["pt"], fields["eta"]))
    event = np.repeat(np.arange(first.n_events), first.counts)[real]
    return event, {field: values[real] for field, values in fields.items()}
