"""Tables of the groups of jets that permutations share.

Every table is sorted by its highest jet, so the rows for n jets are the first rows for ten, and
one graph serves every multiplicity.
"""

from collections.abc import Callable, Iterable
from functools import cache, cached_property
from itertools import combinations

import numpy as np
import tensorflow as tf

from ttonnx.core.assignments import MAX_JETS
from ttonnx.core.kinematics import Tensor
from ttonnx.training.networks.tensors import ITEMS, gather_elements, is_exporting, over_items

Key = tuple[int, ...]  # the jets of one row


class Rows:
    def __init__(self, keys: Iterable[Key]) -> None:
        self.keys = sorted(dict.fromkeys(keys), key=max)
        self.position = {key: row for row, key in enumerate(self.keys)}
        self.counts = np.searchsorted(list(map(max, self.keys)), range(MAX_JETS + 1))

    def __len__(self) -> int:
        return len(self.keys)


@cache
def sets_of(size: int) -> Rows:
    return Rows(combinations(range(MAX_JETS), size))


def group(*jets: int) -> Key:
    return tuple(sorted(jets))


EVENT, JETS, PAIRS, TRIPLES = Rows([(0,)]), sets_of(1), sets_of(2), sets_of(3)


class Batch:
    """The shape of the jets at hand. With fewer than `slots`, empty slots make up the number."""

    def __init__(self, jets: Tensor, slots: int) -> None:
        self._jets, self._ranges = jets, dict[Rows, Tensor]()
        self._slots = np.maximum(np.arange(MAX_JETS + 1), slots)
        # From one event's shape, which onnxruntime folds away once it is told the number of jets.
        self.n_jets = jets.shape[1] or tf.gather(tf.shape(tf.gather(jets, 0), tf.int64), 0)

    def by_multiplicity(self, table: Tensor) -> Tensor:
        """A table's entry for this number of jets."""
        return table[self.n_jets] if isinstance(self.n_jets, int) else tf.gather(table, self.n_jets)

    def counts(self, rows: Rows) -> np.ndarray:
        """For each number of jets."""
        return rows.counts[self._slots]

    def count(self, rows: Rows) -> Tensor:
        return self.by_multiplicity(self.counts(rows))

    def first(self, table: Tensor, rows: Rows, axis: int) -> Tensor:
        """The part of a table that belongs to the jets at hand."""
        if rows not in self._ranges:
            self._ranges[rows] = tf.range(self.count(rows))
        return tf.gather(table, self._ranges[rows], axis=axis % len(table.shape))

    def fields(self) -> Tensor:
        """The jets as [1, fields, slots, events]; an empty slot repeats the last jet."""
        n_fields, numbers = self._jets.shape[2], np.arange(MAX_JETS + 1)
        shape = self.by_multiplicity(np.stack([0 * numbers - 1, numbers * n_fields], axis=1))
        rows = tf.transpose(tf.reshape(self._jets, tf.ensure_shape(shape, [2])), (1, 0))
        jet = np.minimum(np.arange(MAX_JETS), numbers[:, None, None, None] - 1)
        index = self.by_multiplicity(jet * n_fields + np.arange(n_fields)[:, None])
        return tf.ensure_shape(
            tf.gather(rows, self.first(index, JETS, -1)), (1, n_fields, None, None)
        )

    @cached_property
    def emptiness(self) -> Tensor:
        """[slots, 1]: 0 for a jet, and 1 and 2 for the first and second empty slot.

        Without empty slots it is a single 0, whose arithmetic onnxruntime drops.
        """
        numbers = np.arange(MAX_JETS + 1)
        table = np.maximum(numbers[1:] - numbers[:, None], 0).astype(np.float32)[:, :, None]
        length = self.by_multiplicity(np.where(numbers < self._slots, self._slots, 1))
        return tf.gather(self.by_multiplicity(table), tf.range(length))

    def pick(self, values: Tensor, index: Tensor) -> Tensor:
        """For each event its own items, by an index that ends in [picks, events]."""
        channels = values.shape[1]
        if channels > 1 or len(index.shape) < len(values.shape):
            index += np.zeros((1, channels, 1, 1), np.int32)
        if is_exporting():
            return gather_elements(values, index)
        count = tf.shape(values)[-1]
        rows = tf.reshape(values, (1, channels, -1))
        return tf.gather(rows, index[0, 0] * count + tf.range(count), axis=ITEMS)


class Sum:
    """For each row of `target`, a weighted sum of `source`'s rows."""

    def __init__(self, target: Rows, source: Rows, matrix: np.ndarray) -> None:
        self._target, self._source, self._matrix = target, source, matrix.astype(np.float32)

    def __call__(self, values: Tensor, batch: Batch) -> Tensor:
        matrix = tf.constant(self._matrix)
        if self._target is not EVENT:
            matrix = batch.first(matrix, self._target, -2)
        if self._source is not EVENT:  # a gather would copy the columns one number at a time
            matrix = matrix[
                (slice(None),) * (matrix.ndim - 1) + (slice(batch.count(self._source)),)
            ]
        return over_items(matrix, values)


class Tally(Sum):
    """A Sum by a matrix of 0 and 1, whose rows have equally many ones at each multiplicity.

    onnxruntime cuts a product over more than 128 items where the number of events tells it to, so
    an event's result would depend on its chunk. A product with a single row is never cut.
    """

    def __call__(self, values: Tensor, batch: Batch) -> Tensor:
        if not is_exporting():
            return super().__call__(values, batch)
        terms = [
            np.nonzero(self._matrix[:rows, :columns])[1].reshape(max(rows, 1), -1).T
            for rows, columns in zip(*map(batch.counts, (self._target, self._source)), strict=True)
        ]
        order = np.zeros((len(terms), terms[-1].size), np.int32)
        for row, each in zip(order, terms, strict=True):
            row[: each.size] = each.ravel()
        index = batch.by_multiplicity(order)[
            : batch.by_multiplicity(np.array([*map(np.size, terms)]))
        ]
        folded, summed = (
            tf.ensure_shape(batch.by_multiplicity(np.array(shapes)), [len(shapes[0])])
            for shapes in (
                [(len(each), -1) for each in terms],
                [(1, 1, each.shape[1], -1) for each in terms],
            )
        )
        ones = tf.ones((1, len(terms[-1])))[:, : folded[0]]
        gathered = tf.reshape(tf.gather(values, index, axis=ITEMS), folded)
        return tf.ensure_shape(tf.reshape(ones @ gathered, summed), (1, 1, None, None))


class Lookup:
    """For each row of `target`, the one row of `source` that `key` names."""

    def __init__(self, target: Rows, source: Rows, key: Callable[..., Key]) -> None:
        self._target, self._source = target, source
        self.index = np.array([source.position[key(*jets)] for jets in target.keys], np.int32)

    @property
    def matrix(self) -> np.ndarray:
        return self.index[:, None] == np.arange(len(self._source))

    def __call__(self, values: Tensor, batch: Batch) -> Tensor:
        if is_exporting():
            return tf.gather(values, batch.first(self.index, self._target, 0), axis=ITEMS)
        # A gather's gradient is many times slower than a product's.
        return Sum(self._target, self._source, self.matrix)(values, batch)

    def back(self) -> Sum:
        """For each row of the source, the sum of the rows that look it up."""
        return Tally(self._source, self._target, self.matrix.T)


def members(rows: Rows) -> np.ndarray:
    """[rows, jets]: which jets each row has."""
    return (np.array(rows.keys)[:, :, None] == np.arange(MAX_JETS)).any(axis=1).astype(int)


def containment(whole: Rows, part: Rows) -> np.ndarray:
    return members(whole) @ members(part).T == len(part.keys[0])


@cache
def sum_within(whole: Rows, part: Rows = JETS) -> Sum:
    return Sum(whole, part, containment(whole, part))


sum_of_jets = Sum(EVENT, JETS, np.ones((1, MAX_JETS)))
for_each_jet = Lookup(JETS, EVENT, lambda _: (0,))


def row_table(rows: Rows, key: Callable[..., Key], n_jets: int) -> np.ndarray:
    """The row that `key` gives for any `n_jets` jets, each counted from NO_JET; otherwise -1."""
    table = np.full((MAX_JETS + 1,) * n_jets, -1, np.int32)
    for jets in np.ndindex(*(MAX_JETS,) * n_jets):
        table[tuple(np.add(jets, 1))] = rows.position.get(key(*jets), -1)
    return table


def row_in(table: np.ndarray, *index: Tensor) -> Tensor:
    """[1, events] rows for indices that are each [events]."""
    return tf.gather_nd(table, tf.stack(index, axis=1) + 1)[None]
