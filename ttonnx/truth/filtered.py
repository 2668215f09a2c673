"""Decay chains in a filtered Delphes record, whose mother indices point into the unfiltered one.

Sisters still share theirs, and their mass must be that of the latest copy of their mother.
"""

import numba
import numpy as np

from ttonnx.core.topology import Slot
from ttonnx.truth.particles import TOP, B, Particles, W, is_b_of, w_charge

_compiled = numba.njit(cache=True, nogil=True)


def chains_by_sisters(particles: Particles, fields: np.ndarray, events: np.ndarray) -> np.ndarray:
    """As `Particles.chains`, for these events. `fields` is [(pT, η, φ, mass), particles]."""
    pdg, chains = particles.pdg, np.full((len(events), 2, len(Slot)), -1, np.int64)
    ranges = particles.offsets[events[:, None] + (0, 1)]
    for side, sign in enumerate((1, -1)):
        down, up = np.flatnonzero((w_charge(pdg) == sign) & (pdg % 2 == 1)), np.full(len(pdg), -1)
        up[down] = particles.sister(down)
        given = pdg * sign, particles.mother, is_b_of(pdg, sign), up, fields
        _fill_side(chains[:, side], ranges, *given)
    chains[(np.delete(chains, Slot.w, axis=2) < 0).any(axis=(1, 2))] = -1
    return chains


@_compiled
def _decays_to(fields: np.ndarray, mother: int, daughters: np.ndarray) -> bool:
    x = y = z = energy = 0.0
    for i in daughters:
        pt, along = np.float64(fields[0, i]), fields[0, i] * np.sinh(np.float64(fields[1, i]))
        x, y = x + pt * np.cos(fields[2, i]), y + pt * np.sin(fields[2, i])
        z, energy = z + along, energy + np.sqrt(pt**2 + along**2 + fields[3, i] ** 2)
    mass = np.sqrt(max(energy**2 - x**2 - y**2 - z**2, 0.0))
    return abs(mass - fields[3, mother]) < 0.01 * fields[3, mother]


@_compiled
def _fill_side(
    sides: np.ndarray,
    ranges: np.ndarray,
    pdg: np.ndarray,
    mother: np.ndarray,
    is_b: np.ndarray,
    up: np.ndarray,
    fields: np.ndarray,
) -> None:
    """`pdg` is as for a top of positive charge; `up` has the sister of each down-type fermion."""
    for event in range(len(sides)):
        side, start, stop, top, boson = sides[event], ranges[event, 0], ranges[event, 1], -1, -1
        for particle in range(start, stop):
            wants_b = side[Slot.b.value] < 0 and is_b[particle]
            if pdg[particle] == TOP:
                if side[Slot.b.value] >= 0:
                    side[Slot.top.value] = -1  # more than two tops
                    break
                top = particle
            elif pdg[particle] == W:
                boson = particle
            elif top >= 0 and (wants_b or (side[Slot.up.value] < 0 <= up[particle])):
                near = np.arange(max(particle - 2, start), min(particle + 3, stop))
                family = near[mother[near] == mother[particle]]
                if wants_b:
                    if len(family) > 1 and _decays_to(fields, top, family):
                        side[Slot.top.value], side[Slot.b.value] = top, particle
                elif (
                    _decays_to(fields, boson, np.array([particle, up[particle]]))
                    if boson >= 0
                    else (pdg[family] == B).any()
                ):
                    side[Slot.w.value], side[Slot.down.value] = boson, particle
                    side[Slot.up.value] = up[particle]
