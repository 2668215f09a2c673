"""Keras against ONNX, and the export command."""

import json
import shutil

import awkward as ak
import numpy as np
import pytest
import reference
from helpers import EXAMPLE, indices, invoke

import ttonnx
from ttonnx.methods.registry import SHIPPED

onnx = pytest.importorskip("onnx")
weights = pytest.importorskip("ttonnx.training.fitting.weights")
default_inputs = pytest.importorskip("ttonnx.training.export.graph").default_inputs


def keras_choice(network, jets, lepton, met, tags):
    """One event, and for the paper's networks one permutation, at a time."""
    order = reference.paper_order(jets, tags)[: network.spec.jets.most]
    table = np.float32([[*jet.values(), tag] for jet, tag in zip(jets, tags, strict=True)])
    event = (
        np.float32([[lepton["pt"], lepton["eta"], lepton["phi"]]]),
        np.float32([[met["pt"], met["phi"]]]),
    )

    def infer(rows):
        inputs = dict(zip(("jets", "lepton", "met"), (table[rows][None], *event), strict=True))
        return network.infer(inputs | default_inputs(network))

    if "confidence" in network.spec.outputs:
        found = infer(order)
        return [order[i] for i in found["jet_index"][0]], float(found["probability"][0])
    candidates, outputs = reference.assignments(order), []
    for candidate in candidates:
        # The first row of the scores is that of the jets as they stand.
        scores = infer([*candidate, *(jet for jet in order if jet not in candidate)])["scores"]
        outputs.append(np.exp(float(scores[0, 0])))
    return reference.harder_first(candidates[np.argmax(outputs)], jets), max(outputs) / sum(outputs)


@pytest.mark.parametrize(
    ("model", "count"), [("4jet", 40), ("5jet", 12), ("6jet", 5), ("triplet", 12)]
)
def test_a_loop_through_keras_chooses_the_same_jets(objects, model, count):
    (network,) = weights.load_trained(model).networks()
    enough = {
        name: array[ak.num(objects["jets"]) >= max(network.spec.jets.fewest, 4)]
        for name, array in objects.items()
    }
    tops = ttonnx.reconstruct(**enough, model=model)
    for row, event in enumerate(reference.events_of(enough, count)):
        jets, probability = keras_choice(network, *event)
        assert list(indices(tops)[row]) == jets
        assert tops.probability[row] == pytest.approx(probability, abs=1e-3)


@pytest.mark.parametrize(
    ("model", "layers"),
    [
        ("4jet", [512, 256, 128, 64, 32]),
        ("5jet", [512, 256, 128, 64, 32, 16]),
        ("6jet", [512, 256, 128, 64, 32]),
    ],
)
def test_the_permutation_networks_have_the_papers_layers(model, layers):
    (network,) = weights.load_trained(model).networks()
    assert [layer.units for layer in network.stack] == [*layers, 1]


def test_dnn_exports_its_three_networks_from_any_folder(objects, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    invoke("export", "--model", "dnn")
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "4jet.onnx",
        "5jet.onnx",
        "6jet.onnx",
    ]
    ours, shipped = (ttonnx.reconstruct(**objects, model=m) for m in ("5jet.onnx", "5jet"))
    assert (indices(ours) == indices(shipped)).all()
    assert ak.max(abs(ours.probability - shipped.probability)) < 1e-4
    metadata = {entry.key: entry.value for entry in onnx.load("4jet.onnx").metadata_props}
    assert len(json.loads(metadata["scaler"])[0]["inputs"]["scale"]) == 31
    assert json.loads(metadata["training"])["recipe"]["model"] == "4jet"


def test_blstm_exports_as_native_lstm_operators(objects, tmp_path):
    (network,) = weights.load_trained("blstm").networks()
    assert sum(np.prod(weight.shape) for weight in network.trainable_weights) == 329_913
    invoke("export", "--model", "blstm", "-o", tmp_path / "b.onnx")
    operators = [node.op_type for node in onnx.load(tmp_path / "b.onnx").graph.node]
    assert (operators.count("LSTM"), operators.count("Loop")) == (3, 0)
    ours, shipped = (
        ttonnx.reconstruct(**objects, model=m).parton.top_had.pt
        for m in (tmp_path / "b.onnx", "blstm")
    )
    assert ak.max(abs(ours - shipped)) < 0.01


def test_a_graph_that_disagrees_with_keras_is_not_written(tmp_path, monkeypatch):
    from ttonnx.training.export import command as export

    def convert_badly(networks):
        model = convert(networks)
        largest = max(model.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
        largest.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(largest) * 1.05, largest.name)
        )
        return model

    convert = export.convert
    monkeypatch.setattr(export, "convert", convert_badly)
    invoke("export", "--model", "4jet", "-o", tmp_path / "4jet.onnx", fails=["disagree"])
    assert not list(tmp_path.iterdir())


def test_a_folder_named_like_a_shipped_model_is_not_passed_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights.load_trained("5jet").save(tmp_path / "4jet" / weights.WEIGHTS_FILE)
    invoke("export", "--model", "4jet", fails=["./4jet"])
    assert weights.load_trained("./4jet").recipe.model == "5jet"


def test_what_cannot_be_exported_is_named(tmp_path):
    invoke(
        "export",
        "--model",
        "chi2",
        "-o",
        tmp_path / "x.onnx",
        fails=["chi2", "neither a training folder"],
    )
    (tmp_path / weights.WEIGHTS_FILE).write_text("damaged")
    invoke("export", "--model", tmp_path, "-o", tmp_path / "x.onnx", fails=[weights.WEIGHTS_FILE])


def test_only_a_model_is_replaced(tmp_path):
    events = shutil.copy(EXAMPLE, tmp_path / "events.root")
    invoke("export", "--model", "4jet", "-o", events, fails=["events.root"])
    assert events.read_bytes() == EXAMPLE.read_bytes()
    again = shutil.copy(SHIPPED / "5jet.onnx", tmp_path / "mine.onnx")
    invoke("export", "--model", "4jet", "-o", again)
    assert ttonnx.load_model(again).spec.name == "4jet"


@pytest.mark.parametrize("model", ["triplet", "triplet-floating", "hadronic", "dilepton"])
def test_a_shipped_graph_is_that_of_the_shipped_weights(model):
    from ttonnx.training.export.command import disagreement

    trained = weights.load_trained(model)
    shipped = ttonnx.load_model(model)
    assert disagreement(shipped, trained.networks(), trained) is None
