"""The choice of a split: b_lep, and three other jets for the hadronic top."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from ttonnx.core.assignments import MAX_JETS
from ttonnx.core.kinematics import Tensor
from ttonnx.training.networks.assigner import Softmax
from ttonnx.training.networks.groups import (
    JETS,
    TRIPLES,
    Batch,
    Lookup,
    Rows,
    Sum,
    members,
    sets_of,
)
from ttonnx.training.networks.tensors import ITEMS, clip, largest_of_runs, looked_up
from ttonnx.training.networks.trunk import Tops

SPLITS = Rows((b, *(jet for jet in four if jet != b)) for four in sets_of(4).keys for b in four)
split_triple = Lookup(SPLITS, TRIPLES, lambda _, *hadronic: hadronic)
split_b = Lookup(SPLITS, JETS, lambda b, *_: (b,))
SPLIT_ROW = np.full((len(TRIPLES), MAX_JETS), -1, np.int32)
SPLIT_ROW[split_triple.index, split_b.index] = np.arange(len(SPLITS))
_splits_of_triple, _splits_of_b = split_triple.back(), split_b.back()

_OUTSIDE = 1 - members(TRIPLES)
_jets_outside, _triples_without = Sum(TRIPLES, JETS, _OUTSIDE), Sum(JETS, TRIPLES, _OUTSIDE.T)
_SPARE = MAX_JETS - 3
# [number of jets, triple]: the jets outside it, repeated to equal length
_OTHERS = np.array(
    [
        [np.resize(np.flatnonzero(outside[:n_jets]), _SPARE) for outside in _OUTSIDE]
        for n_jets in range(MAX_JETS + 1)
    ],
    np.int32,
)
_MAX_SCORE = 30.0  # far beyond any that matters, and it keeps the exponentials in range
_BARRED = (3 * _MAX_SCORE * (_OUTSIDE - 1)).astype(np.float32)


@dataclass(frozen=True)
class Splits:
    softmax: Softmax
    triple: Tensor  # the chosen one
    b_lep: Tensor
    triple_chances: Tensor
    b_lep_chances: Tensor
    scores: Callable[[], Tensor]  # of each split, without its triplets' own


def best_split(scores: Tensor, tops: Tops, batch: Batch) -> Splits:
    """From a score for each split."""
    best, total = (split_triple(values, batch) for values in (tops.best, tops.total))
    softmax = Softmax(scores + best, SPLITS, batch, total)
    parts = looked_up(np.stack([split_triple.index, split_b.index], axis=1), softmax.best)
    triple, b_lep = tf.split(parts, 2, ITEMS)
    of_triple, of_b_lep = (
        each(softmax.weights, batch) * softmax.probability
        for each in (_splits_of_triple, _splits_of_b)
    )
    return Splits(softmax, triple, b_lep, of_triple, of_b_lep, lambda: scores)


def best_sum(of_triple: Tensor, of_b_lep: Tensor, tops: Tops, batch: Batch) -> Splits:
    """The same where a split's score is a triple's plus a jet's: no sum runs over all splits."""
    of_b_lep = clip(of_b_lep, -_MAX_SCORE, _MAX_SCORE)
    others = batch.first(tf.gather(_OTHERS, batch.count(JETS)), TRIPLES, 0)
    candidates = tf.gather(tf.stop_gradient(of_b_lep), tf.reshape(others, (-1,)), axis=ITEMS)
    lead, weights = largest_of_runs(candidates, _SPARE), tf.exp(of_b_lep)
    outside = _jets_outside(weights, batch)
    softmax = Softmax(
        of_triple + tops.best + lead, TRIPLES, batch, tops.total * outside / tf.exp(lead)
    )
    chances = softmax.weights * softmax.probability
    triple = tf.reshape(softmax.best, (1, 1, 1, -1))
    barred = tf.gather(batch.first(_BARRED, JETS, 1), softmax.best)
    b_lep = tf.argmax(tf.transpose(tf.squeeze(of_b_lep, (0, 1))) + barred, 1, tf.int32)
    return Splits(
        softmax,
        triple,
        tf.reshape(b_lep, (1, 1, 1, -1)),
        chances,
        weights * _triples_without(chances / outside, batch),
        lambda: split_triple(of_triple, batch) + split_b(of_b_lep, batch),
    )
