"""Every permutation of every event with its score, for `permutations=True`."""

from collections.abc import Iterable, Sequence

import awkward as ak
import numpy as np

from ttonnx.core.assignments import light_jets_by, permutations
from ttonnx.core.blocks import Block, split
from ttonnx.core.objects import Arrays, Objects
from ttonnx.methods.base import Answer, Spec

MAX_LISTED = 50_000_000


class Listing:
    """Lists in the order that blocks are solved, as the Record's rows are."""

    def __init__(self, spec: Spec, n_events: int) -> None:
        if "scores" not in spec.outputs:
            raise ValueError(f"{spec.name} does not score permutations")
        if spec.jets.fewest < len(spec.topology.roles):
            raise ValueError("permutations need a jet for every role, so leave `min_jets` out")
        self._spec, self._counts = spec, np.zeros(n_events, np.int64)
        self._types = dict.fromkeys(spec.topology.roles, np.int32)
        self._types |= {"score": np.float32, "probability": np.float32}  # type: ignore[dict-item]
        self._blocks: dict[int, Arrays] = {}

    def refuse_too_many(self, spans: Iterable[Objects]) -> None:
        blocks = (block for objects in spans for block in split(objects, self._spec.jets)[1])
        count = sum(len(b) * len(permutations(self._spec.topology, b.n_jets)) for b in blocks)
        if count > MAX_LISTED:
            raise ValueError(
                f"permutations=True would list {count:,} permutations, "
                f"{4 * len(self._types) * count / 1e9:.1f} GB; the limit is {MAX_LISTED:,} a call: "
                "pass fewer events, or fewer jets of each"
            )

    def fill(self, row: int, objects: Objects, answers: Sequence[tuple[Block, Answer]]) -> None:
        topology = self._spec.topology
        for block, answer in answers:
            origin = (block.jet_origin - objects.offsets[block.events, None]).astype(np.int32)
            table, scores = permutations(topology, block.n_jets), answer["scores"]
            jets = light_jets_by(topology, origin[:, table], block.jets[:, :, 0][:, table])
            weights = np.exp(scores - scores.max(axis=1, keepdims=True))
            columns = (
                *np.moveaxis(jets, 2, 0),
                scores,
                weights / weights.sum(axis=1, keepdims=True),
            )
            self._blocks[row] = dict(zip(self._types, columns, strict=True))
            self._counts[row : (row := row + len(block))] = len(table)

    def layout(self) -> ak.contents.Content:
        blocks = [self._blocks[row] for row in sorted(self._blocks)]
        flat = {
            name: np.concatenate(
                [np.zeros(0), *(b.pop(name).ravel() for b in blocks)], dtype=kind, casting="unsafe"
            )
            for name, kind in self._types.items()
        }
        return ak.unflatten(ak.zip(flat), self._counts).layout
