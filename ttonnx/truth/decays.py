"""The decays of both top quarks, found in a generator record."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum

import numba
import numpy as np

from ttonnx.core.columns import Columns
from ttonnx.core.kinematics import summed
from ttonnx.core.objects import Arrays
from ttonnx.core.topology import Slot, Topology

# The PDG id, the mother's index, and (pT, η, φ, mass).
NANOAOD_FIELDS = ("pdgId", "genPartIdxMother", "pt", "eta", "phi", "mass")
DELPHES_FIELDS = ("PID", "M1", "PT", "Eta", "Phi", "Mass")
_B, _TOP, _TAU, _W = 5, 6, 15, 24


class Decay(IntEnum):
    """A decay to τ counts as a channel of its own, which no model learns."""

    all_hadronic = 0
    lepton_jets = 1
    dilepton = 2
    tau_jets = 3
    dilepton_with_tau = 4
    no_top_pair = 5
    other_channel = 6  # where the file does not tell which

    @staticmethod
    def of(topology: Topology) -> "Decay":
        return Decay(sum(topology.leptonic))


@dataclass(frozen=True)
class Decays:
    """Sides are in the order of a Topology. Events of other channels hold zeros and NaN."""

    mode: np.ndarray
    pdg: np.ndarray  # [sides, Slot, events]
    momenta: np.ndarray  # [sides, Slot, (pT, η, φ, mass), events]

    def particles(self, topology: Topology) -> Arrays:
        return {name: self.momenta[place] for name, place in topology.particles.items()}


def truth_columns(available: Collection[str]) -> list[str]:
    delphes = [f"Particle_{field}" for field in DELPHES_FIELDS]
    names = delphes if delphes[0] in available else [f"GenPart_{f}" for f in NANOAOD_FIELDS]
    if missing := [name for name in names if name not in available]:
        raise ValueError(
            f"no generator truth (missing branch {', '.join(missing)}): "
            "use simulated ttbar events that keep GenPart, or Delphes's Particle"
        )
    return names


def find_decays(columns: Columns, topology: Topology) -> Decays:
    """Tops and W bosons are the last copies, which decay; the others are their direct daughters."""
    pdg_name, mother_name, *vector = truth_columns(columns)
    pdg, mother = columns[pdg_name].integers(0), columns[mother_name].integers(-1)
    fields = np.array([columns[name].floats for name in vector])
    offsets = np.concatenate([[0], np.cumsum(columns[pdg_name].counts)])
    chains = _chains(offsets, pdg, mother, fields, pdg_name.startswith("Particle"))

    mode = np.full(len(chains), Decay.no_top_pair, np.int8)
    whole = (chains[:, :, Slot.up] >= 0).all(axis=1)
    kind = np.abs(pdg[chains[whole, :, Slot.down]])
    n_leptons, has_tau = (kind > 10).sum(axis=1), (kind == _TAU).any(axis=1)
    mode[whole] = np.where(has_tau, Decay.tau_jets + n_leptons - 1, n_leptons)

    events = np.flatnonzero(mode == Decay.of(topology))
    chains = chains[events]
    if topology.twins:
        swap = np.less(*fields[0][chains[:, :, Slot.top]].T)
    else:
        swap = (np.abs(pdg[chains[:, 0, Slot.down]]) > 10) != topology.leptonic[0]
    position = np.where(swap[:, None, None], chains[:, ::-1], chains).transpose(1, 2, 0)
    ids, momenta = pdg[position], np.moveaxis(fields[:, position], 0, 2)
    for side in (0, 1):  # MadGraph does not list a W that is far off its shell
        unlisted = position[side, Slot.w] < 0
        ids[side, Slot.w] = _W * np.sign(ids[side, Slot.top])
        momenta[side, Slot.w][:, unlisted] = summed(*momenta[side, Slot.down :][..., unlisted])
    decays = Decays(
        mode,
        np.zeros((2, len(Slot), len(mode)), np.int32),
        np.full((2, len(Slot), 4, len(mode)), np.nan, np.float32),
    )
    decays.pdg[..., events], decays.momenta[..., events] = ids, momenta
    return decays


_compiled = numba.njit(cache=True, nogil=True)


@_compiled
def _chains(
    offsets: np.ndarray, pdg: np.ndarray, mother: np.ndarray, fields: np.ndarray, delphes: bool
) -> np.ndarray:
    """Flat positions as [events, (top, antitop), Slot]; -1 for what is not found."""
    chains = np.full((len(offsets) - 1, 2, 5), -1, np.int64)
    for event in range(len(chains)):
        rows = slice(offsets[event], offsets[event + 1])
        chain = chains[event]
        if not _by_mothers(pdg[rows], mother[rows], chain):
            chain[:] = -1
            if not (delphes and _by_sisters(pdg[rows], mother[rows], fields[:, rows], chain)):
                chain[:] = -1
        for side in range(2):
            for slot in range(5):
                if chain[side, slot] >= 0:
                    chain[side, slot] += offsets[event]
    return chains


@_compiled
def _w_slot(pdg: int, sign: int) -> int:
    """A fermion's Slot if it can be a daughter of the W of this charge, or else 0."""
    kind = abs(pdg)
    if not (0 < kind < _TOP or 10 < kind < 17):
        return 0
    if kind % 2:
        return Slot.down.value if pdg * sign < 0 else 0
    return Slot.up.value if pdg * sign > 0 else 0


@_compiled
def _is_b(pdg: int, sign: int) -> bool:
    return pdg * sign in (1, 3, _B)


@_compiled
def _by_mothers(pdg: np.ndarray, mother: np.ndarray, chain: np.ndarray) -> bool:
    size = len(pdg)
    for particle in range(size):
        parent = top = mother[particle]
        if not 0 <= parent < size or abs(pdg[parent]) not in (_TOP, _W):
            continue
        for _ in range(size):  # bounded, in case a damaged record has a cycle
            if abs(pdg[top]) != _W or not 0 <= mother[top] < size:
                break
            top = mother[top]
        if abs(pdg[top]) != _TOP:
            continue
        sign = 1 if pdg[top] > 0 else -1
        side, slot = chain[0 if sign > 0 else 1], _w_slot(pdg[particle], sign)
        # Without a W between, only a fermion's sister tells it from what the shower adds.
        if not slot or (parent == top and _sister(pdg, mother, particle, sign) < 0):
            continue
        if side[Slot.top.value] not in (-1, top):
            return False  # more than two tops
        if side[slot] < 0:
            side[Slot.top.value], side[slot] = top, particle
            side[Slot.w.value] = -1 if parent == top else parent
    for side, sign in ((chain[0], 1), (chain[1], -1)):
        for particle in range(size):
            is_daughter = mother[particle] == side[Slot.top.value] and _is_b(pdg[particle], sign)
            if is_daughter and (side[Slot.b.value] < 0 or abs(pdg[particle]) == _B):
                side[Slot.b.value] = particle
                if abs(pdg[particle]) == _B:
                    break
    return chain[:, Slot.top.value].min() >= 0 and chain[:, Slot.b.value :].min() >= 0


@_compiled
def _sister(pdg: np.ndarray, mother: np.ndarray, particle: int, sign: int) -> int:
    """The neighbour that completes a W decay with this fermion, or -1."""
    for other in range(max(particle - 2, 0), min(particle + 3, len(pdg))):
        slots = _w_slot(pdg[particle], sign) + _w_slot(pdg[other], sign)
        alike = (abs(pdg[particle]) > 10) == (abs(pdg[other]) > 10)
        if mother[other] == mother[particle] and alike and slots == Slot.down + Slot.up:
            return other
    return -1


@_compiled
def _mass(fields: np.ndarray, particles: np.ndarray) -> float:
    x = y = z = energy = 0.0
    for i in particles:
        pt, along = np.float64(fields[0, i]), fields[0, i] * np.sinh(np.float64(fields[1, i]))
        x, y = x + pt * np.cos(fields[2, i]), y + pt * np.sin(fields[2, i])
        z, energy = z + along, energy + np.sqrt(pt**2 + along**2 + fields[3, i] ** 2)
    return np.sqrt(max(energy**2 - x**2 - y**2 - z**2, 0.0))


@_compiled
def _by_sisters(pdg: np.ndarray, mother: np.ndarray, fields: np.ndarray, chain: np.ndarray) -> bool:
    """For a filtered record, whose mother indices point into the unfiltered one.

    Sisters still share theirs, and their mass must be that of the latest copy of their mother.
    """
    for side, sign in ((chain[0], 1), (chain[1], -1)):
        top = boson = -1
        for particle in range(len(pdg)):
            if pdg[particle] == _TOP * sign:
                if side[Slot.b.value] >= 0:
                    return False  # more than two tops
                top = particle
            elif pdg[particle] == _W * sign:
                boson = particle
            elif top >= 0 and side[Slot.b.value] < 0 and _is_b(pdg[particle], sign):
                near = np.arange(max(particle - 2, 0), min(particle + 3, len(pdg)))
                family = near[mother[near] == mother[particle]]
                if len(family) > 1 and abs(_mass(fields, family) / fields[3, top] - 1) < 0.01:
                    side[Slot.top.value], side[Slot.b.value] = top, particle
            elif side[Slot.up.value] < 0 and _w_slot(pdg[particle], sign) == Slot.down and top >= 0:
                other = _sister(pdg, mother, particle, sign)
                if other < 0:
                    continue
                pair = np.array([particle, other])
                if boson >= 0 and abs(_mass(fields, pair) / fields[3, boson] - 1) < 0.01:
                    side[Slot.w.value], side[Slot.down.value :] = boson, pair
                elif boson < 0 and _is_beside_b(pdg, mother, particle, sign):
                    side[Slot.down.value :] = pair
    return chain[:, Slot.top.value].min() >= 0 and chain[:, Slot.b.value :].min() >= 0


@_compiled
def _is_beside_b(pdg: np.ndarray, mother: np.ndarray, particle: int, sign: int) -> bool:
    rows = slice(max(particle - 2, 0), particle + 3)
    return bool(((mother[rows] == mother[particle]) & (pdg[rows] == _B * sign)).any())
