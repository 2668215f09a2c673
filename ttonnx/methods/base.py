"""What every reconstruction method takes and returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from ttonnx.blocks import Block
from ttonnx.kinematics import harder_first
from ttonnx.permutations import MIN_JETS, permutations


@dataclass(frozen=True)
class Answer:
    """A method's result for a Block; it fills only what it can."""

    jet_index: np.ndarray | None = None  # [events, ROLES]: positions in the block, -1 for no answer
    probability: np.ndarray | None = None
    confidence: np.ndarray | None = None
    parton: np.ndarray | None = None  # [events, Method.partons, (px, py, pz, mass)]
    scores: np.ndarray | None = None  # [events, permutations]: the logarithm of each one's weight

    @staticmethod
    def joined(parts: Sequence["Answer"]) -> "Answer":
        names = [f.name for f in fields(Answer) if getattr(parts[0], f.name) is not None]
        return Answer(**{name: np.concatenate([getattr(p, name) for p in parts]) for name in names})


class Method:
    """A way to reconstruct events. Pass one as `model=`; `ttonnx.load_model` makes them."""

    name: str
    min_jets = MIN_JETS
    max_jets: int
    tags_first = True  # whether up to two tagged jets lead the order
    features: tuple[str, ...] = ()
    folds = 1
    assigns_jets = True
    has_scores = True
    has_confidence = False
    partons: tuple[str, ...] = ()

    def __call__(self, block: Block, scores: bool = False) -> Answer:
        raise NotImplementedError

    @property
    def settings(self) -> dict[str, object]:
        """What identifies this method in an output file."""
        return {"name": self.name}

    def __repr__(self) -> str:
        return f"<ttonnx model {self.name}>"


def in_pieces(solve: Callable[[Block], Answer], block: Block, size: int, scores: bool) -> Answer:
    """Solve `size` events at a time, so that working memory stays in the cache."""
    parts = []
    for start in range(0, len(block), size):
        answer = solve(block[start : start + size])
        parts.append(answer if scores else replace(answer, scores=None))
    return Answer.joined(parts)


def best_of(scores: np.ndarray, block: Block) -> Answer:
    """Choose by [events, permutations] log weights; an event with no finite one has no answer."""
    best = scores.argmax(axis=1)
    peak = scores[np.arange(len(best)), best]
    solved = np.isfinite(peak)
    total = np.exp(np.maximum(scores - np.where(solved, peak, 0)[:, None], -80)).sum(axis=1)
    jet_index = harder_first(permutations(block.n_jets)[best].T, block.jets[:, :, 0].T)
    jet_index[~solved] = -1
    return Answer(jet_index, probability=1 / total, scores=scores)
