"""`match`: the generator truth for the analysis's own jets."""

from functools import partial
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import Content, NumpyArray

from ttonnx.columnar import arguments, lazy
from ttonnx.columnar.record import optional, records, vector
from ttonnx.core.assignments import NO_JET, light_jets_by
from ttonnx.core.columns import Columns, Layouts
from ttonnx.core.kinematics import summed
from ttonnx.core.topology import Topology, topology_named
from ttonnx.core.validity import is_padding
from ttonnx.truth.decays import DELPHES_FIELDS, NANOAOD_FIELDS, Decay, find_decays
from ttonnx.truth.matching import match_flat, nearby_quarks

_JET_FIELDS = ("pt", "eta", "phi")


def match(jets: Any, particles: Any, channel: str = "ljets") -> Any:
    """Find both top decays in the generator record, and each quark's jet.

    A quark and a jet match if each is the other's only neighbour within ΔR < 0.3. Arrays may be
    eager, virtual, typetracers or dask-awkward; the result is of the same kind.

    Args:
        jets: `N * var * {pt, eta, phi}`, the same jets that go to `reconstruct`.
        particles: NanoAOD's `GenPart` or Delphes's `Particle`, unselected.
        channel: "ljets", "hadronic" or "dilepton". Decays to τ belong to none of them.

    Returns:
        None for an event of another channel. Otherwise `jet_index`, with the channel's roles and
        None for a quark without a jet of its own, and `parton`, with every particle of the decay
        and `ttbar`. Of a W's two jets the harder comes first, and of two hadronic tops the harder;
        for lepton+jets, `jet_index.down` is the down-type quark's jet.

    Raises:
        TypeError: A field is missing.
        ValueError: The arrays differ in length, or the channel is not known.
    """
    topology = topology_named(channel)
    arrays = arguments.as_array("jets", jets), arguments.as_array("particles", particles)
    if lazy.is_dask(particles):
        # coffea compiles kernels for GenPart, and dask's threads would race to set numba up.
        ak.numba.register_and_check()
    return lazy.apply(_pick, partial(_compute, topology), *arrays)


def _pick(jets: ak.Array, particles: ak.Array) -> Layouts:
    arguments.require_same_length({"jets": jets, "particles": particles})
    if (jets.ndim, particles.ndim) != (2, 2):
        raise TypeError("jets and particles must each have a list for each event")
    prefix, fields = (
        ("Particle", DELPHES_FIELDS) if "PID" in particles.fields else ("GenPart", NANOAOD_FIELDS)
    )
    layouts = {field: arguments.field_of("jets", jets, field) for field in _JET_FIELDS}
    return layouts | {
        f"{prefix}_{f}": arguments.field_of("particles", particles, f) for f in fields
    }


def _compute(topology: Topology, columns: Columns) -> Content:
    decays, counts = find_decays(columns, topology), columns["pt"].counts
    jets, particles = (
        {field: columns[field].floats for field in _JET_FIELDS},
        decays.particles(topology),
    )
    event = np.repeat(np.arange(len(counts)), counts)
    nearby = nearby_quarks(topology, jets, event, particles) * ~is_padding(jets["pt"], jets["eta"])
    found = match_flat(topology, nearby, event, len(counts))
    pt = np.append(jets["pt"], 0)[found]
    order = light_jets_by(topology, np.indices(found.shape)[1], pt)
    index = np.where(found == NO_JET, NO_JET, found - (np.cumsum(counts) - counts)[:, None]).astype(
        np.int32
    )
    indices = dict(zip(topology.roles, np.take_along_axis(index, order, axis=1).T, strict=True))
    quarks = np.take_along_axis(
        np.array([particles[r] for r in topology.roles]), order.T[:, None], 0
    )
    particles |= zip(topology.roles, quarks, strict=True)
    if len(topology.light_pairs) == 1:
        indices["down"] = index[:, topology.light_pairs[0][0]]
    particles["ttbar"] = summed(*(particles[top] for top in topology.tops)).astype(np.float32)
    truth = {
        "jet_index": records(
            {
                k: optional(NumpyArray(np.ascontiguousarray(v)), v != NO_JET)
                for k, v in indices.items()
            }
        ),
        "parton": records(
            {name: vector(np.ascontiguousarray(values)) for name, values in particles.items()}
        ),
    }
    return optional(records(truth), decays.mode == Decay.of(topology))
