import json
import shutil

import awkward as ak
import numpy as np
import pytest
import reference
from helpers import (
    CHANNELS,
    EXAMPLE,
    ROOT,
    arguments_of,
    indices,
    invoke,
    rows,
    shared,
    write_events,
)

import ttonnx
from ttonnx.evaluation import statistics
from ttonnx.methods.registry import METHODS, SHIPPED


def models_of(channel):
    return [name for name, entry in METHODS.items() if entry.channel == channel]


def report(folder, path, models, *options):
    invoke(
        "evaluate", path, *(w for name in models for w in ("--model", name)), *options, "-o", folder
    )
    return json.loads((folder / "metrics.json").read_text()), (folder / "report.html").read_text()


def test_a_report_for_every_model(example, tmp_path):
    odd = shutil.copy(SHIPPED / "triplet.onnx", tmp_path / r"_<b>$\x$.onnx")
    folder = tmp_path / "report"
    metrics, page = report(folder, EXAMPLE, [*models_of("ljets"), odd], "--max-events", 500)
    assert page.count('src="data:image/png') == page.count("src=") == len([*folder.glob("*.png")])
    assert {"migration.png", "pulls.png", "masses.png"} <= {path.name for path in folder.iterdir()}
    assert "<b>" not in page
    assert "_&lt;b&gt;" in page

    events = rows(example, slice(500))
    events = rows(events, ak.num(events["Jet"][events["Jet"].pt > 25]) >= 5)
    jets = events["Jet"][events["Jet"].pt > 25]
    first = [reference.paper_order(j, [x["btag"] for x in j])[:5] for j in jets.to_list()]
    events["Jet"] = jets[ak.Array(first)]
    chosen = indices(ttonnx.reconstruct(**arguments_of(events), model="5jet"))
    right = matched = 0
    truth = indices(ttonnx.match(events["Jet"], events["GenPart"]))
    for ours, true in zip(chosen.tolist(), truth.tolist(), strict=True):
        matched += min(true) >= 0
        right += ours[:2] == true[:2] and set(ours[2:]) == set(true[2:])
    found = metrics["models"]["5jet"]["protocols"]["first5"]["efficiency"]["all"]
    assert (found["events"], found["value"]) == (matched, pytest.approx(right / matched))
    assert found["error"] == pytest.approx(np.sqrt(right * (matched - right) / matched**3))
    assert f"{100 * right / matched:.1f} ±" in page
    assert metrics["models"]["dnn"]["protocols"]["first5"]["efficiency"]["all"] == found


@pytest.mark.parametrize("channel", ["hadronic", "dilepton"])
def test_a_report_for_the_other_channels(channel, tmp_path):
    metrics, page = report(tmp_path, CHANNELS[channel], models_of(channel), "--max-events", 300)
    assert metrics["channel"] == channel
    assert all(name in page for name in models_of(channel))
    invoke("evaluate", EXAMPLE, "--model", channel, "-o", tmp_path, fails=["model's channel"])
    mixed = ["--model", channel, "--model", "triplet"]
    invoke("evaluate", EXAMPLE, *mixed, "-o", tmp_path, fails=["different channels"])


def efficiencies(node, under=""):
    if isinstance(node, dict) and "value" in node and "efficiency" in under:
        yield node
    elif isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from efficiencies(child, f"{under}/{key}")


def test_negative_weights_give_no_impossible_efficiency(example, tmp_path):
    weights = np.random.default_rng(1).choice([-1.0, 1.0], 150, p=[0.4, 0.6])
    path = write_events(tmp_path / "nlo.root", rows(example, slice(150)) | {"genWeight": weights})
    found = list(efficiencies(report(tmp_path / "report", path, ["triplet"])[0]))
    assert any(each["value"] is None and each["events"] for each in found)
    assert all(each["value"] is None or 0 <= each["value"] <= 1 for each in found)


def test_another_runs_plots_do_not_stay(tmp_path):
    report(tmp_path, EXAMPLE, ["triplet"], "--max-events", 100)
    (tmp_path / "mine.txt").write_text("kept")
    assert (tmp_path / "pulls.png").exists()
    _, page = report(tmp_path, EXAMPLE, ["pseudotop"], "--max-events", 100)
    assert not (tmp_path / "pulls.png").exists()
    assert page.count("src=") == len([*tmp_path.glob("*.png")])
    assert (tmp_path / "mine.txt").read_text() == "kept"


def test_every_key_is_defined_in_the_manual(tmp_path):
    def keys(node):
        for child in node.values() if isinstance(node, dict) else node:
            yield from keys(child) if isinstance(child, dict | list) else ()
        yield from node if isinstance(node, dict) else ()

    metrics, _ = report(tmp_path, EXAMPLE, ["triplet"], "--max-events", 300)
    del metrics["events"], metrics["models"]["triplet"]["settings"]
    manual = (ROOT / "docs" / "metrics.md").read_text()
    assert not {key for key in keys(metrics) if f"`{key}`" not in manual} - {"triplet"}


def test_a_handful_of_events_is_enough(tmp_path):
    invoke(
        "evaluate",
        EXAMPLE,
        "--model",
        "6jet",
        "--model",
        "triplet",
        "--max-events",
        2,
        "-o",
        tmp_path,
    )
    assert "nan" not in (tmp_path / "metrics.json").read_text().lower()


def test_no_truth_is_named(example, tmp_path):
    path = write_events(
        tmp_path / "data.root", {k: v for k, v in example.items() if k != "GenPart"}
    )
    invoke("evaluate", path, "-o", tmp_path / "report", fails=["data.root", "no generator truth"])
    assert not (tmp_path / "report").exists()


def test_a_sample_without_tops_is_named(tmp_path):
    path = shared("real/nanoAOD_2015_CMS_Open_Data_ttbar.root")
    invoke("evaluate", path, "-o", tmp_path / "report", fails=[path.name, "generator truth"])


def test_statistics_recover_a_known_gaussian_under_negative_weights():
    rng = np.random.default_rng(2)
    noise = rng.uniform(100, 250, 20_000)
    values = np.concatenate([rng.normal(171, 20, 100_000), noise, noise])
    weight = np.repeat([1.0, 1, -1], [100_000, 20_000, 20_000])
    assert statistics.spread(values, weight)["width"] == pytest.approx(20, rel=0.02)
    binned = statistics.histogram(values, weight, np.arange(50, 400, 5.0))
    fit = statistics.fit_peak(binned, 173)
    assert (fit["mean"], fit["sigma"]) == pytest.approx((171, 20), abs=0.3)
    again = statistics.histogram(
        rng.normal(171, 20, 50_000), np.ones(50_000), np.array(binned["edges"])
    )
    assert 0.3 < statistics.histogram_chi2(binned, again) < 2
    assert statistics.correlation(values, -2 * values, weight) == pytest.approx(-1)
