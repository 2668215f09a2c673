"""The ways to assign jets to the four quarks: one table for training, baselines and graphs."""

from functools import cache

import awkward as ak
import numpy as np

ROLES = ("b_had", "b_lep", "q1", "q2")
MIN_JETS = 4
MAX_JETS = 10


@cache
def permutations(n_jets: int) -> np.ndarray:
    """Jet positions as [permutations, 4], in the order of ROLES, with q1 < q2.

    Rows are sorted by their highest position, so each table starts with that of one jet fewer.
    """
    jets = ak.Array(np.arange(n_jets)[None])
    rows = ak.cartesian([jets, jets, ak.combinations(jets, 2)])[0]
    b_had, b_lep, light = ak.unzip(rows)
    table = np.stack([ak.to_numpy(role) for role in (b_had, b_lep, *ak.unzip(light))], axis=1)
    table = table[(np.diff(np.sort(table), axis=1) > 0).all(axis=1)]
    table = table[np.argsort(table.max(axis=1), kind="stable")].astype(np.int32)
    table.flags.writeable = False
    return table


@cache
def with_spare_jets(n_jets: int) -> np.ndarray:
    """`permutations`, each row followed by the positions that it leaves out."""
    table = permutations(n_jets)
    unused = (table[:, :, None] != np.arange(n_jets)).all(axis=1)
    spare = np.nonzero(unused)[1].reshape(len(table), n_jets - MIN_JETS)
    return np.concatenate([table, spare], axis=1, dtype=np.int32)


def row_of(jet_index: np.ndarray, n_jets: int) -> np.ndarray:
    """Each assignment's row in `permutations`, or -1 where it has a -1."""
    b_had, b_lep, q1, q2 = permutations(n_jets).T
    rows = np.full((n_jets + 1,) * 4, -1, np.int32)
    rows[b_had, b_lep, q1, q2] = rows[b_had, b_lep, q2, q1] = np.arange(len(q1))
    return rows[tuple(jet_index.T)]
