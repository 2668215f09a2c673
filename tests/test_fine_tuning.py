"""What a model learns besides its weights: cuts, calibration and robustness; in every channel."""

import json

import awkward as ak
import numpy as np
import pytest
from helpers import (
    CHANNELS,
    EXAMPLE,
    arguments_of,
    flat,
    indices,
    invoke,
    nanoevents,
    read_collections,
    rows,
    same,
)
from scipy.special import expit, log_softmax

import ttonnx
from ttonnx.io.inputs import find_files
from ttonnx.io.samples import load_sample
from ttonnx.methods.registry import METHODS

weights = pytest.importorskip("ttonnx.training.fitting.weights")
calibration = pytest.importorskip("ttonnx.training.networks.calibration")


def fine_tuned(folder, files, model, *options):
    text = invoke("train", *files, "--init", model, "--epochs", 1, *options, "-o", folder / "job")
    invoke("export", "--model", folder / "job", "-o", folder / "mine.onnx")
    return folder / "mine.onnx", text


def write_own_sample(path, events, channel):
    truth = ttonnx.match(events["Jet"], events["GenPart"], channel)
    arguments = arguments_of(events, channel)
    ttonnx.write_sample(path, **arguments, truth=truth, event_number=events["event"])
    return path


@pytest.mark.parametrize("model", ["triplet-floating", "hadronic", "dilepton"])
def test_own_samples_fine_tune_a_model_with_the_same_fields(model, tmp_path):
    channel = METHODS[model].channel
    events = read_collections(CHANNELS[channel], 1400)
    files = [
        write_own_sample(
            tmp_path / f"{start}.parquet", rows(events, slice(start, start + 700)), channel
        )
        for start in (0, 700)
    ]
    mine, text = fine_tuned(tmp_path, files, model)
    assert "Starting point, epoch 0: validation loss" in text
    ours, shipped = (
        ttonnx.reconstruct(**arguments_of(events, channel), model=m) for m in (mine, model)
    )
    assert ours.type == shipped.type
    roles = ttonnx.load_model(model).spec.topology.roles
    assert (indices(ours, roles) == indices(shipped, roles)).all(axis=1).mean() > 0.7

    text = invoke("evaluate", *files, "--model", mine, "--model", model, "-o", tmp_path / "report")
    found = json.loads((tmp_path / "report" / "metrics.json").read_text())["models"]
    assert next(iter(found.values()))["trained_on_these_events"]
    assert "trained or calibrated on" in text
    invoke(
        "train",
        files[0],
        "--model",
        "4jet",
        "--jet-pt",
        40,
        "-o",
        tmp_path / "x",
        fails=["0.parquet"],
    )


def test_a_model_carries_its_selection(tmp_path):
    mine, _ = fine_tuned(tmp_path, [EXAMPLE], "triplet", "--jet-pt", 40)
    events = nanoevents()
    tops = ttonnx.attach(events, mine).TTbar
    assert 40 < ak.min(tops.q2.pt) < 41
    other_cut = ttonnx.Selection(lepton_pt=25)
    assert same(ttonnx.attach(events, mine, selection=other_cut).TTbar, tops)
    assert (
        ak.min(ttonnx.attach(events, mine, selection=ttonnx.Selection(jet_pt=25)).TTbar.q2.pt) < 26
    )
    invoke("run", EXAMPLE, "--model", mine, "-o", tmp_path / "tops.parquet")
    assert same(ttonnx.read(tmp_path / "tops.parquet").TTbar, tops)
    (result,) = ttonnx.TTbarProcessor(mine).process(events).values()
    assert result["cutflow"]["reconstructed"] == len(ak.drop_none(tops))


def test_fine_tuning_keeps_the_spectrum_and_the_calibration(tmp_path):
    mine, _ = fine_tuned(tmp_path, [CHANNELS["ljets"]], "triplet")
    events = nanoevents()
    tops, truth = ttonnx.attach(events, mine).TTbar, ttonnx.match(events.Jet, events.GenPart)
    for name, field, edge in (("ttbar", "mass", 380), ("top_had", "pt", 45)):
        ours, true = (ak.sum(each.parton[name][field] < edge) for each in (tops, truth))
        assert 0.7 < ours / true < 1.3
    right = flat(tops.jet_index.b_lep, -1) == flat(truth.jet_index.b_lep, -2)
    assert ak.mean(tops.confidences.b_lep) == pytest.approx(right.mean(), abs=0.05)


@pytest.mark.parametrize("version", [1, 2])
def test_a_missing_array_is_not_filled_at_random(version, tmp_path):
    source = EXAMPLE.parent.parent / (
        "tests/stored/v1/triplet/model" if version == 1 else "models/triplet"
    )
    with np.load(f"{source}.weights.npz") as stored:
        lost = next(key for key in stored.files if key.startswith("fold0") and "kernel" in key)
        np.savez(
            tmp_path / weights.WEIGHTS_FILE, **{k: stored[k] for k in stored.files if k != lost}
        )
    invoke(
        "train", EXAMPLE, "--init", tmp_path, "-o", tmp_path / "job", fails=["damaged", "missing"]
    )


def test_a_pupils_loss_is_the_cross_entropy_of_all_permutations():
    teacher, pupil = (
        weights.load_trained(m).networks()[0] for m in ("triplet", "triplet-floating")
    )
    inputs = weights.load_trained("triplet").check_events
    inputs = {name: inputs[f"6/{name}"] for name in ("jets", "lepton", "met")}
    inputs |= {"btag_levels": np.float32([0]), "jet_pt_cut": np.float32([25])}
    theirs, ours = (log_softmax(n.infer(inputs)["scores"], axis=0) for n in (teacher, pupil))
    found = pupil._run(inputs)[1].cross_entropy(teacher._run(inputs)[1])
    np.testing.assert_allclose(found, -np.sum(np.exp(theirs) * ours, axis=0), atol=1e-3)


def test_a_pupil_follows_its_teacher_where_the_truth_is_scrambled(tmp_path):
    events = read_collections(CHANNELS["ljets"], 2000)
    arguments, truth = arguments_of(events), ttonnx.match(events["Jet"], events["GenPart"])
    for role, other in (("b_had", "b_lep"), ("b_lep", "b_had")):
        true = ttonnx.match(events["Jet"], events["GenPart"]).jet_index[other]
        truth = ak.with_field(truth, true, ("jet_index", role))
    ttonnx.write_sample(path := tmp_path / "wrong.parquet", **arguments, truth=truth)
    (recipe := tmp_path / "pupil.toml").write_text(
        'teacher = "triplet"\nlayers = [12, 9, 9, 0, 12, 12]\nplain_relu = true\n'
        'epochs = 12\nbatch_size = 128\nkeep = "last"\n'
    )
    invoke("train", path, "--recipe", recipe, "-o", tmp_path / "job")
    invoke("export", "--model", tmp_path / "job", "-o", model := tmp_path / "pupil.onnx")
    ours, theirs = (ttonnx.reconstruct(**arguments, model=m).jet_index for m in (model, "triplet"))
    assert ak.mean(ours.b_lep == theirs.b_lep) > 0.55 > 0.25 > ak.mean(ours.b_lep == theirs.b_had)

    recipe.write_text('teacher = "hadronic"\n')
    invoke("train", path, "--recipe", recipe, "-o", tmp_path / "x", fails=["a teacher must be"])


def test_calibration_undoes_known_distortions():
    rng = np.random.default_rng(3)
    logit, ones = rng.normal(0, 1.5, 100_000), np.ones(100_000)
    levels = rng.random(len(logit)) < 0.5
    right = rng.random(len(logit)) < expit(0.7 * logit - 0.5 + 0.3 * levels)
    (x, y), shift = calibration.confidence_points(logit, 1.0, right, ones, levels)
    assert shift == pytest.approx(0.3, abs=0.04)
    np.testing.assert_allclose(np.interp([-2, 0, 2], x, y), [-1.9, -0.5, 0.9], atol=0.06)

    error = np.abs(rng.normal(0, 2 * np.exp(logit / 5)))
    x, y = calibration.uncertainty_points(logit / 5, error, ones)
    np.testing.assert_allclose(np.exp(y - x), 2, rtol=0.03)

    true = rng.gamma(3, 40, len(logit))
    shrunk = 60 + 0.5 * (true + rng.normal(0, 20, len(true)))
    mapped = np.interp(shrunk, *calibration.spectrum_points(shrunk, true, ones, False))
    assert np.sum(shrunk < 40) < 0.1 * np.sum(true < 40)
    assert np.sum(mapped < 40) == pytest.approx(np.sum(true < 40), rel=0.1)


def test_augmentation_has_the_sizes_that_the_recipe_states():
    from ttonnx.training.fitting.variation import vary
    from ttonnx.training.recipe import load_recipe

    spec = ttonnx.load_model("triplet").spec
    sample = load_sample(find_files([CHANNELS["ljets"]]), spec)
    before, always = sample.objects, np.ones(len(sample))
    recipe = load_recipe(vary_scale=0.05, vary_resolution=0.0, vary_btag=0.0, vary_jet_pt=20)
    varied = vary(sample, recipe, spec, always, np.random.default_rng(0))
    after = varied.sample.objects
    scale = after.jets["pt"] / before.jets["pt"]
    assert 0.04 < np.abs(scale - 1).max() < 0.0501
    np.testing.assert_allclose(scale, scale[before.offsets[:-1]][before.jet_event], rtol=1e-5)

    def balance(objects):
        return objects.met["pt"] * np.cos(objects.met["phi"]) + np.bincount(
            objects.jet_event, objects.jets["pt"] * np.cos(objects.jets["phi"])
        )

    np.testing.assert_allclose(balance(after), balance(before), atol=0.01)
    assert (varied.cut.min(), varied.cut.max()) == pytest.approx((25, 45), abs=0.3)
    assert (after.jet_used == (after.jets["pt"] >= varied.cut[after.jet_event])).all()
    tagged, flavour = after.jets["tag"] >= 2, before.jets["flavour"]
    assert 0.74 < tagged[flavour == 5].mean() < 0.83
    assert tagged[flavour == 0].mean() < 0.02
    assert set(after.jets["tag"][~varied.has_levels[after.jet_event]]) == {0, 2}
    nominal = vary(sample, recipe, spec, 0 * always, None).sample.objects
    assert (nominal.jets["pt"] == before.jets["pt"]).all()
