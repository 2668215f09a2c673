"""Weighted quantiles and hashes, for training and evaluation alike. Weights may be negative."""

from collections.abc import Sequence

import numpy as np


def quantiles(
    values: np.ndarray, weight: np.ndarray, levels: Sequence[float] | np.ndarray
) -> np.ndarray:
    """The weights must have a positive sum."""
    order = np.argsort(values)
    below = np.maximum.accumulate(np.cumsum(weight[order], dtype=float)) / weight.sum(dtype=float)
    return values[order[np.searchsorted(below, levels).clip(max=len(values) - 1)]]


def scrambled(numbers: np.ndarray) -> np.ndarray:
    """SplitMix64: evenly spread bits, whatever pattern the numbers have."""
    bits = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits ^ bits >> np.uint64(31)
