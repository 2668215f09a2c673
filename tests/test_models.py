"""The shipped networks: symmetries, accuracy, and their files."""

import pickle

import awkward as ak
import numpy as np
import pytest
import reference
from helpers import indices, shared

import ttonnx
from ttonnx.catalog import SHIPPED
from ttonnx.evaluation.metrics import measure
from ttonnx.evaluation.outcomes import Events
from ttonnx.methods.network import FORMAT_KEY
from ttonnx.sample import load_sample
from ttonnx.sources import find_files


def moved(objects, phi=lambda phi: phi, eta=lambda eta: eta):
    changed = dict(objects)
    for name in ("jets", "lepton", "met"):
        changed[name] = ak.with_field(changed[name], phi(objects[name].phi), "phi")
        if name != "met":
            changed[name] = ak.with_field(changed[name], eta(objects[name].eta), "eta")
    return changed


@pytest.mark.parametrize("seed", range(4))
def test_triplet_is_indifferent_to_rotations_and_reflections(objects, seed):
    angle = np.random.default_rng(seed).uniform(-np.pi, np.pi, len(objects["met"]))
    y_sign, z_sign = (-1) ** seed, (-1) ** (seed // 2)

    def turn(phi):
        return (y_sign * phi + angle + np.pi) % (2 * np.pi) - np.pi

    before = ttonnx.reconstruct(**objects)
    after = ttonnx.reconstruct(**moved(objects, turn, lambda eta: z_sign * eta))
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


def test_a_provider_that_is_not_there_is_an_error():
    with pytest.raises(ValueError, match="NoSuchExecutionProvider is not available"):
        ttonnx.load_model("triplet", providers=["NoSuchExecutionProvider", "CPUExecutionProvider"])
    with pytest.raises(ValueError, match="providers does not apply"):
        ttonnx.load_model("chi2", providers="CPUExecutionProvider")


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({FORMAT_KEY: "2"}, "format version 2.*upgrade"),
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


@pytest.fixture(scope="module")
def events():
    return Events(load_sample(find_files([shared("simulated/test.root")]), ttonnx.Selection()), [])


@pytest.fixture(scope="module")
def triplet(events):
    return measure(events, ttonnx.load_model("triplet"))


def efficiency(metrics, protocol):
    return 100 * metrics["protocols"][protocol]["efficiency"]["all"]["value"]


def test_triplet_efficiency(triplet):
    for protocol, floor in {
        "first4": 78.7,
        "first5": 66.0,
        "first6": 57.0,
        "all_jets": 68.2,
    }.items():
        assert efficiency(triplet, protocol) >= floor, protocol


def test_confidence_is_calibrated(triplet):
    tenths = triplet["confidence"]["calibration"]
    assert max(abs(tenth["confidence"] - tenth["value"]) for tenth in tenths) < 0.03
    assert tenths[-1]["value"] > 0.8


def test_parton_level_estimates(events, triplet):
    chi2 = measure(events, ttonnx.load_model("chi2"))["sums"]["resolution"]
    blstm = measure(events, ttonnx.load_model("blstm"))["parton"]["resolution"]
    ours = triplet["parton"]
    for name, limit in zip(chi2, (0.72, 0.72, 0.62, 0.62, 0.52), strict=True):
        assert ours["resolution"][name]["width"] <= limit * chi2[name]["width"], name
        assert ours["resolution"][name]["width"] < blstm[name]["width"] < chi2[name]["width"], name
    for top in ("top_had", "top_lep"):
        assert abs(ours["resolution"][f"{top}_pt"]["mean"]) < 3
        phi = ours["distributions"][top]["phi"]
        assert np.mean(((np.array(phi["values"]) - 1 / 20) / phi["errors"]) ** 2) < 2
    assert ours["median_ttbar_mass"]["reconstructed"] == pytest.approx(
        ours["median_ttbar_mass"]["true"], rel=0.02
    )


def first_jets_efficiency(events, model, n_jets, scale=1.0):
    from ttonnx.truth import agreement, match

    method, right = ttonnx.load_model(model), []
    for n, group in events.groups.items():
        true = match(group["nearby"][:, :n_jets])
        if n >= (n_jets or 0):
            group, true = group[true[:, 0] >= 0], true[true[:, 0] >= 0]
            group["jets"][:, :, [0, 3]] *= scale
            tops = ttonnx.reconstruct(**events.arguments(group, n_jets, method), model=method)
            right.append(agreement(indices(tops), true)["all"])
    return 100 * np.concatenate(right).mean()


@pytest.mark.parametrize("scale", [0.97, 1.03])
def test_triplet_tolerates_a_jet_energy_shift(events, triplet, scale):
    assert (
        first_jets_efficiency(events, "triplet", None, scale) > efficiency(triplet, "all_jets") - 1
    )


@pytest.mark.parametrize(("n_jets", "floor"), [(4, 78.0), (5, 64.5), (6, 55.0)])
def test_permutation_network_efficiency(events, n_jets, floor):
    assert first_jets_efficiency(events, f"{n_jets}jet", n_jets) >= floor
