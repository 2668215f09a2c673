"""The decays of both top quarks, found in a generator record."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ttonnx.core.columns import Columns
from ttonnx.core.kinematics import summed
from ttonnx.core.objects import Arrays
from ttonnx.core.topology import Slot, Topology
from ttonnx.truth.particles import TAU, Particles, W

# The PDG id, the mother's index, and (pT, η, φ, mass).
NANOAOD_FIELDS = ("pdgId", "genPartIdxMother", "pt", "eta", "phi", "mass")
DELPHES_FIELDS = ("PID", "M1", "PT", "Eta", "Phi", "Mass")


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
    # Small integers are quicker, and every particle of a decay has a small id.
    pdg = columns[pdg_name].integers(0).clip(-127, 127).astype(np.int8)
    mother = columns[mother_name].integers(-1)
    fields = np.array([columns[name].floats for name in vector])
    particles = Particles(columns[pdg_name].counts, pdg, mother)
    chains = particles.chains()
    if pdg_name.startswith("Particle") and len(rest := np.flatnonzero(chains[:, 0, Slot.top] < 0)):
        from ttonnx.truth.filtered import chains_by_sisters  # numba takes half a second to start

        chains[rest] = chains_by_sisters(particles, fields, rest)

    mode = np.full(len(chains), Decay.no_top_pair, np.int8)
    whole = (chains[:, :, Slot.up] >= 0).all(axis=1)
    kind = np.abs(pdg[chains[whole, :, Slot.down]])
    n_leptons, has_tau = (kind > 10).sum(axis=1), (kind == TAU).any(axis=1)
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
        ids[side, Slot.w] = W * np.sign(ids[side, Slot.top])
        momenta[side, Slot.w][:, unlisted] = summed(*momenta[side, Slot.down :][..., unlisted])
    decays = Decays(
        mode,
        np.zeros((2, len(Slot), len(mode)), np.int32),
        np.full((2, len(Slot), 4, len(mode)), np.nan, np.float32),
    )
    decays.pdg[..., events], decays.momenta[..., events] = ids, momenta
    return decays
