"""Files of the analysis's own selected objects and their truth, to train and evaluate on."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from ttonnx import __version__
from ttonnx.columnar import arguments, lazy
from ttonnx.columnar.record import records
from ttonnx.core.assignments import NO_JET
from ttonnx.core.columns import Columns
from ttonnx.core.errors import naming, refuse_newer
from ttonnx.core.objects import VECTOR_FIELDS, Arrays, Objects, feature_field
from ttonnx.core.topology import TOPOLOGIES, Topology, topology_named
from ttonnx.io.files import writing
from ttonnx.io.inputs import InputFile
from ttonnx.io.parquet import is_parquet, stored_metadata
from ttonnx.methods.base import Spec
from ttonnx.truth.decays import Decay
from ttonnx.truth.sample import BOTTOM, Sample

FORMAT_VERSION = 1
_KEY = "ttonnx_sample"


def write_sample(
    path: str | PathLike[str],
    jets: Any,
    lepton: Any = None,
    met: Any = None,
    btag: Any = None,
    *,
    truth: Any,
    btag_level: Any = None,
    weight: Any = None,
    event_number: Any = None,
    features: Mapping[str, Any] | None = None,
    jet_pt_cut: float | None = None,
) -> None:
    """Store selected objects with their truth, for `ttonnx train`, `tune` and `evaluate`.

    Call it in a processor with a name of its own for each chunk. The file appears whole or not at
    all, and replaces only an earlier sample. Lazy dask arrays are computed; typetracers write
    nothing.

    Args:
        path: A .parquet file.
        jets: As in `reconstruct`, and so are `lepton`, `met`, `btag` and `btag_level`.
        truth: The result of `match` for the same jets, which tells the channel. A record of your
            own needs `jet_index` with every role, and `parton` with both tops.
        weight: `N * number`; 1 by default.
        event_number: `N * integer`. It decides the split into training and validation, and the
            folds; by default an event's position in the file.
        features: `{name: N * var * number}`, for `train --feature`.
        jet_pt_cut: Where the jets were cut; by default the softest jet tells.

    Raises:
        TypeError: An argument has the wrong type or fields.
        ValueError: Lengths differ, or the truth does not fit the jets.
        FileError: The path cannot be written, or holds something else.
    """
    target, topology = Path(path).expanduser(), _channel_of(truth)
    if not is_parquet(target):
        raise ValueError(f"{target}: a sample's name must end in .parquet")
    given = arguments.object_arguments(topology, "this truth", jets, lepton, met, btag, btag_level)
    given |= arguments.feature_arguments(features)
    given |= {
        k: v for k, v in {"weight": weight, "event_number": event_number}.items() if v is not None
    }
    arrays = [arguments.as_array(name, array) for name, array in (given | {"truth": truth}).items()]
    if any(map(lazy.is_dask, arrays)):
        picked = lazy.each_partition(partial(_as_record, topology, tuple(given)), *arrays).compute()
        layouts = {name: picked.layout[name] for name in picked.fields}
    else:
        layouts = _pick(topology, tuple(given), *arrays)
    if any(map(lazy.is_typetracer, layouts.values())):
        for layout in layouts.values():
            ak.typetracer.touch_data(layout)
        return
    metadata = {"format": FORMAT_VERSION, "version": __version__, "channel": topology.name}
    metadata |= {"btag_levels": btag is None, "jet_pt_cut": arguments.checked_cut(jet_pt_cut)}
    events = _stored_events(topology, lazy.loaded(layouts))
    with writing(target, lambda path: _KEY in stored_metadata(path), "a sample") as draft:
        ak.to_parquet(ak.Array(events, attrs={_KEY: metadata}), draft)


def _channel_of(truth: Any) -> Topology:
    if {"jet_index", "parton"} <= {*getattr(truth, "fields", ())}:
        for topology in TOPOLOGIES.values():
            if {*topology.roles} <= {*truth["jet_index"].fields} and {*topology.tops} <= {
                *truth["parton"].fields
            }:
                return topology
    raise TypeError(
        "truth must be a record as ttonnx.match gives it: jet_index with every role of one "
        "channel, and parton with both its tops"
    )


def _pick(topology: Topology, names: tuple[str, ...], *arrays: ak.Array) -> dict[str, Content]:
    *objects, truth = arrays
    arguments.require_same_length({"jets": objects[0], "truth": truth})
    layouts = dict(arguments.pick(topology, names, *objects))
    indices, partons = truth["jet_index"], truth["parton"]
    layouts |= {
        f"jet_index.{role}": indices.layout[role]
        for role in (*topology.roles, "down")
        if role in indices.fields
    }
    for name in (name for name in topology.particles if name in partons.fields):
        for field in VECTOR_FIELDS:
            layouts[f"parton.{name}.{field}"] = arguments.field_of(
                f"truth.parton.{name}", partons[name], field
            )
    return layouts


def _as_record(topology: Topology, names: tuple[str, ...], *arrays: ak.Array) -> ak.Array:
    return ak.Array(records(_pick(topology, names, *arrays)))


def _stored_events(topology: Topology, columns: Columns) -> Arrays:
    """Flat columns; the jets' are lists, without those that `reconstruct` would pass over."""
    objects, size = arguments.objects_of(topology, None, columns), columns.n_events
    indices = {
        k.partition(".")[2]: columns[k].integers(NO_JET)
        for k in columns.layouts
        if k.startswith("jet_index.")
    }
    role = np.full(len(objects.jet_used), NO_JET, np.int8)
    order, knows_down = list(topology.roles), np.zeros(size, bool)
    if "down" in indices:  # it takes the first light role, as in files that ttonnx labels itself
        q1, q2 = (order[i] for i in topology.light_pairs[0])
        knows_down, swap = indices["down"] != NO_JET, indices["down"] == indices[q2]
        indices[q1], indices[q2] = np.where(
            swap, [indices[q2], indices[q1]], [indices[q1], indices[q2]]
        )
    for position, name in enumerate(order):
        has_jet = indices[name] >= 0
        if (indices[name] >= objects.jet_counts).any():
            raise ValueError(f"truth.jet_index.{name} points beyond the jets: match the same jets")
        jets = (objects.offsets[:-1] + indices[name])[has_jet]
        if (role[jets] != NO_JET).any():
            raise ValueError(f"truth.jet_index.{name} names a jet that another quark has too")
        role[jets] = position
    used = objects.jet_used
    counts = np.bincount(objects.jet_event[used], minlength=size)
    events = {
        f"jets_{k}": ak.unflatten(v[used], counts)
        for k, v in (objects.jets | {"role": role}).items()
    }
    for row, lepton in enumerate(topology.leptons):
        events |= {f"{lepton}_{field}": values[row] for field, values in objects.leptons.items()}
    events |= {f"met_{field}": values for field, values in objects.met.items()}
    events |= {
        name.replace(".", "_"): columns[name].floats
        for name in columns.layouts
        if name.startswith("parton.")
    }
    return (
        events
        | {
            "has_leptons": objects.has_leptons,
            "knows_down": knows_down,
            "weight": columns["weight"].floats
            if "weight" in columns
            else np.ones(size, np.float32),
        }
        | ({} if objects.event_number is None else {"event_number": objects.event_number})
    )


def is_sample_file(file: InputFile) -> bool:
    with naming(file.path):
        return is_parquet(file.name) and _KEY in stored_metadata(file.path)


def read_sample(file: InputFile, spec: Spec, at_most: float) -> Iterator[tuple[Sample, np.ndarray]]:
    """The events, and each one's Decay as far as the file tells."""
    with naming(file.path):
        events = ak.from_parquet(file.path)
        metadata, topology = events.attrs[_KEY], spec.topology
        refuse_newer(metadata["format"], FORMAT_VERSION)
        if (channel := topology_named(metadata["channel"])) is not topology:
            raise ValueError(
                f"it holds {channel.title} events, but {spec.name} is for {topology.title} ones"
            )
        if missing := [
            name for name in spec.features if f"jets_{feature_field(name)}" not in events.fields
        ]:
            raise ValueError(f"it lacks the feature {', '.join(missing)}: pass it to write_sample")
        if spec.folds > 1 and "event_number" not in events.fields:
            raise ValueError("folds need event numbers: pass event_number to write_sample")
        events = events[: int(min(at_most, len(events)))]
        sample = _sample(Columns({name: events.layout[name] for name in events.fields}), spec)
    pt = sample.objects.jets["pt"]
    cut = metadata["jet_pt_cut"] or (float(np.floor(pt[pt > 0].min())) if (pt > 0).any() else None)
    objects = replace(sample.objects, tag_levels=metadata["btag_levels"], jet_pt_cut=cut)
    is_ours = np.isfinite(sample.partons[topology.tops[0]][0])
    yield (
        replace(sample, objects=objects),
        np.where(is_ours, Decay.of(topology), Decay.other_channel),
    )


def _sample(columns: Columns, spec: Spec) -> Sample:
    topology, size = spec.topology, columns.n_events

    def table(names: list[str]) -> np.ndarray:
        rows = [
            columns[name].floats if name in columns else np.full(size, np.nan) for name in names
        ]
        return np.array(rows, np.float32).reshape(len(names), size)

    role = columns["jets_role"].values
    jets = {name: columns[f"jets_{name}"].floats for name in spec.jet_fields}
    jets["nearby"] = ((role != NO_JET) << role.clip(0)).astype(np.uint8)
    jets["flavour"] = np.uint8(BOTTOM) * np.isin(role, topology.b_roles)
    objects = Objects(
        columns["jets_pt"].counts,
        jets,
        np.ones(len(role), bool),
        {
            f: table([f"{name}_{f}" for name in topology.leptons])
            for f in ("pt", "eta", "phi", "charge")
        },
        columns["has_leptons"].values,
        {field: columns[f"met_{field}"].floats for field in ("pt", "phi") if topology.leptons},
        columns["event_number"].identifiers() if "event_number" in columns else np.arange(size),
    )
    partons = {
        name: table([f"parton_{name}_{f}" for f in VECTOR_FIELDS]) for name in topology.particles
    }
    selections = ("the analysis's own, from write_sample",)
    weight, knows_down = columns["weight"].floats, columns["knows_down"].values
    return Sample(
        topology, objects, partons, weight, knows_down, np.zeros(size, np.int32), {}, selections
    )
