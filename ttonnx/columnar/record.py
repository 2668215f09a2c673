"""Methods' answers to the TTbar record: where jagged output begins."""

from collections.abc import Sequence

import numpy as np
from awkward.contents import Content, IndexedOptionArray, NumpyArray, RecordArray
from awkward.index import Index64

from ttonnx.columnar.listing import Listing
from ttonnx.core.assignments import NO_JET
from ttonnx.core.blocks import Block, Status
from ttonnx.core.kinematics import cartesian, invariant_mass, neutrino_of, polar
from ttonnx.core.objects import VECTOR_FIELDS, Arrays, Objects
from ttonnx.methods.base import Answer, Spec

VECTOR = {"__record__": "PtEtaPhiMLorentzVector"}
_PIECE = 4096  # events whose vectors stay in the cache


def records(fields: dict[str, Content], parameters: dict[str, str] | None = None) -> RecordArray:
    return RecordArray(list(fields.values()), list(fields), parameters=parameters)


def vector(components: np.ndarray) -> RecordArray:
    return RecordArray(
        [NumpyArray(each) for each in components], list(VECTOR_FIELDS), parameters=VECTOR
    )


def optional(content: Content, present: np.ndarray, position: np.ndarray | None = None) -> Content:
    index = np.arange(len(present)) if position is None else position
    return IndexedOptionArray(Index64((index + 1) * present - 1), content)


class Record:
    """Columns in the order that blocks are solved; one index restores the input order.

    Threads may fill disjoint ranges of events at once.
    """

    def __init__(
        self, spec: Spec, n_events: int, has_charge: bool, listing: Listing | None
    ) -> None:
        self.status = np.zeros(n_events, np.int8)
        self._spec, self._listing, topology = spec, listing, spec.topology
        self._index = np.full(n_events, -1, np.int64)
        self._charge = np.zeros(n_events, np.int32) if has_charge and topology.by_charge else None
        self._assigns = "jet_index" in spec.outputs
        self._objects = (*topology.roles, *topology.leptons) * self._assigns
        self._sums = (*["neutrino"] * (len(topology.leptons) == 1), *topology.sums) * self._assigns
        self._partons = tuple(dict.fromkeys((*spec.partons, "ttbar"))) if spec.partons else ()
        n_vectors = len(self._objects) + len(self._sums) + len(self._partons)
        self._vectors = np.zeros((len(VECTOR_FIELDS), n_vectors, n_events), np.float32)
        self._jets = np.zeros((len(topology.roles) * self._assigns, n_events), np.int32)
        self._labels: dict[str, tuple[str, ...]] = {
            "probability": ("",),
            "confidence": ("",),
            "confidences": spec.confidences,
            "uncertainty": spec.uncertainties,
            "down": ("",),
            "fit": ("value", "converged"),
        }
        sizes = {name: len(labels) for name, labels in self._labels.items() if name in spec.outputs}
        self._all_numbers = np.zeros((sum(sizes.values()), n_events), np.float32)
        ends = np.cumsum([0, *sizes.values()]).tolist()
        self._numbers = {
            name: self._all_numbers[ends[i] : ends[i + 1]] for i, name in enumerate(sizes)
        }

    def fill(self, start: int, objects: Objects, answers: Sequence[tuple[Block, Answer]]) -> None:
        """Store the answers for a range of events that begins at `start`."""
        if not answers:
            return
        events = np.concatenate([block.events for block, _ in answers])
        names = [name for name in self._spec.outputs if name != "scores"]
        found = {name: np.concatenate([answer[name] for _, answer in answers]) for name in names}
        if self._assigns:
            found["origin"] = np.concatenate([_origin(*pair) for pair in answers])
        for first in range(0, len(events), _PIECE):
            piece = slice(first, first + _PIECE)
            here, rows = events[piece], slice(start + first, start + min(piece.stop, len(events)))
            solved = self._fill(rows, objects, here, {k: v[piece].T for k, v in found.items()})
            self._index[start + here] = (np.arange(rows.start, rows.stop) + 1) * solved - 1
            self.status[start + here[~solved]] = Status.no_solution
        if self._listing:
            self._listing.fill(start, objects, answers)

    def _fill(self, rows: slice, objects: Objects, events: np.ndarray, found: Arrays) -> np.ndarray:
        """`found` has events last. Returns which events have an answer, and a finite one."""
        vectors, measured = self._vectors[:, :, rows], len(self._objects) + len(self._sums)
        for name, column in self._numbers.items():
            column[:, rows] = found[name]
        if self._charge is not None:
            charge = objects.leptons["charge"][0].take(events)
            self._charge[rows] = (charge > 0).view(np.int8) - (charge < 0)
        solved = np.ones(len(events), bool)
        # (px, py, pz, mass) of the sums and the partons
        derived = np.empty((4, len(self._sums) + len(self._partons), len(events)), np.float32)
        if self._assigns:
            solved = self._fill_objects(rows, objects, events, found)
            self._add_up(
                vectors[:, : len(self._objects)], objects, events, derived[:, : len(self._sums)]
            )
        if self._partons:
            self._estimate(found["parton"], derived[:, len(self._sums) :])
        rest = vectors[:, measured - len(self._sums) :]
        rest[0], rest[1], rest[2], rest[3] = *polar(*derived[:3]), derived[3]
        total = rest[1].sum(axis=0) + rest[3].sum(axis=0) + self._all_numbers[:, rows].sum(axis=0)
        return solved & np.isfinite(total)

    def _fill_objects(
        self, rows: slice, objects: Objects, events: np.ndarray, found: Arrays
    ) -> np.ndarray:
        origin, n_roles = np.ascontiguousarray(found["origin"]), len(self._jets)
        vectors, assigned = (
            self._vectors[:, :, rows],
            np.ascontiguousarray(found["jet_index"]) != NO_JET,
        )
        self._jets[:, rows] = (origin - objects.offsets.take(events) + 1) * assigned - 1
        for field, name in zip(vectors, VECTOR_FIELDS, strict=True):
            field[:n_roles] = objects.jets[name].take(origin)
            if name in objects.leptons:
                field[n_roles : len(self._objects)] = objects.leptons[name].take(events, axis=1)
        return assigned.any(axis=0)

    def _add_up(
        self, given: np.ndarray, objects: Objects, events: np.ndarray, out: np.ndarray
    ) -> None:
        if not self._sums:
            return
        sums = np.empty_like(out)
        named = dict(zip(self._objects, np.array(cartesian(*given)).swapaxes(0, 1), strict=True))
        named |= zip(self._sums, sums.swapaxes(0, 1), strict=True)
        if "neutrino" in named:
            met = (objects.met[name].take(events) for name in ("pt", "phi"))
            named["neutrino"][:] = neutrino_of(tuple(named["lepton"]), *met)
        for name, (one, other) in self._spec.topology.sums.items():
            np.add(named[one], named[other], out=named[name])
        out[:3], out[3] = sums[:3], invariant_mass(sums)
        out[3, : "neutrino" in named] = 0

    def _estimate(self, partons: np.ndarray, out: np.ndarray) -> None:
        names = self._spec.partons
        out[:, : len(names)] = partons
        if "ttbar" not in names:
            tops = out[:, [names.index(name) for name in self._spec.topology.tops]]
            tops[3] = np.sqrt(np.sum(tops * tops, axis=0))
            pair = tops.sum(axis=1)
            out[:3, -1], out[3, -1] = pair[:3], invariant_mass(pair)

    def layout(self) -> Content:
        topology, names = self._spec.topology, (*self._objects, *self._sums)
        whole = self._roles_present()
        every_vector = vector(self._vectors.reshape(len(VECTOR_FIELDS), -1))
        events = np.arange(len(self._index))

        def either(first: np.ndarray, one: int, other: int, present: np.ndarray) -> Content:
            """One of two vectors for each event, without a copy."""
            position = events + (other + first * (one - other)) * len(events)
            if whole:
                return optional(every_vector, present, position)
            # ak.ravel cannot pass an optional record, so only the components are optional.
            index = Index64((position + 1) * present - 1)
            components = [IndexedOptionArray(index, each) for each in every_vector.contents]
            return RecordArray(components, list(VECTOR_FIELDS), parameters=VECTOR)

        def named_vectors(names: tuple[str, ...], start: int, whole: Arrays) -> dict[str, Content]:
            fields: dict[str, Content] = {
                n: vector(self._vectors[:, start + i]) for i, n in enumerate(names)
            }
            fields |= {name: optional(fields[name], present) for name, present in whole.items()}
            if self._charge is not None and names:
                tops = [start + names.index(name) for name in topology.by_charge]
                for name, first in (("top", self._charge > 0), ("antitop", self._charge < 0)):
                    # With an unknown charge, telling the tops apart would be a guess.
                    present = self._charge != 0
                    if whole:
                        present &= np.where(first, *(whole[top] for top in topology.by_charge))
                    fields[name] = either(first, tops[0], tops[1], present)
            return fields

        fields = named_vectors(names, 0, whole)
        if self._partons:
            fields["parton"] = records(named_vectors(self._partons, len(names), {}))
        indices: dict[str, Content] = {
            r: NumpyArray(jets) for r, jets in zip(topology.roles, self._jets, strict=False)
        }
        indices |= {role: optional(indices[role], whole[role]) for role in indices if whole}
        numbers = self._number_fields(whole)
        if "down" in numbers:
            ((q1, q2),), chance = topology.light_pairs, self._numbers["down"][0]
            first, present = chance >= 0.5, self._jets[q2] != NO_JET
            fields["down"] = either(first, q1, q2, present)
            indices["down"] = NumpyArray(self._jets[q2] + first * (self._jets[q1] - self._jets[q2]))
            numbers["down_probability"] = NumpyArray(np.maximum(chance, 1 - chance))
            del numbers["down"]
            if whole:
                indices["down"] = optional(indices["down"], present)
                numbers["down_probability"] = optional(numbers["down_probability"], present)
        fields |= ({"jet_index": records(indices)} if indices else {}) | numbers
        if self._charge is not None and self._assigns:
            fields["lepton_charge"] = optional(NumpyArray(self._charge), self._charge != 0)
        if self._listing:
            fields["permutations"] = self._listing.layout()
        return IndexedOptionArray(Index64(self._index), records(fields))

    def _roles_present(self) -> Arrays:
        """Where each vector has its jets, for a method that takes fewer jets than roles."""
        topology = self._spec.topology
        if not self._assigns or self._spec.jets.fewest >= len(topology.roles):
            return {}
        present = dict(zip(topology.roles, self._jets != NO_JET, strict=True))
        for name, members in topology.sums.items():
            if needed := [present[member] for member in members if member in present]:
                present[name] = np.all(needed, axis=0)
        return present

    def _number_fields(self, whole: Arrays) -> dict[str, Content]:
        fields: dict[str, Content] = {}
        for name, table in self._numbers.items():
            columns = dict(zip(self._labels[name], table, strict=True))
            if name == "confidences" and whole:
                columns = {part: values * whole[part] for part, values in columns.items()}
            if name == "fit":
                columns["converged"] = columns["converged"] > 0
            leaves: dict[str, Content] = {
                label: NumpyArray(values) for label, values in columns.items()
            }
            fields[name] = leaves[""] if "" in leaves else records(leaves)
        return fields


def _origin(block: Block, answer: Answer) -> np.ndarray:
    """The chosen jets' positions among all jets; any jet stands in for a missing one."""
    first = np.arange(0, block.jet_origin.size, block.n_jets)
    return block.jet_origin.ravel().take(answer["jet_index"] + first[:, None])
