"""`ttonnx export`: trained networks to one self-contained ONNX file, checked against Keras."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx

from ttonnx import __version__
from ttonnx.core.errors import FileError
from ttonnx.core.objects import Arrays
from ttonnx.io.files import writing, writing_into
from ttonnx.methods import metadata
from ttonnx.methods.onnx import OnnxModel
from ttonnx.methods.registry import PERMUTATION_NETWORKS
from ttonnx.training.export.graph import convert, default_inputs
from ttonnx.training.fitting.weights import Trained, load_trained
from ttonnx.training.networks import Network

# Absolute tolerances: well above float32 rounding, far below anything that physics resolves.
_TOLERANCE = defaultdict(lambda: 5e-3, scores=0.05, parton=0.5, uncertainty=0.05)
_NEAR_TIES = 0.05  # the share of events in which rounding may tip a choice


def is_model(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 2**22, 0))
        return path.stat().st_size < 2**30 and metadata.FORMAT_KEY.encode() in file.read()


def export(model: str, output: Path | None = None) -> list[Path]:
    """Export a shipped model or a training folder. `dnn` writes its three networks to a folder."""
    target = output or Path()
    if model == "dnn":
        if target.suffix == ".onnx":
            raise FileError(f"{target}: dnn is three networks, so give a folder to write them to")
        names = [f"{name}.onnx" for name in PERMUTATION_NETWORKS]
        with writing_into(target, names, is_model, "a model") as draft:
            for name in PERMUTATION_NETWORKS:
                export(name, draft)
        return [target / name for name in names]
    trained = load_trained(model)
    if target.is_dir():
        target /= f"{Path(model).resolve().name}.onnx"
    with writing(target, is_model, "a model") as draft:
        networks = trained.networks()
        content = described(convert(networks), trained, networks)
        if problem := disagreement(OnnxModel(content), networks, trained):
            raise FileError(f"{model}: not exported, since ONNX and Keras disagree on {problem}")
        draft.write_bytes(content)
    return [target]


def described(graph: onnx.ModelProto, trained: Trained, networks: list[Network]) -> bytes:
    graph.producer_name, graph.producer_version = "ttonnx", __version__
    properties = {
        "scaler": json.dumps([each.scaler() for each in networks]),
        "training": json.dumps({"recipe": trained.recipe.as_dict()} | trained.provenance),
    }
    onnx.helper.set_model_props(graph, properties | metadata.describe(networks[0].spec))
    onnx.checker.check_model(graph)
    return metadata.sealed(graph.SerializeToString())


def _check_batches(trained: Trained, network: Network) -> dict[int, Arrays]:
    jets, batches = network.spec.jets, defaultdict[int, Arrays](dict)
    for key, values in trained.check_events.items():
        n_jets, _, name = key.partition("/")
        if int(n_jets) >= jets.fewest:
            batches[min(int(n_jets), jets.most)][name] = (
                values[:, : jets.most] if name == "jets" else values
            )
    return batches


def disagreement(model: OnnxModel, networks: list[Network], trained: Trained) -> str | None:
    """What differs between the two on the stored events, if anything."""
    spec, defaults = model.spec, default_inputs(networks[0])
    batches = _check_batches(trained, networks[0])
    if not batches:
        return "no events, as none are stored to check on"
    for n_jets, inputs in batches.items():
        folds = inputs["event_number"] % spec.folds
        if spec.folds == 1:
            del inputs["event_number"]
        ours = dict(zip(spec.outputs, model.session.run(spec.outputs, inputs), strict=True))
        for fold, network in enumerate(networks):
            theirs = network.infer(inputs | defaults)
            for name in spec.outputs:
                one, other = (np.asarray(each[name]) for each in (ours, theirs))
                close = np.isclose(one, other, 2e-3, _TOLERANCE[name])
                close = (close.T if name == "scores" else close).reshape(len(folds), -1).all(axis=1)
                # Scores and their shares are smooth, but a near tie changes what follows from it.
                allowed = (
                    0 if name in ("scores", "probability") else np.ceil(_NEAR_TIES * len(folds))
                )
                if np.sum(~close[folds == fold]) > allowed:
                    return f"the {name} of events with {n_jets} jets"
    return None
