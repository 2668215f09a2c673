"""Files that earlier releases wrote. Never regenerate them: add a folder for each new format."""

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import ROOT, indices, invoke, nanoevents

import ttonnx

STORED = sorted((ROOT / "tests" / "stored").iterdir())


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
