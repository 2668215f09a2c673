"""Labelled events for training and evaluation, from event files or from `write_sample`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ttonnx.core.columns import Columns
from ttonnx.core.errors import FileError
from ttonnx.core.topology import Slot
from ttonnx.io.inputs import InputFile
from ttonnx.io.readers import CHUNK_SIZE, open_events
from ttonnx.io.sample_files import is_sample_file, read_sample
from ttonnx.methods.base import Spec
from ttonnx.selection.cuts import with_cuts
from ttonnx.selection.delphes import Delphes
from ttonnx.selection.selector import Selector
from ttonnx.truth.decays import find_decays, truth_columns
from ttonnx.truth.matching import nearby_quarks
from ttonnx.truth.sample import BOTTOM, CHARM, Sample, joined

_DELPHES_CHUNK = 2000  # it keeps thousands of particles an event
_JOINED = 150_000  # the memory of many small parts is freed in pieces too small to use again


def load_sample(
    files: Sequence[InputFile],
    spec: Spec,
    cuts: dict[str, Any] | None = None,
    *,
    partons: Sequence[str] = (),
    max_events: int | None = None,
) -> Sample:
    """The events of `spec`'s channel that it could answer, with the true tops and `partons`."""
    names = list(dict.fromkeys((*spec.topology.tops, *partons)))
    parts: list[Sample] = []
    left, settled = np.inf if max_events is None else max_events, 0
    for position, file in enumerate(files):
        if is_sample_file(file):
            if cuts:
                raise FileError(
                    f"{file.name}: its objects are already selected, so "
                    f"`{next(iter(cuts))}` cannot apply; cut before write_sample"
                )
            chunks = read_sample(file, spec, left)
        else:
            chunks = _from_events(file, spec, cuts or {}, left)
        for part, mode in chunks:
            left -= len(part)
            part = replace(
                part,
                partons={name: part.partons[name] for name in names},
                file=np.full(len(part), position, np.int32),
            )
            parts.append(part.usable(mode, spec.jets.fewest, spec.jet_fields))
            if sum(map(len, parts[settled:])) > _JOINED:
                parts[settled:], settled = [joined(parts[settled:])], settled + 1
    sample = joined(parts) if parts else None
    if not sample:
        counts = sample.counts if sample is not None else {"read": 0}
        raise FileError(
            f"{', '.join(file.name for file in files[:3])}: no selected event has "
            f"{spec.topology.title} ttbar generator truth "
            f"({', '.join(f'{cause}: {count:,}' for cause, count in counts.items())}); "
            "use a ttbar sample of the model's channel"
        )
    return sample


def _from_events(
    file: InputFile, spec: Spec, cuts: dict[str, Any], at_most: float
) -> Iterator[tuple[Sample, np.ndarray]]:
    with open_events(file) as reader:
        names = truth_columns(reader.branches)
        selector = reader.selector(with_cuts(spec.selection, cuts), spec)
        selector.log()
        layout = selector.format
        optional = (layout.weight, layout.event_number, layout.flavour)
        names = selector.columns + names + [name for name in optional if name in reader.branches]
        size = _DELPHES_CHUNK if isinstance(layout, Delphes) else CHUNK_SIZE
        for start, stop in reader.chunks(size, names):
            if start < at_most:
                yield _labelled(reader.read(names, start, int(min(stop, at_most))), selector, start)


def _labelled(columns: Columns, selector: Selector, first_entry: int) -> tuple[Sample, np.ndarray]:
    topology, layout, objects = selector.topology, selector.format, selector(columns)
    decays, size = find_decays(columns, topology), len(objects)
    particles = decays.particles(topology)
    nearby = nearby_quarks(topology, objects.jets, objects.jet_event, particles)
    if layout.flavour in columns:
        flavour = np.abs(columns[layout.flavour].integers(0))
    else:  # that of a nearby quark; a tagged jet far from all is taken for a b jet
        flavour = BOTTOM * ((nearby == 0) & (objects.with_flags().jets["tag"] > 0))
        for bit, role in enumerate(topology.roles):
            kind = np.abs(decays.pdg[topology.particles[role]])[objects.jet_event]
            flavour = np.maximum(flavour, kind * (nearby >> bit & 1))
    flavour = np.where(np.isin(flavour, (CHARM, BOTTOM)), flavour, 0).astype(np.uint8)
    numbers, weight = first_entry + np.arange(size), np.ones(size, np.float32)
    if layout.event_number in columns:
        numbers = columns[layout.event_number].identifiers()
    if layout.weight in columns:
        weight = columns[layout.weight].per_event()
    jets = objects.jets | {"nearby": nearby, "flavour": flavour}
    sample = Sample(
        topology,
        replace(objects, jets=jets, event_number=numbers),
        particles,
        weight,
        knows_down=decays.pdg[0, Slot.down] != 0,
        file=np.zeros(size, np.int32),
        selections=(str(selector),),
    )
    return sample, decays.mode
