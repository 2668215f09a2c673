import runpy
import subprocess
import sys

import awkward as ak
import numpy as np
import pytest
from helpers import EXAMPLE, ROOT, indices, shared

import ttonnx
from ttonnx.catalog import SHIPPED


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_analysis_sees_the_jet_energy_scale(tmp_path):
    pytest.importorskip("distributed")
    lines = run_example("analysis.py", EXAMPLE, "-o", tmp_path / "mass.png").splitlines()
    mass = {name: float(value) for name, value, _ in map(str.split, lines)}
    assert 160 < mass["jes_down"] < mass["nominal"] < mass["jes_up"] < 185
    assert (tmp_path / "mass.png").stat().st_size > 1000


@pytest.mark.parametrize("model", ["triplet", "5jet"])
def test_onnxruntime_alone_chooses_the_same_jets(objects, model):
    assign = runpy.run_path(ROOT / "examples" / "onnxruntime_only.py")["assign"]
    jets = ak.zip((*ak.unzip(objects["jets"]), objects["btag"]))
    lepton, met = (
        np.transpose([objects[k][f].to_list() for f in fields])
        for k, fields in (("lepton", ("pt", "eta", "phi")), ("met", ("pt", "phi")))
    )
    found = assign(
        SHIPPED / f"{model}.onnx", [np.array(event) for event in jets.to_list()], lepton, met
    )
    assert (found == indices(ttonnx.reconstruct(**objects, model=model))).all()


def test_the_onnxruntime_example_runs():
    assert (
        len(set(run_example("onnxruntime_only.py", SHIPPED / "triplet.onnx").strip("[]\n").split()))
        == 4
    )


@pytest.mark.parametrize(("name", "at_least"), [("ntuple.py", 2000), ("physlite.py", 5)])
def test_other_formats(name, at_least):
    words = run_example(
        name, EXAMPLE if name == "ntuple.py" else shared("real/PHYSLITE_example.root")
    ).split()
    assert int(words[0]) >= at_least
    assert 150 < float(words[-2]) < 220
