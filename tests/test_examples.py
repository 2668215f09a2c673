import runpy
import subprocess
import sys

import awkward as ak
import numpy as np
import pytest
from helpers import (
    CHANNELS,
    EXAMPLE,
    ROOT,
    flat,
    indices,
    nanoevents,
    read_collections,
    rows,
    same,
    shared,
    write_events,
)

import ttonnx
from ttonnx.methods.registry import SHIPPED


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
    assert 150 < float(words[-2]) < (200 if at_least > 100 else 260)


@pytest.mark.parametrize(
    ("channel", "low", "high"), [("hadronic", 160, 180), ("dilepton", 430, 520)]
)
def test_other_channels(channel, low, high):
    words = run_example(f"{channel}.py", CHANNELS[channel]).split()
    assert int(words[0]) > 500
    assert low < float(words[-2]) < high


def test_both_ways_to_cos_phi_agree():
    from ttonnx.truth import spin

    events = read_collections(CHANNELS["dilepton"])
    partons = ttonnx.match(events["Jet"], events["GenPart"], "dilepton").parton
    particles = [ak.drop_none(partons[name]) for name in spin.PARTICLES]
    tables = [np.array([flat(each[f]) for f in ("pt", "eta", "phi", "mass")]) for each in particles]
    theirs = runpy.run_path(ROOT / "examples" / "dilepton.py")["cos_phi"](*particles)
    np.testing.assert_allclose(spin.cos_phi(*tables), theirs, atol=1e-3)
    # At 13 TeV, D = -3 <cos φ> is about -0.24 before cuts; Pythia's tops have none.
    change = np.average(theirs, weights=spin.spin_weights(*tables)) - theirs.mean()
    assert -3 * change == pytest.approx(-0.23, abs=0.06)


def test_from_nanoaod_to_a_plot_with_a_resumed_campaign(example, nanoaod, tmp_path):
    pytest.importorskip("tensorflow")
    pytest.importorskip("distributed")
    files = [nanoaod("v12"), write_events(tmp_path / "more.root", rows(example, slice(300, None)))]
    folder = tmp_path / "analysis"
    first = run_example("campaign.py", *files, "-o", folder, "--epochs", "1").splitlines()[-3:]
    mass = {name: float(value) for name, value, _ in map(str.split, first)}
    assert 160 < mass["down"] < mass["nominal"] < mass["up"] < 190
    model = ttonnx.load_model(folder / "model.onnx").spec
    assert (model.folds, model.selection.jet_pt) == (2, 30)
    lost, kept = sorted((folder / "tops").rglob("*.parquet"))
    lost.unlink()
    written = kept.stat().st_mtime_ns
    assert run_example("campaign.py", *files, "-o", folder).splitlines()[-3:] == first
    assert lost.exists()
    assert kept.stat().st_mtime_ns == written
    assert (folder / "top_mass.png").stat().st_size > 1000


def test_a_campaign_through_dask_jobqueue(tmp_path, monkeypatch):
    pytest.importorskip("dask_jobqueue")
    monkeypatch.chdir(tmp_path)
    run_example("batch.py", "local", "1", EXAMPLE, "-o", "tops/")
    (output,) = (tmp_path / "tops").rglob("*.parquet")
    assert same(ttonnx.read(output).TTbar, ttonnx.attach(nanoevents()).TTbar)
