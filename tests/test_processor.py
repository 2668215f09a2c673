"""TTbarProcessor in each of coffea's executors."""

import shutil

import awkward as ak
import hist
import numpy as np
import pytest
import uproot
from coffea import processor
from coffea.nanoevents import NanoAODSchema
from helpers import EXAMPLE, nanoevents, shared, write_events

import ttonnx
from ttonnx.methods.registry import SHIPPED

NanoAODSchema.warn_missing_crossrefs = False


def analysis(model="triplet"):
    def jets_up(events, jets, met):
        return ak.with_field(jets, jets.pt * 1.1, "pt"), met

    return ttonnx.TTbarProcessor(
        model,
        mask=lambda events: events.MET.pt > 30,
        weights=lambda events: events.genWeight * 2,
        histograms={
            "plane": (
                [hist.axis.Regular(5, 0, 500, name="mass"), hist.axis.Integer(4, 9, name="jets")],
                lambda events: (events.TTbar.top_had.mass, ak.num(events.Jet)),
            ),
            "jet_pt": (hist.axis.Regular(20, 0, 400, name="pt"), lambda events: events.Jet.pt),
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


def test_histograms_with_several_axes():
    events = ttonnx.attach(nanoevents(entry_stop=300))
    axes = (
        hist.axis.Regular(5, 0, 500, name="mass"),
        hist.axis.Regular(4, 0, 200, name="pt"),
        hist.axis.StrCategory(["all"], name="region"),
    )
    functions = (lambda e: e.TTbar.top_had.mass), (lambda e: e.Jet.pt), (lambda _: "all")
    forms = {
        "pairs": list(zip(axes, functions, strict=True)),
        "list": (axes, lambda e: [f(e) for f in functions]),
        "named": (
            axes,
            lambda e: {
                axis.name: f(e) for axis, f in zip(axes[::-1], functions[::-1], strict=True)
            },
        ),
    }
    found = ttonnx.TTbarProcessor(histograms=forms).process(events)["events"]["histograms"]
    values = map(ak.flatten, ak.broadcast_arrays(events.TTbar.top_had.mass, events.Jet.pt))
    wanted = hist.Hist(*axes).fill(*values, "all")
    for name in forms:
        np.testing.assert_array_equal(found[name].values(), wanted.values())
    with pytest.raises(TypeError, match="histogram 'odd'"):
        ttonnx.TTbarProcessor(histograms={"odd": axes})


def test_variations_of_missing_momentum_with_a_longer_name(example, tmp_path):
    corrected = {"MET_T1_pt": example["MET_pt"] + 5, "MET_T1_phi": example["MET_phi"]}
    events = nanoevents(write_events(tmp_path / "t1.root", example | corrected), entry_stop=200)
    instance = ttonnx.TTbarProcessor(
        selection=ttonnx.Selection(met="MET_T1"),
        variations={"up": lambda _, jets, met: (jets, ak.with_field(met, met.pt + 10, "pt"))},
        histograms={
            "shift": (hist.axis.Regular(2, 0, 20), lambda e: e.TTbar.neutrino.pt - e.MET.pt)
        },
    )
    assert instance.process(events)["events"]["histograms"]["shift"].values().tolist() == [
        [200, 0],
        [0, 200],
    ]


@pytest.mark.parametrize("how", ["Runner", "steps", "shares", "direct"])
def test_sumw_counts_each_files_runs_tree_once(example, how, tmp_path):
    paths = [
        str(write_events(tmp_path / f"{n}.root", {k: v[:n] for k, v in example.items()}))
        for n in (900, 50, 30)
    ]
    for path, sums in zip(
        paths, ({"genEventSumw": [1e5, 2e5]}, {"genEventSumw_": [7e3]}), strict=False
    ):
        with uproot.update(path) as file:
            file.mktree("Runs", {name: np.array(values) for name, values in sums.items()})
    instance = ttonnx.TTbarProcessor("pseudotop")
    if how == "Runner":
        runner = processor.Runner(
            processor.IterativeExecutor(status=False), schema=NanoAODSchema, chunksize=200
        )
        found = runner({"skim": paths}, processor_instance=instance, treename="Events")["skim"]
    elif how == "direct":
        found = processor.accumulate(instance.process(nanoevents(path)) for path in paths)["events"]
    else:
        pytest.importorskip("dask_awkward")
        import dask
        from coffea.nanoevents import NanoEventsFactory

        steps = {
            p: {"object_path": "Events", "steps": [[0, 20], [20, n]]}
            for p, n in zip(paths, (900, 50, 30), strict=True)
        }
        files, options = (
            (steps, {})
            if how == "steps"
            else (dict.fromkeys(paths, "Events"), {"steps_per_file": 4})
        )
        (found,) = dask.compute(
            instance.process(NanoEventsFactory.from_root(files, mode="dask", **options).events()),
            scheduler="sync",
        )
    assert (found["sumw"], found["sumw_events"]) == pytest.approx((3e5 + 7e3 + 30, 980))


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
    ("name", "reconstructed"), [("nano_tt_v12", 55), ("nano_tt_v15", 0), ("nano_dimuon", None)]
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
