"""The shipped networks: symmetries, and their files."""

import pickle
from functools import cache

import awkward as ak
import numpy as np
import pytest
import reference
from helpers import CHANNELS, arguments_of, indices, read_collections, same

import ttonnx
from ttonnx.methods import onnx as runtime
from ttonnx.methods.metadata import FORMAT_KEY
from ttonnx.methods.registry import METHODS, NETWORKS, SHIPPED


def moved(objects, phi=lambda phi: phi, eta=lambda eta: eta):
    changed = dict(objects)
    for name in ("jets", "lepton", "met"):
        changed[name] = ak.with_field(changed[name], phi(objects[name].phi), "phi")
        if name != "met":
            changed[name] = ak.with_field(changed[name], eta(objects[name].eta), "eta")
    return changed


@pytest.mark.parametrize("model", ["triplet", "triplet-floating"])
@pytest.mark.parametrize("seed", range(4))
def test_triplet_is_indifferent_to_rotations_and_reflections(objects, seed, model):
    angle = np.random.default_rng(seed).uniform(-np.pi, np.pi, len(objects["met"]))
    y_sign, z_sign = (-1) ** seed, (-1) ** (seed // 2)

    def turn(phi):
        return (y_sign * phi + angle + np.pi) % (2 * np.pi) - np.pi

    before = ttonnx.reconstruct(**objects, model=model)
    after = ttonnx.reconstruct(**moved(objects, turn, lambda eta: z_sign * eta), model=model)
    assert (indices(before) == indices(after)).all()
    assert ak.max(abs(before.confidence - after.confidence)) < 2e-3
    for name in before.parton.fields:
        one, other = before.parton[name], after.parton[name]
        assert ak.max(abs(one.pt - other.pt)) < 0.2
        assert ak.max(abs(one.mass - other.mass)) < 0.5
        assert ak.max(abs(z_sign * one.rapidity - other.rapidity)) < 2e-3
        assert ak.min(np.cos(turn(one.phi) - other.phi)) > 0.9999


@pytest.mark.parametrize("model", ["triplet", "dnn", "chi2"])
def test_the_order_of_the_jets_does_not_matter(objects, model):
    counts = ak.num(objects["jets"])
    order = ak.argsort(ak.unflatten(np.random.default_rng(5).random(ak.sum(counts)), counts))
    shuffled = objects | {name: objects[name][order] for name in ("jets", "btag")}
    before, after = (ttonnx.reconstruct(**a, model=model) for a in (objects, shuffled))
    assert order[ak.from_regular(indices(after))].to_list() == indices(before).tolist()
    assert ak.all(before.probability == after.probability)


def test_triplet_takes_the_first_ten_of_many_jets(objects):
    def crowd(array):
        return ak.concatenate([array[start : start + 20] for start in (0, 20, 40, 60)], axis=1)

    many = {"jets": crowd(objects["jets"]), "btag": crowd(objects["btag"])}
    many |= {name: objects[name][:20] for name in ("lepton", "met")}
    # A jet on top of the lepton would be passed over.
    apart = abs(many["jets"].eta - ak.ravel(many["lepton"].eta)) > 0.2
    many |= {name: many[name][apart] for name in ("jets", "btag")}
    assert ak.min(ak.num(many["jets"])) > 10
    ten = ak.Array(
        [reference.paper_order(j, t)[:10] for j, _, _, t in reference.events_of(many, 20)]
    )
    found = ttonnx.reconstruct(**many | {name: many[name][ten] for name in ("jets", "btag")})
    assert (
        ten[ak.from_regular(indices(found))].to_list()
        == indices(ttonnx.reconstruct(**many)).tolist()
    )


def test_one_session_serves_every_copy_of_a_model():
    model = ttonnx.load_model(SHIPPED / "triplet.onnx")
    assert (
        pickle.loads(pickle.dumps(model)).session
        is model.session
        is ttonnx.load_model("triplet").session
    )
    assert model.session.get_session_options().intra_op_num_threads == 1


@pytest.mark.parametrize("model", ["triplet", "triplet-floating", "hadronic", "dilepton"])
def test_a_session_for_one_number_of_jets_gives_the_same_bits(model, monkeypatch):
    channel, found = METHODS[model].channel, []
    arguments = arguments_of(read_collections(CHANNELS[channel], 800), channel)
    method = ttonnx.load_model(model, min_jets=2 if model == "triplet" else None)
    for runs in (0, 1):  # never, and at once
        monkeypatch.setattr(runtime, "_RUNS_WORTH_A_SESSION", runs)
        monkeypatch.setattr(runtime, "_open", cache(runtime._Sessions))
        found.append(ttonnx.reconstruct(**arguments, model=method))
        assert bool(runtime._open(method.graph, method.providers)._special) == runs
    assert same(*found)


def test_a_provider_that_is_not_there_is_an_error():
    with pytest.raises(ValueError, match="NoSuchExecutionProvider is not available"):
        ttonnx.load_model("triplet", providers=["NoSuchExecutionProvider", "CPUExecutionProvider"])
    with pytest.raises(ValueError, match="`providers` does not apply"):
        ttonnx.load_model("chi2", providers="CPUExecutionProvider")


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({FORMAT_KEY: "3"}, "format version 3.*upgrade"),
        ({FORMAT_KEY: "2"}, "damaged"),
        ({}, "not a ttonnx model"),
        ({FORMAT_KEY: "1"}, "damaged"),
    ],
)
def test_other_onnx_files_are_refused(tmp_path, metadata, message):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(SHIPPED / "triplet.onnx")
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(ValueError, match=f"other.onnx: .*{message}"):
        ttonnx.load_model(tmp_path / "other.onnx")


@pytest.mark.parametrize("model", ["triplet", "4jet", "dilepton"])
@pytest.mark.parametrize("place", [0.3, 0.5, 0.7])
def test_zeroed_bytes_are_noticed(model, place, tmp_path):
    content = bytearray((SHIPPED / f"{model}.onnx").read_bytes())
    start = int(place * len(content))
    content[start : start + 512] = bytes(byte ^ 1 for byte in content[start : start + 512])
    (tmp_path / "hurt.onnx").write_bytes(content)
    with pytest.raises(ValueError, match=r"hurt\.onnx: .*damaged"):
        ttonnx.load_model(tmp_path / "hurt.onnx")


@pytest.mark.parametrize("model", NETWORKS)
@pytest.mark.parametrize("n_jets", [7, 10])
def test_crowded_events_do_not_depend_on_their_chunk(model, n_jets):
    channel = METHODS[model].channel
    arguments = arguments_of(read_collections(CHANNELS[channel], 100), channel)
    donors = arguments_of(read_collections(CHANNELS["hadronic"], 200), "hadronic")
    for name, array in donors.items():
        arguments[name] = ak.concatenate([array[:100], array[100:]], axis=1)[:, :n_jets]
    whole = ttonnx.reconstruct(**arguments, model=model)
    few = ttonnx.reconstruct(**{k: v[3:8] for k, v in arguments.items()}, model=model)
    assert ak.any(~ak.is_none(few))
    assert same(few, whole[3:8])
