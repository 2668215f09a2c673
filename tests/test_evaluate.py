import json
import shutil

import numpy as np
import pytest
from helpers import EXAMPLE, indices, invoke, shared, write_events

import ttonnx
from ttonnx.catalog import DESCRIPTIONS, SHIPPED
from ttonnx.evaluation import statistics
from ttonnx.evaluation.outcomes import Events
from ttonnx.sample import load_sample
from ttonnx.sources import find_files
from ttonnx.truth import match


def test_a_report_for_every_model(tmp_path):
    odd = shutil.copy(SHIPPED / "triplet.onnx", tmp_path / r"_<b>$\x$.onnx")
    models = [word for name in (*DESCRIPTIONS, odd) for word in ("--model", name)]
    invoke("evaluate", EXAMPLE, *models, "--max-events", 500, "-o", tmp_path / "report")
    metrics = json.loads((tmp_path / "report" / "metrics.json").read_text())
    page = (tmp_path / "report" / "report.html").read_text()
    assert (
        page.count('src="data:image/png')
        == page.count("src=")
        == len(list((tmp_path / "report").glob("*.png")))
        == 9
    )
    assert "<b>" not in page
    assert "_&lt;b&gt;" in page

    events, method = (
        Events(load_sample(find_files([EXAMPLE]), ttonnx.Selection(), max_events=500), []),
        ttonnx.load_model("5jet"),
    )
    right = matched = 0
    for group in (group for n, group in events.groups.items() if n >= 5):
        chosen = indices(ttonnx.reconstruct(**events.arguments(group, 5, method), model=method))
        for ours, true in zip(chosen.tolist(), match(group["nearby"][:, :5]).tolist(), strict=True):
            matched += true[0] >= 0
            right += ours[:2] == true[:2] and set(ours[2:]) == set(true[2:])
    found = metrics["models"]["5jet"]["protocols"]["first5"]["efficiency"]["all"]
    assert (found["events"], found["value"]) == (matched, pytest.approx(right / matched))
    assert found["error"] == pytest.approx(np.sqrt(right * (matched - right) / matched**3))
    assert f"{100 * right / matched:.1f} ±" in page
    assert metrics["models"]["dnn"]["protocols"]["first5"]["efficiency"]["all"] == found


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
