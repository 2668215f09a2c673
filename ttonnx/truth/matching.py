"""Quarks matched to jets. Each jet keeps a bit for each quark nearby, so that the match can be
made again after any cut on the jets."""

import numpy as np

from ttonnx.core.assignments import NO_JET
from ttonnx.core.kinematics import delta_r2
from ttonnx.core.objects import Arrays
from ttonnx.core.topology import Topology

MATCH_RADIUS = 0.3


def nearby_quarks(
    topology: Topology, jets: Arrays, jet_event: np.ndarray, particles: Arrays
) -> np.ndarray:
    """For each jet, a bit for each role whose quark is within ΔR < 0.3."""
    bits = np.zeros(len(jet_event), np.uint8)
    with np.errstate(invalid="ignore", over="ignore"):
        for bit, role in enumerate(topology.roles):
            _, eta, phi, _ = particles[role]
            distance = delta_r2(jets["eta"], jets["phi"], eta[jet_event], phi[jet_event])
            bits |= (distance < MATCH_RADIUS**2).view(np.uint8) << bit
    return bits


def match_flat(
    topology: Topology, nearby: np.ndarray, jet_event: np.ndarray, n_events: int
) -> np.ndarray:
    """Each quark's jet as [events, roles] flat positions, or NO_JET.

    A quark and a jet match if each is the other's only neighbour.
    """
    found = np.full((len(topology.roles), n_events), NO_JET, np.int64)
    for bit, jet_of_event in enumerate(found):
        jets = np.flatnonzero(nearby & (1 << bit) > 0)
        event = jet_event[jets]
        alone = (np.bincount(event, minlength=n_events)[event] == 1) & (nearby[jets] == 1 << bit)
        jet_of_event[event[alone]] = jets[alone]
    return found.T


def match_dense(topology: Topology, nearby: np.ndarray) -> np.ndarray:
    """The same for [events, jets] bits, as positions in each event."""
    n_events, n_jets = nearby.shape
    found = match_flat(topology, nearby.ravel(), np.repeat(np.arange(n_events), n_jets), n_events)
    return np.where(found == NO_JET, NO_JET, found % n_jets)
