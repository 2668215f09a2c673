"""Exported networks, run by onnxruntime."""

import hashlib
import json
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnxruntime

from ttonnx.blocks import Block
from ttonnx.methods.base import Answer, Method, in_pieces
from ttonnx.permutations import MAX_JETS, MIN_JETS, permutations

FORMAT_VERSION = 1
FORMAT_KEY = "ttonnx_format_version"
JET_ORDER = "up to two b-tagged jets, hardest first, then the rest by falling pT"
CPU = ("CPUExecutionProvider",)

# Measured optima: enough events to hide each operator's overhead, few enough to stay in cache.
_TRIPLET_EVENTS = {4: 2048, 5: 1024, 6: 512, 7: 256, 8: 64, 9: 32, 10: 32}
_DENSE_ROWS = 1440
_SIZE_STEP = 128

_lock = threading.Lock()


@lru_cache(maxsize=32)
def _create_session(graph: bytes, providers: tuple[str, ...]) -> onnxruntime.InferenceSession:
    available = onnxruntime.get_available_providers()
    if missing := [provider for provider in providers if provider not in available]:
        raise ValueError(
            f"execution provider {missing[0]} is not available; "
            f"this onnxruntime has {', '.join(available)}"
        )
    options = onnxruntime.SessionOptions()
    # The default pool takes every core of a batch node; our threads share one session instead.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    try:
        session = onnxruntime.InferenceSession(
            graph, options, list(providers), enable_fallback=False
        )
    except Exception as error:  # onnxruntime's errors share no narrower base class
        raise ValueError(f"not an ONNX model that onnxruntime can load ({error})") from error
    if missing := [provider for provider in providers if provider not in session.get_providers()]:
        raise ValueError(f"execution provider {missing[0]} is installed, but failed to start")
    return session


class Network(Method):
    """Holds the file's bytes, so that it reaches workers that cannot see this machine's disk."""

    def __init__(self, graph: bytes, providers: Sequence[str] = CPU) -> None:
        self.graph, self.providers = graph, tuple(providers)
        session = self.session
        metadata = session.get_modelmeta().custom_metadata_map
        if not metadata.get(FORMAT_KEY, "").isdecimal():
            raise ValueError("an ONNX file, but not a ttonnx model: make one with `ttonnx export`")
        if int(metadata[FORMAT_KEY]) > FORMAT_VERSION:
            raise ValueError(
                f"the model has format version {metadata[FORMAT_KEY]}, which is newer than "
                f"version {FORMAT_VERSION} that this ttonnx reads: upgrade ttonnx"
            )
        try:
            self.name = metadata["model"]
            self.min_jets, self.max_jets = int(metadata["min_jets"]), int(metadata["max_jets"])
            self.folds = int(metadata["folds"])
            self.features = tuple(json.loads(metadata["features"]))
            self.partons = tuple(json.loads(metadata["partons"]))
            if metadata["jet_order"] != JET_ORDER:
                raise ValueError("unknown jet order")
            if not MIN_JETS <= self.min_jets <= self.max_jets <= MAX_JETS or self.folds < 1:
                raise ValueError("numbers of jets or folds out of range")
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"the model's metadata is damaged ({error})") from error
        self._outputs = [output.name for output in session.get_outputs()]
        self.assigns_jets = self.has_scores = "jet_index" in self._outputs
        self.has_confidence = "confidence" in self._outputs

    @property
    def session(self) -> onnxruntime.InferenceSession:
        """One for each model and process, however often a Runner unpickles its processor."""
        with _lock:
            return _create_session(self.graph, self.providers)

    @property
    def settings(self) -> dict[str, object]:
        return {"name": self.name, "sha256": hashlib.sha256(self.graph).hexdigest()}

    def __call__(self, block: Block, scores: bool = False) -> Answer:
        size = step = _SIZE_STEP
        if self.has_confidence:
            size = _TRIPLET_EVENTS[block.n_jets]
            step = min(size, _SIZE_STEP)
        elif self.has_scores:
            size, step = _DENSE_ROWS // len(permutations(block.n_jets)), 8
        session = self.session
        names = [name for name in self._outputs if scores or name != "scores"]

        def solve(piece: Block) -> Answer:
            # Kernels round differently on ragged tails and small batches. Padding makes each
            # event's result the same in whatever chunk it comes.
            count, spare = len(piece), -len(piece) % step
            if spare:
                piece = piece[np.arange(count + spare) % count]
            inputs: dict[str, Any] = {"jets": piece.jets, "lepton": piece.lepton, "met": piece.met}
            if self.folds > 1:
                inputs["event_number"] = piece.event_number
            outputs = zip(names, session.run(names, inputs), strict=True)
            return Answer(
                **{name: (out.T if name == "scores" else out)[:count] for name, out in outputs}
            )

        return in_pieces(solve, block, size, scores)


class NetworkByMultiplicity(Method):
    """`dnn`: for each event, the permutation network for its number of jets."""

    name = "dnn"

    def __init__(self, networks: Sequence[Network]) -> None:
        self._networks = {network.max_jets: network for network in networks}
        self.max_jets = max(self._networks)

    @property
    def settings(self) -> dict[str, object]:
        return {"name": self.name, "networks": [net.settings for net in self._networks.values()]}

    def __call__(self, block: Block, scores: bool = False) -> Answer:
        return self._networks[block.n_jets](block, scores)
