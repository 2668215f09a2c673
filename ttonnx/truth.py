"""Generator truth and its match to jets, shared by training and evaluation."""

from collections.abc import Collection
from enum import IntEnum

import numba
import numpy as np

from ttonnx.objects import Columns, counts_of, floats, values_of

PARTONS = ("b_had", "b_lep", "q1", "q2", "w_had", "w_lep", "top_had", "top_lep")
MATCH_RADIUS = 0.3

_NANOAOD = [f"GenPart_{f}" for f in ("pdgId", "genPartIdxMother", "pt", "eta", "phi", "mass")]
_DELPHES = [f"Particle_{f}" for f in ("PID", "M1", "PT", "Eta", "Phi", "Mass")]
_TOP, _W, _TAU = 6, 24, 15


class Decay(IntEnum):
    lepton_jets = 0
    tau_jets = 1
    dilepton = 2
    all_hadronic = 3
    no_top_pair = 4


def truth_columns(available: Collection[str]) -> list[str]:
    names = _DELPHES if _DELPHES[0] in available else _NANOAOD
    missing = [name for name in names if name not in available]
    if missing:
        raise ValueError(
            f"no generator truth (missing branch {', '.join(missing)}): "
            "use simulated ttbar events that keep GenPart, or Delphes's Particle"
        )
    return names


def find_decays(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Each event's Decay, and for lepton+jets events the flat positions of its particles.

    Those are [events, (hadronic, leptonic), (top, W, b, the W's two daughters)]. Tops and W bosons
    are the last copies, which decay; the others are their direct daughters.
    """
    names = truth_columns(columns)
    pdg, mother = (np.ma.filled(values_of(columns[n], n), -1).astype(np.int32) for n in names[:2])
    return _follow_decays(
        np.concatenate([[0], np.cumsum(counts_of(columns[names[0]]))]), pdg, mother
    )


def find_partons(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Each event's Decay, and [events, PARTONS, (pt, eta, phi, mass)]: NaN unless lepton+jets."""
    decay, chains = find_decays(columns)
    found = decay == Decay.lepton_jets
    position = chains[found][:, [0, 1, 0, 0, 0, 1, 0, 1], [2, 2, 3, 4, 1, 1, 0, 0]]
    partons = np.full((len(decay), len(PARTONS), 4), np.nan, np.float32)
    for component, name in enumerate(truth_columns(columns)[2:]):
        partons[found, :, component] = floats(values_of(columns[name], name))[position]
    return decay, partons


@numba.njit(cache=True, nogil=True)
def _follow_decays(
    offsets: np.ndarray, pdg: np.ndarray, mother: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    decay = np.empty(len(offsets) - 1, np.int8)
    chains = np.zeros((len(decay), 2, 5), np.int64)
    chain = np.empty((2, 5), np.int64)  # top, W, b and the W's daughters, for each charge
    for event in range(len(decay)):
        start, size = offsets[event], offsets[event + 1] - offsets[event]
        chain[:] = -1
        tops_seen = 0
        for particle in range(start, start + size):
            kind = abs(pdg[particle])
            if not (0 < kind < 6 or 10 < kind < 17) or not 0 <= mother[particle] < size:
                continue
            boson = start + mother[particle]
            if abs(pdg[boson]) != _W:
                continue
            top = boson
            for _ in range(size):  # bounded, in case a damaged record has a cycle
                if pdg[top] != pdg[boson] or not 0 <= mother[top] < size:
                    break
                top = start + mother[top]
            if abs(pdg[top]) != _TOP:
                continue
            side = chain[0 if pdg[top] > 0 else 1]
            if side[0] != top:
                tops_seen += 1
                side[0], side[1], side[3] = top, boson, particle
            elif side[4] < 0:
                side[4] = particle
        for side in chain:
            for particle in range(start, start + size):
                kind = abs(pdg[particle])
                is_daughter = side[0] >= 0 and start + mother[particle] == side[0]
                if is_daughter and (kind == 5 or (side[2] < 0 and kind in (1, 3))):
                    side[2] = particle
                    if kind == 5:
                        break
        if tops_seen != 2 or chain.min() < 0:
            decay[event] = Decay.no_top_pair
            continue
        first, second = abs(pdg[chain[0, 3]]), abs(pdg[chain[1, 3]])
        if (first > 10) == (second > 10):
            decay[event] = Decay.dilepton if first > 10 else Decay.all_hadronic
            continue
        decay[event] = Decay.tau_jets if max(first, second) >= _TAU else Decay.lepton_jets
        chains[event] = chain[::-1] if first > 10 else chain
    return decay, chains


def nearby_quarks(jets: np.ndarray, partons: np.ndarray) -> np.ndarray:
    """For dense [events, jets, ...] jets, a bit for each of the four quarks within ΔR < 0.3."""
    d_eta = jets[:, :, None, 1] - partons[:, None, :4, 1]
    d_phi = (jets[:, :, None, 2] - partons[:, None, :4, 2] + np.pi) % (2 * np.pi) - np.pi
    return np.packbits(d_eta**2 + d_phi**2 < MATCH_RADIUS**2, axis=2, bitorder="little")[..., 0]


def match(nearby: np.ndarray) -> np.ndarray:
    """The jet of each quark as [events, 4], or -1 throughout.

    An event is matched if each quark and its jet are each other's only neighbour.
    """
    jet_index = np.empty((len(nearby), 4), np.int32)
    matched = np.ones(len(nearby), bool)
    for quark in range(4):
        only_this_quark = nearby == 1 << quark
        matched &= only_this_quark.any(axis=1) & (((nearby >> quark) & 1).sum(axis=1) == 1)
        jet_index[:, quark] = only_this_quark.argmax(axis=1)
    jet_index[~matched] = -1
    return jet_index


def agreement(chosen: np.ndarray, true: np.ndarray) -> dict[str, np.ndarray]:
    """Which parts of [events, 4] assignments are right; the light quarks are interchangeable."""
    b_had, b_lep = ((chosen[:, :2] == true[:, :2]) & (true[:, :2] >= 0)).T
    w_had = (np.sort(chosen[:, 2:]) == np.sort(true[:, 2:])).all(axis=1) & (true[:, 2] >= 0)
    return {"all": b_had & b_lep & w_had, "w_had": w_had, "b_had": b_had, "b_lep": b_lep}
