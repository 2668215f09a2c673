"""TTbarProcessor in each of coffea's executors."""

import shutil

import awkward as ak
import hist
import numpy as np
import pytest
from coffea import processor
from coffea.nanoevents import NanoAODSchema
from helpers import EXAMPLE, nanoevents, shared, write_events

import ttonnx
from ttonnx.catalog import SHIPPED

NanoAODSchema.warn_missing_crossrefs = False


def analysis(model="triplet"):
    def jets_up(events, jets, met):
        return ak.with_field(jets, jets.pt * 1.1, "pt"), met

    return ttonnx.TTbarProcessor(
        model,
        mask=lambda events: events.MET.pt > 30,
        weights=lambda events: events.genWeight * 2,
        histograms={
            "jet_pt": (hist.axis.Regular(20, 0, 400, name="pt"), lambda events: events.Jet.pt)
        },
        variations={"up": jets_up},
    )


@pytest.fixture(scope="module")
def weighted(example, tmp_path_factory):
    weights = np.random.default_rng(0).choice(np.float32([-1.5, 1, 2.25]), len(example["Jet"]))
    return write_events(
        tmp_path_factory.mktemp("events") / "weighted.root", example | {"genWeight": weights}
    )


@pytest.fixture(scope="module")
def expected(weighted):
    return analysis().process(nanoevents(weighted, metadata={"dataset": "ttbar"}))["ttbar"]


def run(executor, path, instance, **options):
    runner = processor.Runner(executor, schema=NanoAODSchema, chunksize=700)
    return runner(
        {"ttbar": [str(path)]}, processor_instance=instance, treename="Events", **options
    )["ttbar"]


def assert_same(found, expected):
    assert {k: v for k, v in found.items() if k != "histograms"} == {
        k: v for k, v in expected.items() if k != "histograms"
    }
    assert found["histograms"].keys() == expected["histograms"].keys()
    for name, histogram in expected["histograms"].items():
        np.testing.assert_array_equal(
            found["histograms"][name].view(flow=True), histogram.view(flow=True)
        )


def test_histograms_agree_with_attach(weighted, expected):
    events = nanoevents(weighted)
    assert expected["sumw"] == pytest.approx(float(ak.sum(events.genWeight)))
    cutflow = dict(expected["cutflow"])
    assert cutflow.pop("events") == sum(cutflow.values()) == len(events)
    assert cutflow["masked"] == ak.sum(events.MET.pt <= 30)
    for variation, scale in (("nominal", 1), ("up", 1.1)):
        varied = ttonnx.attach(ak.with_field(events, events.Jet.pt * scale, ("Jet", "pt")))
        kept = varied[(events.MET.pt > 30) & ~ak.is_none(varied.TTbar)]
        assert expected["cutflows"][variation]["reconstructed"] == len(kept)
        for name, values in (("top_had_mass", kept.TTbar.top_had.mass), ("jet_pt", kept.Jet.pt)):
            found = expected["histograms"][name][{"variation": variation}]
            values, weights = (
                ak.to_numpy(ak.ravel(a)) for a in ak.broadcast_arrays(values, 2 * kept.genWeight)
            )
            wanted = hist.Hist(found.axes[0], storage="weight").fill(values, weight=weights)
            np.testing.assert_allclose(found.values(), wanted.values())
    assert expected["histograms"]["probability"][
        {"variation": "nominal"}
    ].sum().value == pytest.approx(
        expected["histograms"]["ttbar_mass"][{"variation": "nominal"}].sum(flow=True).value
    )


def test_iterative_executor(weighted, expected):
    assert_same(run(processor.IterativeExecutor(status=False), weighted, analysis()), expected)


def test_futures_executor(weighted, expected):
    assert_same(
        run(processor.FuturesExecutor(workers=2, status=False), weighted, analysis()), expected
    )


def test_dask_executor_with_a_model_that_workers_cannot_see(weighted, expected, tmp_path):
    distributed = pytest.importorskip("distributed")
    instance = analysis(shutil.copy(SHIPPED / "triplet.onnx", tmp_path / "mine.onnx"))
    (tmp_path / "mine.onnx").unlink()
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        assert_same(
            run(processor.DaskExecutor(client=client, status=False), weighted, instance), expected
        )


def test_apply_to_fileset(weighted, expected):
    pytest.importorskip("dask_awkward")
    import dask
    from coffea.dataset_tools import apply_to_fileset

    steps = {"object_path": "Events", "steps": [[0, 900], [900, expected["cutflow"]["events"]]]}
    lazy = apply_to_fileset(analysis(), {"ttbar": {"files": {str(weighted): steps}}})
    assert_same(dask.compute(lazy, scheduler="sync")[0]["ttbar"], expected)


def test_column_tracing_sees_what_is_read():
    from coffea.nanoevents.trace import trace_with_typetracer

    touched = trace_with_typetracer(analysis().process, nanoevents())
    assert set(touched) - {"nJet", "nMuon", "nElectron"} == {*ttonnx.branches(EXAMPLE), "genWeight"}


@pytest.mark.parametrize("model", ["blstm", "pseudotop"])
def test_models_with_fewer_fields(model):
    result = ttonnx.TTbarProcessor(model).process(nanoevents(entry_stop=100))["events"]
    assert "probability" not in result["histograms"]
    assert (
        result["histograms"]["top_had_pt"].sum(flow=True).value
        == result["cutflow"]["reconstructed"]
        > 0
    )


@pytest.mark.parametrize(
    ("name", "reconstructed"), [("nano_tt_v12", 56), ("nano_tt_v15", 0), ("nano_dimuon", None)]
)
def test_real_files(name, reconstructed):
    result = run(
        processor.IterativeExecutor(status=False),
        shared(f"real/{name}.root"),
        ttonnx.TTbarProcessor(),
    )
    if reconstructed is None:
        assert result["sumw"] == result["cutflow"]["events"] > 0
    else:
        assert result["cutflow"]["reconstructed"] == reconstructed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": lambda events: events.Jet.pt > 30}, "one value for each event"),
        ({"mask": lambda events: events.MET.pt}, "true or false"),
        ({"weights": lambda events: events.genWeight * np.nan}, "NaN"),
    ],
)
def test_bad_masks_and_weights_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ttonnx.TTbarProcessor(**options).process(nanoevents(entry_stop=20))
