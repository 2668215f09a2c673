"""Tables of the pairs, triples and quadruples of jets that permutations share.

Every table is sorted by its highest jet, so the rows for n jets are the first rows for ten, and
one graph serves every multiplicity by slicing.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
from keras import ops

from ttonnx.kinematics import Tensor
from ttonnx.permutations import MAX_JETS, permutations
from ttonnx.training.networks.lean import gather

Key = tuple[int, ...]  # the jets of one row


class Rows:
    def __init__(self, keys: Iterable[Key]) -> None:
        self.keys = sorted(dict.fromkeys(keys), key=max)
        self._counts = np.searchsorted(list(map(max, self.keys)), range(MAX_JETS + 1)).astype(
            np.int32
        )

    def count(self, n_jets: Tensor) -> Tensor:
        return self._counts[n_jets] if isinstance(n_jets, int) else gather(self._counts, n_jets)


class Lookup:
    """For each row of `target`, the one row of `source` that `key` names."""

    def __init__(self, target: Rows, source: Rows, key: Callable[..., Key]) -> None:
        position = {jets: row for row, jets in enumerate(source.keys)}
        self._target = target
        self._index = np.array([position[key(*jets)] for jets in target.keys], np.int32)

    def __call__(self, items: Tensor, n_jets: Tensor) -> Tensor:
        return gather(items, ops.convert_to_tensor(self._index)[: self._target.count(n_jets)])


class Sum:
    """For each row of `target`, a weighted sum of `source`'s: one product beats several gathers."""

    def __init__(self, target: Rows, source: Rows, weight: Callable[[Key, Key], float]) -> None:
        self._target, self._source = target, source
        self._matrix = np.array(
            [[weight(t, s) for s in source.keys] for t in target.keys], np.float32
        )

    def __call__(self, items: Tensor, n_jets: Tensor) -> Tensor:
        rows, columns = self._target.count(n_jets), self._source.count(n_jets)
        matrix = ops.convert_to_tensor(self._matrix)[:rows, :columns]
        if len(items.shape) == 2:
            return ops.matmul(matrix, items)
        return ops.reshape(
            ops.matmul(matrix, ops.reshape(items, (columns, -1))), (rows, items.shape[1], -1)
        )


@dataclass(frozen=True)
class Groups:
    """A triplet is a hadronic top, (b_had, q1, q2); a split is (b_lep, the other three jets)."""

    pair_sum: Sum
    pair_difference: Sum
    triple_sum: Sum
    quad_sum: Sum
    triangle_sum: Sum  # of a triple's three pairs
    pairs_of_jet: Sum
    roles_of_jet: Sum  # of the permutations with a jet as b_had, as b_lep, and as a light jet
    triplet_triple: Lookup
    triplet_b: Lookup
    triplet_w: Lookup
    split_quad: Lookup
    split_triple: Lookup
    split_b: Lookup
    permutation_triplet: Lookup
    permutation_split: Lookup


@cache
def groups() -> Groups:
    def group(*jets: int) -> Key:
        return tuple(sorted(jets))

    def as_triplet(b_had: int, _: int, q1: int, q2: int) -> Key:
        return b_had, q1, q2

    def as_split(b_had: int, b_lep: int, q1: int, q2: int) -> Key:
        return b_lep, *group(b_had, q1, q2)

    def contains(whole: Key, part: Key) -> float:
        return set(part) <= set(whole)

    def has_role(role: Key, row: Key) -> float:
        # A role's key repeats its jet: once for b_had, twice for b_lep, three times for light.
        return role[0] in (row[:1], row[1:2], row[2:])[len(role) - 1]

    rows = Rows(map(tuple, permutations(MAX_JETS).tolist()))
    jets = Rows((jet,) for jet in range(MAX_JETS))
    roles = Rows((jet,) * role for jet in range(MAX_JETS) for role in (1, 2, 3))
    pairs, quads = Rows(row[2:] for row in rows.keys), Rows(group(*row) for row in rows.keys)
    triplets, splits = (Rows(key(*row) for row in rows.keys) for key in (as_triplet, as_split))
    triples = Rows(group(*triplet) for triplet in triplets.keys)
    return Groups(
        pair_sum=Sum(pairs, jets, contains),
        pair_difference=Sum(pairs, jets, lambda pair, jet: (pair[:1] == jet) - (pair[1:] == jet)),
        triple_sum=Sum(triples, jets, contains),
        quad_sum=Sum(quads, jets, contains),
        triangle_sum=Sum(triples, pairs, contains),
        pairs_of_jet=Sum(jets, pairs, lambda jet, pair: contains(pair, jet) / 4),
        roles_of_jet=Sum(roles, rows, has_role),
        triplet_triple=Lookup(triplets, triples, group),
        triplet_b=Lookup(triplets, jets, lambda b, *_: (b,)),
        triplet_w=Lookup(triplets, pairs, lambda _, *light: light),
        split_quad=Lookup(splits, quads, group),
        split_triple=Lookup(splits, triples, lambda _, *hadronic: hadronic),
        split_b=Lookup(splits, jets, lambda b, *_: (b,)),
        permutation_triplet=Lookup(rows, triplets, as_triplet),
        permutation_split=Lookup(rows, splits, as_split),
    )
