"""The ways to assign jets to a channel's quarks, and which of them are the same."""

from functools import cache
from itertools import permutations as ordered_choices
from typing import Any

import numpy as np

from ttonnx.core.topology import Topology

MAX_JETS = 10
NO_JET = -1


@cache
def permutations(topology: Topology, n_jets: int) -> np.ndarray:
    """Jet positions as [permutations, roles], once for all that only swap what may swap.

    Rows are sorted by their highest position, so each table starts with that of one jet fewer.
    """
    n_roles = len(topology.roles)
    table = np.array(list(ordered_choices(range(n_jets), n_roles)), np.int32).reshape(-1, n_roles)
    for one, other in (*topology.light_pairs, *[topology.b_roles] * topology.twins):
        table = table[table[:, one] < table[:, other]]
    table = table[np.argsort(table.max(axis=1), kind="stable")]
    table.flags.writeable = False
    return table


@cache
def with_spare_jets(topology: Topology, n_jets: int) -> np.ndarray:
    """`permutations`, each row followed by the positions that it leaves out."""
    table = permutations(topology, n_jets)
    unused = (table[:, :, None] != np.arange(n_jets)).all(axis=1)
    spare = np.nonzero(unused)[1].reshape(len(table), -1)
    return np.concatenate([table, spare], axis=1, dtype=np.int32)


def swap_sides(topology: Topology, jet_index: np.ndarray) -> np.ndarray:
    """For twins: [..., roles] with the two tops exchanged."""
    return jet_index[..., np.argsort(topology.side(1) + topology.side(0))]


def light_jets_by(topology: Topology, jet_index: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """[..., roles] indices with each W's two jets in falling order of their [..., roles] rank."""
    ordered = np.array(jet_index)
    for one, other in topology.light_pairs:
        swap = rank[..., one] < rank[..., other]
        ordered[..., one] = np.where(swap, jet_index[..., other], jet_index[..., one])
        ordered[..., other] = np.where(swap, jet_index[..., one], jet_index[..., other])
    return ordered


def row_of(topology: Topology, jet_index: np.ndarray, n_jets: int) -> np.ndarray:
    """Each [events, roles] assignment's row in `permutations`, or -1 where a role has no jet."""
    table = permutations(topology, n_jets)
    rows = np.full((n_jets + 1,) * len(topology.roles), -1, np.int32)
    rows[tuple(table.T)] = np.arange(len(table))
    ordered = light_jets_by(topology, jet_index, -jet_index)
    found = rows[tuple(ordered.T)]
    if topology.twins:
        found = np.maximum(found, rows[tuple(swap_sides(topology, ordered).T)])
    return found


def agreement(topology: Topology, chosen: np.ndarray, true: np.ndarray) -> dict[str, np.ndarray]:
    """Whether "all" of each [events, roles] assignment is right, and each of the channel's parts.

    A role without a true jet is never right.
    """
    chosen, true = (light_jets_by(topology, each, -each) for each in (chosen, true))
    truths = [true, swap_sides(topology, true)] if topology.twins else [true]
    same: Any = np.array([(chosen == truth) & (truth != NO_JET) for truth in truths])
    return {
        name: same[:, :, [topology.roles.index(role) for role in roles]].all(axis=2).any(axis=0)
        for name, roles in ({"all": topology.roles} | topology.parts).items()
    }
