"""`ttonnx run` into a folder, and its variations."""

import glob
import gzip
import json
import os
import signal
import subprocess
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from helpers import (
    TTONNX,
    arguments_of,
    changed,
    invoke,
    nanoevents,
    rows,
    same,
    wait_for,
    write_events,
)

import ttonnx
from ttonnx.jobs import work


@pytest.fixture
def inputs(example, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
    names = {"a/x.root": slice(40), "b/x.root": slice(40, 100), "b/y.root": slice(100, 130)}
    return [write_events(tmp_path / name, rows(example, chosen)) for name, chosen in names.items()]


def manifest(folder):
    return {
        entry["input"]: entry
        for entry in json.loads((folder / "manifest.json").read_text())["files"]
    }


def outputs(folder, kind="parquet"):
    # Path.rglob fails when a running job removes a scratch folder under it.
    names = glob.glob(f"**/*.{kind}", root_dir=folder, recursive=True, include_hidden=True)
    return {Path(name): (folder / name).stat().st_mtime_ns for name in names}


@pytest.mark.parametrize("kind", ["parquet", "root"])
def test_each_input_gets_its_own_output(inputs, kind, tmp_path):
    (tmp_path / "set.json").write_text(
        json.dumps({"../tt": [str(p) for p in inputs[:2]], "W": [str(inputs[2])]})
    )
    out = tmp_path / "out"
    invoke("run", tmp_path / "set.json", "-o", f"{out}/", "--format", kind, "--chunk-size", 25)
    assert sorted(path.name for path in outputs(out, kind)) == [f"{name}.{kind}" for name in "xxy"]
    for path in inputs:
        entry, events = manifest(out)[str(path)], ttonnx.attach(nanoevents(path))
        assert (entry["status"], entry["cutflow"]["events"], entry["sumw"]) == (
            "done",
            len(events),
            len(events),
        )
        assert same(ttonnx.read(out / entry["output"]).TTbar, events.TTbar)
    assert manifest(out)[str(inputs[2])]["output"].startswith("W/")


def test_only_what_is_missing_or_changed_is_redone(inputs, example, tmp_path):
    out, good = tmp_path / "out", inputs[2].read_bytes()
    inputs[2].write_bytes(good[:-500])
    invoke("run", *inputs, "-o", f"{out}/", fails=["1 of 3", "y.root", "truncated"])
    assert "truncated" in manifest(out)[str(inputs[2])]["error"]
    before = outputs(out)
    inputs[2].write_bytes(good)
    stamp = inputs[0].stat()
    write_events(inputs[0], rows(example, slice(500, 540)))
    os.utime(inputs[0], ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    invoke("run", *inputs, "-o", out)
    names = [manifest(out)[str(path)]["output"] for path in inputs]
    assert [str(path) for path, time in outputs(out).items() if before.get(path) == time] == names[
        1:2
    ]
    assert same(ttonnx.read(out / names[0]).event, example["event"][500:540])
    (out / names[1]).write_bytes(b"cut short")
    inputs[0].write_text("no longer events")
    invoke("run", *inputs, "-o", out, "--skip-bad-files", "--plots", tmp_path / "plots")
    assert sorted(map(str, outputs(out))) == names[1:]
    assert len(ttonnx.read(out / names[1])) == 60


def test_other_settings_are_never_mixed_in(inputs, tmp_path):
    out = tmp_path / "out"
    invoke("run", *inputs, "-o", f"{out}/", "--era", 2018, fails=["3 of 3"])
    invoke("run", inputs[0], "-o", out)
    before = outputs(out)
    for options, cause in (
        (["--model", "chi2"], "model"),
        (["--min-jets", 3], "model"),
        (["--jet-pt", 30], "selection"),
        (["--format", "root"], "format"),
    ):
        invoke("run", *inputs, "-o", out, *options, fails=["another", cause])
    invoke("run", out / next(iter(before)), "-o", out, fails=["not an input"])
    assert outputs(out) == before
    invoke("run", *inputs[1:], "-o", out)
    assert [entry["status"] for entry in manifest(out).values()] == ["done"] * 3


def test_a_killed_campaign_on_workers_resumes_to_the_same_result(example, tmp_path):
    pytest.importorskip("distributed")
    files = [
        write_events(tmp_path / f"{i}.root", rows(example, slice(60 * i, 60 * i + 60)))
        for i in range(16)
    ]
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    text = invoke("run", *files, "-o", f"{whole}/")
    command = [*TTONNX, "run", *files, "-o", f"{parts}/", "--workers", "2", "--chunk-size", "4"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as job:
        wait_for(lambda: len(outputs(parts)) >= 3)
        os.killpg(job.pid, signal.SIGSTOP)
        invoke("run", *files, "-o", parts, fails=["another `ttonnx run`"])
        os.killpg(job.pid, signal.SIGKILL)
    finished = outputs(parts)
    assert len(finished) < len(files)
    resumed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert finished.items() <= outputs(parts).items()
    assert resumed.stdout.partition("Wrote")[0] in text
    assert manifest(parts) == manifest(whole)
    assert all(
        same(ttonnx.read(parts / name), ttonnx.read(whole / name)) for name in outputs(whole)
    )
    assert not list(parts.rglob(".ttonnx-*"))


def by_hand(events, factor, own_met=None):
    """`reconstruct` with scaled jets, and MET that follows them."""
    arguments = arguments_of(events)
    jets, met = arguments["jets"], arguments["met"]
    x, y = (
        met.pt * f(met.phi) - ak.sum((factor - 1) * jets.pt * f(jets.phi), axis=1)
        for f in (np.cos, np.sin)
    )
    jets = ak.with_field(ak.with_field(jets, jets.mass * factor, "mass"), jets.pt * factor, "pt")
    met = ak.zip({"pt": np.hypot(x, y), "phi": np.arctan2(y, x)}) if own_met is None else own_met
    return ttonnx.reconstruct(**arguments | {"jets": ak.mask(jets, jets.pt > 25), "met": met})


def assert_close(found, wanted):
    assert same(found.jet_index, wanted.jet_index)
    assert (
        ak.max(
            abs(found.neutrino.pt - wanted.neutrino.pt)
            + abs(found.top_had.mass - wanted.top_had.mass)
        )
        < 0.05
    )


@pytest.mark.parametrize("suffix", [".parquet", ".root"])
def test_variations_by_branch_suffix(example, suffix, tmp_path, monkeypatch):
    events = rows(example, slice(200))
    jets, met = events["Jet"], ak.zip({"pt": events["MET_pt"] + 7, "phi": events["MET_phi"]})
    varied = changed(
        events, "Jet", pt_jesDown=jets.pt * 0.9, pt_jerUp=jets.pt * 1.1, mass_jerUp=jets.mass * 1.1
    )
    path = write_events(
        tmp_path / "varied.root", varied | {"MET_pt_jerUp": met.pt, "MET_phi_jerUp": met.phi}
    )
    out = tmp_path / f"tops{suffix}"
    invoke("run", path, "-o", out, "--variation", "jesDown", "--variation", "jerUp")
    found = ttonnx.read(out)
    assert ak.any(ak.is_none(found.TTbar_jesDown))
    for name, wanted in {"TTbar": (1,), "TTbar_jesDown": (0.9,), "TTbar_jerUp": (1.1, met)}.items():
        assert_close(found[name], by_hand(events, *wanted))
    # With many variations a chunk goes in pieces, which changes nothing.
    monkeypatch.setattr(work, "_SMALLEST_PIECE", 30)
    monkeypatch.setattr(work, "_RECORDS_AT_ONCE", 0)
    invoke("run", path, "-o", out, "--variation", "jesDown", "--variation", "jerUp")
    assert ttonnx.read(out).to_list() == found.to_list()
    invoke("run", path, "-o", out, "--variation", "jesUp", fails=["varied.root", "Jet_pt_jesUp"])


def test_corrections_and_uncertainties_from_correctionlib(example, tmp_path):
    def correction(name, expression, *inputs):
        formula = {
            "nodetype": "formula",
            "parser": "TFormula",
            "expression": expression,
            "variables": inputs,
        }
        variables = [{"name": each, "type": "real"} for each in inputs]
        return {
            "name": name,
            "version": 1,
            "inputs": variables,
            "output": {"name": "out", "type": "real"},
            "data": formula,
        }

    steps = [
        correction("L1", "1 - x * y / z", "JetA", "Rho", "JetPt"),
        correction("L2", "1.2 + 0.01 * x", "JetEta"),
    ]
    compound = {key: steps[0][key] for key in ("inputs", "output")} | {
        "name": "L1L2",
        "stack": ["L1", "L2"],
    }
    compound |= {
        "inputs_update": ["JetPt"],
        "input_op": "*",
        "output_op": "*",
        "inputs": steps[0]["inputs"] + steps[1]["inputs"],
    }
    content = {
        "schema_version": 2,
        "corrections": [*steps, correction("Total", "0.01 + 1 / x", "JetPt")],
        "compound_corrections": [compound],
    }
    (jec := tmp_path / "jec.json.gz").write_bytes(gzip.compress(json.dumps(content).encode()))
    events = rows(example, slice(200))
    jets, rho = events["Jet"], np.linspace(0, 4, 200)
    stored = changed(events, "Jet", rawFactor=0 * jets.pt + 0.1, area=0 * jets.pt + 0.5) | {
        "fixedGridRhoFastjetAll": rho
    }
    command = [
        "run",
        write_events(tmp_path / "raw.root", stored),
        "-o",
        tmp_path / "tops.parquet",
        "--jec",
        jec,
    ]
    invoke(*command, "--jec-correction", "L1L2", "--jec-uncertainty", "Total")
    found, pt = (
        ttonnx.read(tmp_path / "tops.parquet"),
        (0.9 * jets.pt - 0.5 * rho) * (1.2 + 0.01 * jets.eta),
    )
    for name, sign in (("TTbar", 0), ("TTbar_TotalUp", 1), ("TTbar_TotalDown", -1)):
        assert_close(found[name], by_hand(events, pt / jets.pt * (1 + sign * (0.01 + 1 / pt))))
    invoke(
        *command,
        "--jec-uncertainty",
        "total",
        fails=["jec.json.gz", "no correction 'total'; it has Total"],
    )
    invoke(*command, "--jec-uncertainty", "L2", fails=["not relative uncertainties"])
    invoke(*command, fails=["--jec-correction"])
