"""`ttonnx train` and `ttonnx tune`, for real but small."""

import json
import tomllib

import awkward as ak
import numpy as np
import pytest
from helpers import EXAMPLE, changed, indices, invoke, nanoevents, same, write_events

import ttonnx

weights = pytest.importorskip("ttonnx.training.fitting.weights")

SMALL = 'model = "4jet"\nlayers = [32, 16]\nepochs = 4\nbatch_size = 32\noptimizer = "adam"\n'


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "small.toml").write_text(SMALL)
    return tmp_path / "small.toml"


@pytest.fixture
def interrupt(monkeypatch):
    """Press Ctrl-C just after a given number of checkpoints."""
    from ttonnx.training.fitting.fit import Fit

    save, left = Fit._save, [0]

    def save_then_stop(fit):
        save(fit)
        left[0] -= 1
        if left[0] == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(Fit, "_save", save_then_stop)
    return lambda checkpoints: left.__setitem__(0, checkpoints)


def test_an_interrupted_training_resumes_to_the_same_weights(example, recipe, interrupt, tmp_path):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    invoke("train", EXAMPLE, "--recipe", recipe, "-o", whole)
    interrupt(2)
    invoke("train", EXAMPLE, "--recipe", recipe, "-o", parts, fails=[])
    invoke("export", "--model", parts, fails=["not finished"])
    invoke("train", EXAMPLE, "--recipe", recipe, "-o", parts, "--seed", 1, fails=["different seed"])
    other = changed(example, "Jet", mass=2 * example["Jet"].mass)
    impostor = write_events(tmp_path / EXAMPLE.name, other)
    invoke("train", impostor, "--recipe", recipe, "-o", parts, fails=["event contents"])
    assert "Resuming after epoch 2" in invoke("train", EXAMPLE, "--recipe", recipe, "-o", parts)
    one, other = (weights.load_trained(str(folder)).folds[0] for folder in (whole, parts))
    for name, values in one.items():
        np.testing.assert_allclose(other[name], values, atol=1e-5)
    history = json.loads((parts / "history.json").read_text())["epochs"]
    assert [row["epoch"] for row in history] == [1, 2, 3, 4]
    assert history[-1]["loss"] < history[0]["loss"]
    stored = {
        "recipe.toml",
        "scaler.json",
        "checkpoint.npz",
        "learning_curves.png",
        "overtraining.png",
    }
    assert stored < {path.name for path in parts.iterdir()}
    invoke("train", EXAMPLE, "--recipe", recipe, "-o", parts, fails=["finished training"])
    invoke("train", EXAMPLE, "--recipe", recipe, "-o", tmp_path, fails=["not empty"])


def test_each_fold_is_scored_by_the_network_that_never_saw_it(recipe, example, objects, tmp_path):
    from ttonnx.training.fitting.batches import in_part

    folder, model = tmp_path / "folds", tmp_path / "folds.onnx"
    invoke("train", EXAMPLE, "--recipe", recipe, "--folds", 3, "--epochs", 1, "-o", folder)
    invoke("export", "--model", folder, "-o", model)
    with pytest.raises(ValueError, match="needs event_number"):
        ttonnx.reconstruct(**objects, model=model)
    numbers, trained = example["event"][:600].to_numpy(), weights.load_trained(str(folder))
    tops = ttonnx.reconstruct(**objects, model=model, event_number=numbers)
    assert same(ttonnx.attach(nanoevents(entry_stop=50), model).TTbar, tops[:50])
    for shift in (3 * 2**55, -3 * 2**55):
        shifted = numbers.astype(np.int64) + shift
        assert same(ttonnx.reconstruct(**objects, model=model, event_number=shifted), tops)
    four = ak.to_numpy((ak.num(objects["jets"]) == 4) & (ak.sum(objects["btag"], axis=1) == 0))
    jets = np.stack(
        [
            *(objects["jets"][f][four].to_numpy() for f in ("pt", "eta", "phi", "mass")),
            np.zeros((four.sum(), 4)),
        ],
        2,
    )
    lepton, met = (
        np.stack([objects[k][f][four].to_numpy() for f in fs], 1)
        for k, fs in (("lepton", ("pt", "eta", "phi")), ("met", ("pt", "phi")))
    )
    inputs = {"jets": np.float32(jets), "lepton": np.float32(lepton), "met": np.float32(met)}
    (mixed,) = ttonnx.load_model(model).session.run(
        ["probability"], inputs | {"event_number": np.int64(numbers[four])}
    )
    np.testing.assert_allclose(mixed, tops.probability[four].to_numpy(), atol=1e-5)
    for fold, network in enumerate(trained.networks()):
        agrees = np.isclose(network.infer(inputs)["probability"], mixed, atol=1e-5)
        assert (agrees == (numbers[four] % 3 == fold)).mean() > 0.97
        seen = in_part(numbers, "train", trained.recipe, fold) | in_part(
            numbers, "validation", trained.recipe, fold
        )
        assert (seen == (numbers % 3 != fold)).all()


def test_a_planted_column_raises_the_efficiency(example, objects, tmp_path):
    jets = example["Jet"]
    b_lep = ak.fill_none(ttonnx.match(jets, example["GenPart"]).jet_index.b_lep, -1)
    near = ak.local_index(jets) == b_lep
    planted = example | {"Jet": ak.with_field(jets, np.float32(1) * near, "hint")}
    # Negative weights, as in NLO samples
    planted["genWeight"] = np.where(np.arange(2000) % 10 == 3, -1.0, 1.0)
    train, test = (
        write_events(tmp_path / f"{n}.root", {k: v[rows] for k, v in planted.items()})
        for n, rows in (("train", slice(1200)), ("test", slice(1200, None)))
    )
    (tmp_path / "recipe.toml").write_text(
        'init = "triplet"\nlearning_rate = 0.01\nbatch_size = 64\nepochs = 8\noptimizer = "adam"\n'
    )
    invoke(
        "train",
        train,
        "--recipe",
        tmp_path / "recipe.toml",
        "--feature",
        "hint",
        "-o",
        tmp_path / "hinted",
    )
    model = tmp_path / "hinted.onnx"
    invoke("export", "--model", tmp_path / "hinted", "-o", model)
    events = nanoevents(test)
    truth = ak.fill_none(ak.firsts(ak.local_index(events.Jet)[events.Jet.hint > 0]), -2).to_numpy()
    before, after = (
        np.mean(indices(ttonnx.attach(events, m).TTbar)[truth >= 0, 1] == truth[truth >= 0])
        for m in ("triplet", model)
    )
    assert after > before + 0.1
    with pytest.raises(ValueError, match="feature hint"):
        ttonnx.reconstruct(**objects, model=model)
    invoke("run", EXAMPLE, "--model", model, "-o", tmp_path / "tops.parquet", fails=["Jet_hint"])
    invoke("run", test, "--model", model, "-o", tmp_path / "tops.parquet")
    assert same(
        ak.from_parquet(tmp_path / "tops.parquet").TTbar, ttonnx.attach(events, model).TTbar
    )


def test_a_smaller_network_and_a_teacher_can_start_a_training(tmp_path):
    (tmp_path / "recipe.toml").write_text('teacher = "triplet"\npermutations = 6\nepochs = 1\n')
    invoke(
        "train",
        EXAMPLE,
        "--model",
        "5jet",
        "--init",
        "4jet",
        "--recipe",
        tmp_path / "recipe.toml",
        "-o",
        tmp_path / "five",
    )
    trained = weights.load_trained(str(tmp_path / "five"))
    assert trained.provenance["init"]["recipe"]["model"] == "4jet"
    assert (
        np.corrcoef(
            *(t.folds[0]["hidden1/kernel"].ravel() for t in (trained, weights.load_trained("4jet")))
        )[0, 1]
        > 0.99
    )


def test_the_papers_recipe_trains(tmp_path):
    invoke("train", EXAMPLE, "--model", "4jet", "--recipe", "paper", "--epochs", 2, "-o", tmp_path)
    stored = tomllib.loads((tmp_path / "recipe.toml").read_text())
    assert (
        stored["batch_size"] * 12,
        stored["learning_rate"],
        stored["l2"],
        stored["test_fraction"],
    ) == (12_000, 0.01, 1e-8, 0.2)


def test_splits_are_stable_and_have_their_sizes():
    from ttonnx.training.fitting.batches import in_part
    from ttonnx.training.recipe import load_recipe

    numbers, recipe = np.arange(0, 400_000, 4), load_recipe("paper", model="4jet")
    parts = np.array(
        [in_part(numbers, part, recipe, 0) for part in ("train", "validation", "test")]
    )
    assert (parts.sum(axis=0) == 1).all()
    np.testing.assert_allclose(parts.mean(axis=1), [0.6, 0.2, 0.2], atol=0.005)
    assert (in_part(numbers[::-3], "test", recipe.changed(seed=9), 0) == parts[2, ::-3]).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat = 0.1", "learning_rat: unknown key"),
        ("[selection]\njet_ptt = 30", "unknown key jet_ptt"),
        ("epochs = 0", "epochs"),
        ("", "no settings"),
        ("epochs = ", "not valid TOML"),
        ("permutations = 6", "permutations applies to"),
    ],
)
def test_a_wrong_recipe_is_named(text, message, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    invoke(
        "train",
        EXAMPLE,
        "--recipe",
        tmp_path / "mine.toml",
        "-o",
        tmp_path / "out",
        fails=["mine.toml", message],
    )
    assert not (tmp_path / "out").exists()


def test_hopeless_trainings_say_what_to_do(example, recipe, tmp_path):
    out = tmp_path / "out"
    invoke(
        "train",
        EXAMPLE,
        "--recipe",
        recipe,
        "--max-events",
        30,
        "-o",
        out,
        fails=["ttbar.root", "too few matched", "Add files"],
    )
    data = write_events(
        tmp_path / "data.root", {k: v for k, v in example.items() if k != "GenPart"}
    )
    invoke("train", data, "--recipe", recipe, "-o", out, fails=["data.root", "no generator truth"])
    assert not out.exists()
    recipe.write_text(SMALL + "learning_rate = 1e30\n")
    invoke("train", EXAMPLE, "--recipe", recipe, "-o", out, fails=["NaN", "learning_rate"])


GRID = """
depths = [1, 2]
widths = [16]
learning_rates = [1e-5, 0.01]
batch_sizes = [600]
dropouts = [0.1]
l2s = [1e-8]
"""


def test_the_grid_searches_resume_and_write_a_recipe(recipe, interrupt, tmp_path):
    (tmp_path / "space.toml").write_text(GRID)
    folder = tmp_path / "search"
    command = [
        "tune",
        EXAMPLE,
        "--recipe",
        recipe,
        "--epochs",
        3,
        "--space",
        tmp_path / "space.toml",
        "-o",
        folder,
    ]
    assert "Time is up" in invoke(*command, "--minutes", 1e-6)
    interrupt(6)
    invoke(*command, fails=[])
    assert "structure" not in invoke(*command)
    trials = {
        name: json.loads((folder / f"{name}.json").read_text())["trials"]
        for name in ("structure", "optimiser", "regularisation")
    }
    assert [[len(trial["curve"]) for trial in stage] for stage in trials.values()] == [
        [3, 3],
        [3, 3],
        [3],
    ]
    assert all((folder / f"{name}.png").exists() for name in trials)
    best = tomllib.loads((folder / "best.toml").read_text())
    assert (best["learning_rate"], best["batch_size"], best["dropout"]) == (0.01, 50, 0.1)
    assert (
        len(best["layers"])
        == max(trials["structure"], key=lambda trial: trial["value"])["parameters"]["depth"]
    )
    invoke(
        "train", EXAMPLE, "--recipe", folder / "best.toml", "--epochs", 1, "-o", tmp_path / "best"
    )
    invoke("export", "--model", tmp_path / "best", "-o", tmp_path / "best.onnx")


def test_the_sampled_search_resumes(interrupt, tmp_path):
    (tmp_path / "small.toml").write_text(
        'model = "blstm"\nlayers = [8, 4, 4, 4, 8, 8, 8]\nepochs = 2\nbatch_size = 900\n'
    )
    (tmp_path / "space.toml").write_text("trials = 2\n")
    folder = tmp_path / "search"
    command = [
        "tune",
        EXAMPLE,
        "--recipe",
        tmp_path / "small.toml",
        "--space",
        tmp_path / "space.toml",
        "--max-events",
        900,
        "-o",
        folder,
    ]
    interrupt(1)
    invoke(*command, fails=[])
    invoke(*command)
    trials = json.loads((folder / "sampled.json").read_text())["trials"]
    assert (len(trials), len(trials[0]["curve"])) == (2, 2)
    winner = min(
        (trial for trial in trials if trial["value"] is not None), key=lambda trial: trial["value"]
    )
    assert (
        tomllib.loads((folder / "best.toml").read_text())["layers"][0]
        == winner["parameters"]["layer0"]
    )
