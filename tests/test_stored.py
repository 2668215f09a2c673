"""Files that earlier releases wrote. Never regenerate them: add a folder for each new format."""

import json
import shutil

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import EXAMPLE, ROOT, indices, invoke, nanoevents, same

import ttonnx

STORED = sorted((ROOT / "tests" / "stored").iterdir())
V1 = STORED[0]


def assert_as_stored(model, folder):
    stored = ak.from_parquet(folder / "tops.parquet").TTbar
    tops = ttonnx.attach(nanoevents(entry_stop=len(stored)), model).TTbar
    assert (indices(tops) == indices(stored)).all()
    np.testing.assert_allclose(
        tops.probability.to_numpy(), stored.probability.to_numpy(), atol=1e-4
    )
    friend = uproot.open(folder / "tops.root")["Events"]["TTbar_top_had_mass"].array(library="np")
    np.testing.assert_allclose(tops.top_had.mass.to_numpy(), friend, atol=0.01)


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_model_gives_its_stored_output(folder):
    assert_as_stored(folder / "model.onnx", folder)


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_training_folder_exports_the_same_model(folder, tmp_path):
    pytest.importorskip("tensorflow")
    invoke("export", "--model", folder / "training", "-o", tmp_path / "again.onnx")
    assert_as_stored(tmp_path / "again.onnx", folder)


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_both_outputs_are_read_whole(folder):
    plain = ak.from_parquet(folder / "tops.parquet")
    for name in ("tops.parquet", "tops.root"):
        rows = ttonnx.read(folder / name)
        assert same(rows.event, plain.event)
        assert same(rows.TTbar, plain.TTbar)
        assert rows.attrs["ttonnx"]["channel"] == "ljets"


def test_a_stored_sample_gives_the_figures_of_its_events(tmp_path):
    found = []
    for source in (STORED[1] / "sample.parquet", EXAMPLE):
        invoke("evaluate", source, "--model", "chi2", "--max-events", 120, "-o", tmp_path)
        found.append(json.loads((tmp_path / "metrics.json").read_text())["models"]["chi2"])
    assert found[0]["protocols"] == found[1]["protocols"]
    assert found[0]["sums"]["resolution"] == found[1]["sums"]["resolution"]


def test_the_first_triplet_is_a_recipe_with_fewer_heads(objects, tmp_path):
    pytest.importorskip("tensorflow")
    invoke("export", "--model", V1 / "triplet", "-o", tmp_path / "again.onnx")
    stored, again = (
        ttonnx.reconstruct(**objects, model=model)
        for model in (V1 / "triplet.onnx", tmp_path / "again.onnx")
    )
    assert again.fields == stored.fields
    assert "uncertainty" not in again.fields
    assert (indices(again) == indices(stored)).all()
    assert ak.max(abs(again.confidence - stored.confidence)) < 1e-3
    assert ak.max(abs(again.parton.ttbar.mass - stored.parton.ttbar.mass)) < 0.1


def test_a_training_that_version_1_left_unfinished_resumes(tmp_path):
    pytest.importorskip("tensorflow")
    folder = shutil.copytree(V1 / "unfinished", tmp_path / "job")
    text = invoke("train", EXAMPLE, "--init", "triplet", "--epochs", 2, "-o", folder)
    assert "Resuming after epoch 1" in text
    invoke("export", "--model", folder, "-o", tmp_path / "job.onnx")
    assert ak.mean(ttonnx.attach(nanoevents(), tmp_path / "job.onnx").TTbar.confidence) > 0.2
