"""A generator record as flat arrays, and the top quarks' decay chains by its mother indices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ttonnx.core.topology import Slot

B, TOP, TAU, W = 5, 6, 15, 24
_NONE_YET = np.iinfo(np.int64).max


def w_charge(pdg: np.ndarray) -> np.ndarray:
    """Of the W that can decay to each particle, or 0."""
    kind = np.abs(pdg)
    return np.sign(pdg) * (1 - 2 * (kind & 1)) * ((kind < TOP) | (kind > 10) & (kind < 17))


def is_b_of(pdg: np.ndarray, sign: np.ndarray | int) -> np.ndarray:
    """A top may also decay to a lighter quark, which then plays the b's part."""
    signed = pdg * sign
    return (signed == B) | (signed == 3) | (signed == 1)


@dataclass(frozen=True)
class Particles:
    counts: np.ndarray
    pdg: np.ndarray
    mother: np.ndarray  # within each event

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.counts))

    @cached_property
    def event(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def parent(self) -> np.ndarray:
        """The mother's flat position; a particle without one is its own."""
        unknown = (self.mother < 0) | (self.mother >= np.repeat(self.counts, self.counts))
        parent = self.mother + np.repeat(self.offsets[:-1], self.counts)
        parent[unknown] = np.flatnonzero(unknown)
        return parent

    def sister(self, fermions: np.ndarray) -> np.ndarray:
        """For each, the first neighbour that completes a W decay with it, or -1."""
        found, ours = np.full(len(fermions), -1), self.pdg[fermions]
        for shift in (2, 1, -1, -2):
            other = np.clip(fermions + shift, 0, len(self.pdg) - 1)
            theirs = self.pdg[other]
            fits = self.event[other] == self.event[fermions]
            fits &= (self.mother[other] == self.mother[fermions]) & ((ours ^ theirs) & 1 == 1)
            fits &= (np.abs(ours) > 10) == (np.abs(theirs) > 10)
            fits &= w_charge(ours) == w_charge(theirs)
            found[fits] = other[fits]
        return found

    def chains(self) -> np.ndarray:
        """Flat positions as [events, (top, antitop), Slot]; -1 for what is not found."""
        pdg, parent, kind = self.pdg, self.parent, np.abs(self.pdg)
        daughter = np.flatnonzero(((kind == TOP) | (kind == W))[parent] & (kind < W))
        top = self._above_bosons(parent[daughter])
        is_tops = np.abs(pdg[top]) == TOP
        daughter, top = daughter[is_tops], top[is_tops]
        sign, direct = np.sign(pdg[top]), parent[daughter] == top
        side = 2 * self.event[daughter] + (sign < 0)

        def first(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
            lowest = np.full(2 * len(self.counts), _NONE_YET)
            np.minimum.at(lowest, side[chosen], values[chosen])
            return np.where(lowest == _NONE_YET, -1, lowest)

        from_w = w_charge(pdg[daughter]) == sign
        # Without a W between, only a fermion's sister tells it from what the shower adds.
        from_w[from_w & direct] = self.sister(daughter[from_w & direct]) >= 0
        chains = np.empty((len(Slot), 2 * len(self.counts)), np.int64)
        chains[Slot.top] = first(top, from_w)
        for slot, parity in ((Slot.down, 1), (Slot.up, 0)):
            chains[slot] = first(daughter, from_w & (kind[daughter] & 1 == parity))
        is_b = direct & (top == chains[Slot.top][side]) & is_b_of(pdg[daughter], sign)
        b = first(daughter, is_b & (kind[daughter] == B))
        chains[Slot.b] = np.where(b < 0, first(daughter, is_b), b)

        chains[Slot.w] = 0
        whole = chains.min(axis=0) >= 0
        whole[side[from_w & (top != chains[Slot.top][side])]] = False  # more than two tops
        whole = np.repeat(whole[::2] & whole[1::2], 2)
        boson = parent[chains[Slot.down :, whole].max(axis=0)]
        chains[Slot.w, whole] = np.where(kind[boson] == W, boson, -1)
        return np.where(whole, chains, -1).T.reshape(-1, 2, len(Slot))

    def _above_bosons(self, start: np.ndarray) -> np.ndarray:
        """Each particle, or for a W what lies above all its copies."""
        found, climbing = start.copy(), np.arange(len(start))
        for _ in range(self.counts.max(initial=0)):  # bounded, in case a damaged record has a cycle
            here = found[climbing]
            climbing = climbing[(np.abs(self.pdg[here]) == W) & (self.parent[here] != here)]
            if not len(climbing):
                break
            found[climbing] = self.parent[found[climbing]]
        return found
