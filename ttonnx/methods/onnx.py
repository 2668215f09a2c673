"""Exported networks, run by onnxruntime."""

import hashlib
import json
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ttonnx.core.blocks import Block
from ttonnx.core.errors import naming
from ttonnx.methods.base import Answer, Method
from ttonnx.methods.metadata import read_spec
from ttonnx.methods.registry import PERMUTATION_NETWORKS, SHIPPED

CPU = ("CPUExecutionProvider",)
MAX_MODEL_BYTES = 2**30
_RUNS_WORTH_A_SESSION = 24
_SWITCHES = {value: np.array(value) for value in (False, True)}

_lock = threading.Lock()


@cache
def _share_memory() -> None:
    """One arena for the sessions that ask for it: it is smaller, and stays in the cache."""
    arena, usual = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    with suppress(RuntimeError):  # older releases refuse a second one
        onnxruntime.create_and_register_allocator(
            onnxruntime.OrtMemoryInfo("Cpu", arena, 0, usual), None
        )


def _new_session(
    graph: bytes, providers: tuple[str, ...], n_jets: int | None = None
) -> onnxruntime.InferenceSession:
    available = onnxruntime.get_available_providers()
    if missing := [provider for provider in providers if provider not in available]:
        raise ValueError(
            f"execution provider {missing[0]} is not available; "
            f"this onnxruntime has {', '.join(available)}"
        )
    options = onnxruntime.SessionOptions()
    # The default pool takes every core of a batch node; our threads share one session instead.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # The last level reorders channels for image networks, which only costs time here.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.log_severity_level = 3
    _share_memory()
    options.add_session_config_entry("session.use_env_allocators", "1")
    if n_jets:
        options.add_free_dimension_override_by_name("jets", n_jets)
    try:
        session = onnxruntime.InferenceSession(
            graph, options, list(providers), enable_fallback=False
        )
    except Exception as error:  # onnxruntime's errors share no narrower base class
        raise ValueError(f"damaged, or not an ONNX model ({error})") from error
    if missing := [provider for provider in providers if provider not in session.get_providers()]:
        raise ValueError(f"execution provider {missing[0]} is installed, but failed to start")
    return session


class _Sessions:
    """A model's session for any number of jets, and one for each number that keeps coming.

    Those give the same bits and look no table up, but take longer to make than a small job runs.
    """

    def __init__(self, graph: bytes, providers: tuple[str, ...]) -> None:
        self._make = partial(_new_session, graph, providers)
        self.general = self._make()
        outputs = [output.name for output in self.general.get_outputs()]
        self.spec = read_spec(self.general.get_modelmeta().custom_metadata_map, graph, outputs)
        self._special: dict[int, onnxruntime.InferenceSession] = {}
        self._runs = Counter[int]()

    def for_jets(self, n_jets: int) -> onnxruntime.InferenceSession:
        self._runs[n_jets] += 1
        if self.spec.jets.tags_first_above and self._runs[n_jets] == _RUNS_WORTH_A_SESSION:
            self._special[n_jets] = self._make(n_jets)
        return self._special.get(n_jets, self.general)


_open = lru_cache(maxsize=16)(_Sessions)


class OnnxModel(Method):
    """Holds the file's bytes, so that it reaches workers that cannot see this machine's disk."""

    def __init__(
        self, graph: bytes, providers: tuple[str, ...] = CPU, min_jets: int | None = None
    ) -> None:
        self.graph, self.providers = graph, providers
        with _lock:
            session, spec = (sessions := _open(graph, providers)).general, sessions.spec
        fewest, most = spec.jets.fewest, spec.jets.most
        if min_jets is None:
            min_jets = max(fewest, len(spec.topology.roles))
        if not isinstance(min_jets, Integral) or not fewest <= min_jets <= most:
            raise ValueError(
                f"`min_jets` must be {fewest} to {most} for {spec.name}, not {min_jets!r}"
            )
        self.spec = replace(spec, jets=replace(spec.jets, fewest=int(min_jets)))
        self._can_skip_scores: bool = any(
            each.name == "with_scores" for each in session.get_overridable_initializers()
        )

    @property
    def session(self) -> onnxruntime.InferenceSession:
        """One for each model and process, however often a Runner unpickles its processor."""
        with _lock:
            return _open(self.graph, self.providers).general

    @cached_property
    def settings(self) -> dict[str, Any]:
        checksum = hashlib.sha256(self.graph).hexdigest()
        return {"name": self.spec.name, "sha256": checksum, "min_jets": self.spec.jets.fewest}

    @property
    def training(self) -> dict[str, Any]:
        return json.loads(self.session.get_modelmeta().custom_metadata_map.get("training", "{}"))

    def solve(self, block: Block, scores: bool) -> Answer:
        spec, count = self.spec, len(block)
        inputs: dict[str, Any] = block.inputs(spec.topology)
        if spec.folds > 1:
            inputs["event_number"] = block.event_number
        # Kernels round differently on ragged tails. Padding makes each event's result the same
        # in whatever chunk it comes.
        if spare := -count % min(spec.batch_step, spec.batch_size(block.n_jets)):
            rows = np.arange(count + spare)
            inputs = {name: values.take(rows, 0, mode="wrap") for name, values in inputs.items()}
        if "btag_levels" in spec.inputs and block.tag_levels:
            inputs["btag_levels"] = np.ones(1, np.float32)
        if "jet_pt_cut" in spec.inputs and block.jet_pt_cut is not None:
            inputs["jet_pt_cut"] = np.array([block.jet_pt_cut], np.float32)
        if self._can_skip_scores:
            inputs["with_scores"] = _SWITCHES[scores]
        names = [name for name in spec.outputs if scores or name != "scores"]
        with _lock:
            session = _open(self.graph, self.providers).for_jets(block.n_jets)
        outputs = zip(names, session.run(names, inputs), strict=True)
        return {name: (out.T if name == "scores" else out)[:count] for name, out in outputs}


@cache
def load_shipped(name: str, **options: Any) -> OnnxModel:
    return load_file(SHIPPED / f"{name}.onnx", **options)


def load_file(name: str | Path, **options: Any) -> OnnxModel:
    path = Path(name).expanduser()
    with naming(path):
        if path.is_dir():
            raise ValueError("a folder, not a model: export it first with `ttonnx export --model`")
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise ValueError("larger than 1 GiB, so not a ttonnx model")
        return OnnxModel(path.read_bytes(), **options)


class ByMultiplicity(Method):
    """For each event, the permutation network for its number of jets."""

    def __init__(self, name: str, **options: Any) -> None:
        models = [load_shipped(each, **options) for each in PERMUTATION_NETWORKS]
        self._models = {model.spec.jets.most: model for model in models}
        first = models[0].spec
        self.spec = replace(first, name=name, jets=replace(first.jets, most=max(self._models)))

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"networks": [each.settings for each in self._models.values()]}

    @property
    def training(self) -> dict[str, Any]:
        return self._models[self.spec.jets.most].training

    def __call__(self, block: Block, scores: bool = False) -> Answer:
        return self._models[block.n_jets](block, scores)
