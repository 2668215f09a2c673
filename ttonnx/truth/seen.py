"""Recognising the events that a model was trained on, in any file and under any selection.

A model keeps the smallest hashes of each file's events. Any sizeable part of that file holds some.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ttonnx.truth.sample import Sample

_HASHES, _LEAST_FOR_A_FILE, _MOST_FOR_A_FILE = 6000, 8, 1000
_DROPPED_BITS = np.uint64(16)  # the rest fit any JSON reader's numbers


def sketch(sample: Sample, seen: np.ndarray) -> list[int]:
    hashes, file = (sample.identities() >> _DROPPED_BITS)[seen], sample.file[seen]
    count = np.clip(_HASHES // (sample.file.max() + 1), _LEAST_FOR_A_FILE, _MOST_FOR_A_FILE)
    order = np.lexsort((hashes, file))
    rank = np.arange(len(order)) - np.searchsorted(file[order], file[order])
    return hashes[order[rank < count]].tolist()


def _stages(training: dict[str, Any]) -> Iterator[dict[str, Any]]:
    while training:
        yield training
        training = training.get("init", {})


def was_seen(sample: Sample, names: Sequence[str], training: dict[str, Any]) -> bool:
    """Whether a model learned from some of these events, or from files of these names.

    Names count only for a training that stored no hashes.
    """
    hashes = sample.identities() >> _DROPPED_BITS
    return any(
        np.isin(np.array(stage["seen"], np.uint64), hashes).any()
        if "seen" in stage
        else stage.get("recipe", {}).get("folds", 1) == 1
        and bool({*names} & {*stage.get("files", ())})
        for stage in _stages(training)
    )
