"""`ttonnx export`: trained networks to one self-contained ONNX file, checked against Keras."""

import json
from pathlib import Path

import numpy as np
import onnx
from keras import ops

from ttonnx import __version__
from ttonnx.catalog import PERMUTATION_NETWORKS
from ttonnx.files import FileError, refuse_to_replace, writing, writing_into
from ttonnx.methods import network as runtime
from ttonnx.permutations import row_of
from ttonnx.sample import as_block
from ttonnx.training.graph import convert
from ttonnx.training.networks import Network
from ttonnx.training.weights import WEIGHTS_FILE, Trained, load_trained

# Absolute tolerances: well above float32 rounding, far below anything that physics resolves.
_TOLERANCE = {"scores": 0.05, "probability": 5e-3, "confidence": 5e-3, "parton": 0.5}


def export(model: str, output: Path | None = None) -> list[Path]:
    """Export a shipped model or a training folder. `dnn` writes its three networks to a folder."""
    if model == "dnn":
        folder = output or Path()
        if folder.suffix == ".onnx":
            raise FileError(f"{folder}: dnn is three networks, so give a folder to write them to")
        with writing_into(folder) as draft:
            names = [export(name, draft / f"{name}.onnx")[0].name for name in PERMUTATION_NETWORKS]
        return [folder / name for name in names]
    trained = load_trained(model)
    target = output or Path()
    if target.is_dir():
        target /= f"{Path(model).resolve().name}.onnx"
    refuse_to_replace(target, [Path(model) / WEIGHTS_FILE])
    with writing(target) as draft:
        networks = trained.networks()
        graph = convert(networks)
        _describe(graph, trained, networks)
        onnx.checker.check_model(graph)
        content = graph.SerializeToString()
        if problem := disagreement(runtime.Network(content), networks, trained):
            raise FileError(f"{model}: not exported, since ONNX and Keras disagree on {problem}")
        draft.write_bytes(content)
    return [target]


def _describe(graph: onnx.ModelProto, trained: Trained, networks: list[Network]) -> None:
    network = networks[0]
    graph.producer_name, graph.producer_version = "ttonnx", __version__
    onnx.helper.set_model_props(
        graph,
        {
            runtime.FORMAT_KEY: str(runtime.FORMAT_VERSION),
            "model": trained.recipe.model,
            "jet_order": runtime.JET_ORDER,
            "min_jets": str(network.min_jets),
            "max_jets": str(network.max_jets),
            "folds": str(len(networks)),
            "features": json.dumps(trained.recipe.features),
            "partons": json.dumps(network.partons),
            "scaler": json.dumps([each.scaler() for each in networks]),
            "training": json.dumps({"recipe": trained.recipe.as_dict()} | trained.provenance),
        },
    )


def disagreement(method: runtime.Network, networks: list[Network], trained: Trained) -> str | None:
    """What differs between the two on the stored events, if anything."""
    blocks = [
        as_block(events, method.max_jets)
        for n_jets, events in trained.check_events.items()
        if method.min_jets <= int(n_jets) <= method.max_jets + 1
    ]
    if not blocks:
        blocks = [as_block(list(trained.check_events.values())[-1], method.max_jets)]
    for block in blocks:
        assert block.event_number is not None
        answer = method(block, scores=True)
        for fold, network in enumerate(networks):
            mine = block.event_number % len(networks) == fold
            inputs = map(ops.convert_to_tensor, (block.jets, block.lepton, block.met))
            outputs = {k: ops.convert_to_numpy(v) for k, v in network.infer(*inputs).items()}
            keras = {k: (v.T if k == "scores" else v)[mine] for k, v in outputs.items()}
            where = f"events with {block.n_jets} jets"
            for name in set(_TOLERANCE) & set(keras):
                if not np.allclose(
                    getattr(answer, name)[mine], keras[name], 2e-3, _TOLERANCE[name]
                ):
                    return f"the {name} of {where}"
            if answer.jet_index is not None:
                # Rounding may break a near tie either way.
                rows = row_of(answer.jet_index[mine], block.n_jets)
                chosen = keras["scores"][np.arange(len(rows)), rows]
                if (rows < 0).any() or (chosen < keras["scores"].max(axis=1) - 1e-2).any():
                    return f"the jets of {where}"
    return None
