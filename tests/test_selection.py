"""The default selection and `attach`, in every coffea mode and on every format."""

import pickle

import awkward as ak
import numpy as np
import pytest
import synthetic
from helpers import (
    CHANNELS,
    EXAMPLE,
    changed,
    indices,
    invoke,
    nanoevents,
    read_collections,
    same,
    shared,
    write_events,
)
from synthetic import like

import ttonnx


@pytest.fixture(scope="module")
def expected():
    return ttonnx.attach(nanoevents(entry_stop=synthetic.SIZE)).TTbar


def attached(path, **cuts):
    return ttonnx.attach(nanoevents(path), selection=ttonnx.Selection(**cuts)).TTbar


@pytest.mark.parametrize("version", synthetic.VERSIONS)
def test_each_version_gets_its_own_tagger_and_missing_momentum(
    nanoaod, expected, version, tmp_path
):
    assert len(ak.drop_none(expected)) == synthetic.SIZE
    path = nanoaod(version)
    assert same(attached(path), expected)
    invoke("run", path, "-o", tmp_path / "tops.parquet")
    assert same(ak.from_parquet(tmp_path / "tops.parquet").TTbar, expected)


@pytest.mark.parametrize(
    ("version", "era", "branch", "threshold", "met"),
    [
        ("v9", 2018, "DeepFlavB", 0.2783, "MET"),
        ("v12", "2022EE", "DeepFlavB", 0.3196, "PuppiMET"),
        ("v12", "2017", "DeepFlavB", 0.3040, "MET"),
        ("v15", "2018", "UParTAK4B", 0.161, "PuppiMET"),
        ("v15", "2025", "UParTAK4B", 0.1272, "PuppiMET"),
    ],
)
def test_working_points_belong_to_era_and_version(
    nanoaod, version, era, branch, threshold, met, tmp_path
):
    invoke("run", nanoaod(version), "--era", era, "-o", tmp_path / "tops.parquet")
    (file,) = ak.from_parquet(tmp_path / "tops.parquet").attrs["ttonnx"]["files"]
    assert [file["selection"][key] for key in ("tagger", "threshold", "met")] == [
        f"Jet_btag{branch}",
        threshold,
        met,
    ]


def test_points_of_other_versions_are_not_borrowed(nanoaod):
    for cuts in ({"era": "2022"}, {"era": "2018", "tagger": "DeepJet"}):
        with pytest.raises(ValueError, match="threshold"):
            attached(nanoaod("v15"), **cuts)


def test_levels_count_the_points_that_are_passed(tmp_path):
    events = read_collections(CHANNELS["ljets"], 400)
    wanted = attached(write_events(tmp_path / "levels.root", events), btag_levels=True)
    scores = ak.unflatten(
        np.array([0.04, 0.05, 0.28, 0.72])[ak.flatten(events["Jet"].btagLevel)],
        ak.num(events["Jet"]),
    )
    path = write_events(
        tmp_path / "scores.root", changed(events, "Jet", btag=None, btagDeepFlavB=scores)
    )
    assert same(attached(path, era="2018", btag_levels=True, lepton_id=False), wanted)
    assert not same(attached(path, era="2018", lepton_id=False), wanted)


@pytest.mark.parametrize(
    ("version", "field", "failing"),
    [
        ("v9", "jetId", 1),
        ("v15", "neHEF", 0.995),
        ("v15", "neEmEF", 0.95),
        ("v15", "chHEF", 0.0),
        ("v15", "chMultiplicity", 0),
    ],
)
def test_jets_that_fail_the_identification_are_left_out(nanoaod, version, field, failing):
    def spoil_the_first(events):
        jets = events["Jet"]
        return changed(
            events, "Jet", **{field: ak.where(ak.local_index(jets) == 0, failing, jets[field])}
        )

    path = nanoaod(version, spoil_the_first)
    assert not (indices(attached(path)) == 0).any()
    assert (indices(attached(path, jet_id=False)) == 0).any()


def test_run_2_pile_up_jets_are_left_out_below_50_gev(nanoaod):
    path = nanoaod("v9", lambda e: changed(e, "Jet", puId=ak.where(e["Jet"].eta > 1, 0, 4)))
    tops = attached(path)
    jets = ak.concatenate([ak.singletons(tops[role]) for role in ("b_had", "q2")], axis=1)
    assert 50 <= ak.min(jets.pt[jets.eta > 1]) < 53
    assert ak.min(jets.pt) < 26


def test_electrons_in_the_gap_are_left_out(nanoaod, expected):
    tops = attached(
        nanoaod("v12", lambda e: changed(e, "Electron", deltaEtaSC=like(e["Electron"], 0.0)))
    )
    electrons = nanoevents(entry_stop=synthetic.SIZE).Electron
    in_gap = ak.any((abs(electrons.eta) > 1.4442) & (abs(electrons.eta) < 1.566), axis=1)
    assert ak.any(in_gap)
    assert same(tops, ak.mask(expected, ~in_gap))


@pytest.mark.parametrize(
    ("collection", "field", "value"),
    [
        ("Jet", "btagDeepFlavB", -1.0),
        ("Jet", "btagDeepFlavB", 0.0),
        ("Jet", "btagDeepFlavB", np.nan),
        ("Jet", "jetId", 0),
        ("Jet", "puId", 0),
        ("Muon", "tightId", False),
        ("Electron", "cutBased", 0),
    ],
)
def test_a_branch_that_was_never_filled_is_an_error(nanoaod, collection, field, value):
    path = nanoaod(
        "v12, Run 2", lambda e: changed(e, collection, **{field: like(e[collection], value)})
    )
    with pytest.raises(ValueError, match=f"{collection}_{field}.*never"):
        attached(path)


def test_nan_isolation_is_not_isolated(nanoaod, expected):
    tops = attached(
        nanoaod("v12", lambda e: changed(e, "Muon", pfRelIso04_all=like(e["Muon"], np.nan)))
    )
    assert same(tops, ak.mask(expected, ak.num(nanoevents(entry_stop=synthetic.SIZE).Muon) == 0))


def test_a_skim_without_lepton_identification_is_an_error(nanoaod, tmp_path):
    path = nanoaod("v12", lambda events: changed(events, "Muon", tightId=None))
    with pytest.raises(ValueError, match=r"missing branch Muon_tightId.*lepton_id=False"):
        attached(path)
    output = invoke("run", path, "-o", tmp_path / "tops.parquet", fails=["--no-lepton-id"])
    assert "lepton_id=" not in output


@pytest.mark.parametrize(
    ("muons", "tagged", "untagged"),
    [("Muon", 1, 2), ("Muon", 7, 1), ("MuonTight", 3, 1), ("MuonTight", 1, 0)],
    ids=["a charm bit", "three points", "Phase-II", "Phase-II with one point"],
)
def test_delphes_tags_are_the_medium_point(example, expected, muons, tagged, untagged, tmp_path):
    bits = ak.where(example["Jet"].btag[: synthetic.SIZE], tagged, untagged)
    path = synthetic.write_delphes(tmp_path / "delphes.root", example, bits, muons)
    invoke("run", path, "-o", tmp_path / "tops.parquet", "--chunk-size", 20)
    assert same(ak.from_parquet(tmp_path / "tops.parquet").TTbar, expected)


def test_too_few_phase_2_tags_do_not_tell_the_point(example, tmp_path):
    path = synthetic.write_delphes(
        tmp_path / "few.root", example, example["Jet"].btag[:5], "MuonTight"
    )
    invoke("run", path, "-o", tmp_path / "tops.parquet", fails=["few.root", "--btag-bit"])
    invoke("run", path, "-o", tmp_path / "tops.parquet", "--btag-bit", 0)


def by_hand(events, met, tag):
    """The default selection in coffea's own idiom; unselected jets are masked."""
    mu, el, jets = events.Muon, events.Electron, events.Jet
    tight = mu.isGlobal & mu.isPFcand & (mu.nStations > 1) & (mu.nTrackerLayers > 5)
    tight = mu.tightId if ak.any(mu.looseId) else tight & (abs(mu.dxy) < 0.2) & (abs(mu.dz) < 0.5)
    mu = mu[(mu.pt > 25) & (abs(mu.eta) < 2.4) & tight & (mu.pfRelIso04_all < 0.15)]
    cluster = abs(el.eta + el.deltaEtaSC)
    el = el[
        (el.pt > 25)
        & (abs(el.eta) < 2.5)
        & (el.cutBased == 4)
        & ((cluster < 1.4442) | (cluster > 1.566))
    ]
    good = (jets.pt > 25) & (abs(jets.eta) < 2.5) & (jets.jetId & 2 > 0)
    good = good & ((jets.puId > 0) | (jets.pt >= 50)) if "puId" in jets.fields else good
    for leptons in (mu, el):
        good = good & ak.all(jets.metric_table(leptons) > 0.4, axis=2)
    return ttonnx.reconstruct(
        ak.mask(jets, good), ak.concatenate([mu, el], axis=1), events[met], tag
    )


@pytest.mark.parametrize(
    ("name", "met", "field", "threshold", "cuts"),
    [
        ("nano_tt_v12.root", "PuppiMET", "btagDeepFlavB", 0.28, {}),
        (
            "nano_tt_v12.root",
            "MET",
            "btagPNetB",
            0.2605,
            {"era": "2022EE", "tagger": "PNet", "met": "MET"},
        ),
        ("nanoAOD_2015_CMS_Open_Data_ttbar.root", "MET", "btagCSVV2", 0.8, {}),
    ],
)
def test_real_files_agree_with_a_selection_by_hand(name, met, field, threshold, cuts):
    events, tops = nanoevents(shared(f"real/{name}")), attached(shared(f"real/{name}"), **cuts)
    assert ak.any(~ak.is_none(tops))
    assert same(tops, by_hand(events, met, events.Jet[field] > threshold))


@pytest.mark.parametrize("mode", ["virtual", "dask"])
def test_delphes_events_agree_with_delphes_files(mode, tmp_path):
    from coffea.nanoevents import DelphesSchema

    path = shared("simulated/delphes.root")
    events = nanoevents(path, mode, tree="Delphes", schemaclass=DelphesSchema)
    results = (
        ttonnx.attach(events).TTbar,
        events.MissingET.MET,
        ttonnx.reconstruct(events.Jet, events.Muon, events.MissingET, events.Jet.BTag > 0),
    )
    tops, met, own = (each.compute() if mode == "dask" else each for each in results)
    invoke("run", path, "-o", tmp_path / "tops.parquet")
    assert same(tops, ak.from_parquet(tmp_path / "tops.parquet").TTbar)
    assert len(ak.drop_none(tops)) == 32
    assert ak.max(abs(tops.neutrino.pt - met)) < 0.01
    assert ak.max(abs(own.neutrino.pt - met)) < 0.01


def test_missing_momentum_is_not_read_from_rho(objects):
    met = ak.zip(
        {"MET": objects["met"].pt, "rho": objects["met"].pt * 5, "phi": objects["met"].phi}
    )
    assert same(ttonnx.reconstruct(**objects | {"met": met}), ttonnx.reconstruct(**objects))


def test_modes_agree_and_read_only_what_is_needed():
    dak = pytest.importorskip("dask_awkward")
    eager = ttonnx.attach(nanoevents(mode="eager")).TTbar
    log = []
    assert same(ttonnx.attach(nanoevents(access_log=log)).TTbar, eager)
    lazy = ttonnx.attach(nanoevents(mode="dask", steps_per_file=3)).TTbar
    assert same(lazy.compute(), eager)
    needed = set(ttonnx.branches(EXAMPLE))
    for read in ({entry.branch for entry in log}, *dak.necessary_columns(lazy).values()):
        assert read - {"nJet", "nMuon", "nElectron"} == needed


def test_attach_on_selected_events_stays_lazy_and_leaves_them_alone():
    log = []
    events = nanoevents(access_log=log)
    chosen = events[events.MET.pt > 80]
    found = ttonnx.attach(chosen, model="chi2", name="TTbarChi2")
    assert not [entry.branch for entry in log if entry.branch.startswith(("GenPart", "genWeight"))]
    assert "TTbarChi2" not in chosen.fields
    assert same(found.TTbarChi2, ttonnx.attach(events, model="chi2").TTbar[events.MET.pt > 80])
    assert same(found.GenPart.parent.pdgId, chosen.GenPart.parent.pdgId)
    assert found.metadata == events.metadata


def test_corrected_jets_count():
    events = nanoevents(entry_stop=200)
    before = ttonnx.attach(events, "pseudotop").TTbar.b_had.pt
    events["Jet", "pt"] = events.Jet.pt * 2
    assert same(ttonnx.attach(events, "pseudotop").TTbar.b_had.pt, before * 2)


def test_the_selection_tells_the_model_its_cut(objects):
    hard = objects["jets"].pt > 40
    arguments = objects | {"jets": ak.mask(objects["jets"], hard)}
    tops = ttonnx.attach(nanoevents(entry_stop=600), selection=ttonnx.Selection(jet_pt=40)).TTbar
    assert same(tops, ttonnx.reconstruct(**arguments, jet_pt_cut=40))
    assert not same(tops, ttonnx.reconstruct(**arguments))


def test_a_nan_jet_voids_its_event_rather_than_failing_the_cut():
    events = nanoevents(entry_stop=100)
    crowded = ak.num(events.Jet) > 4
    events["Jet", "pt"] = ak.where(ak.local_index(events.Jet) == 4, np.nan, events.Jet.pt)
    assert same(ak.is_none(ttonnx.attach(events).TTbar), crowded)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"era": "2019"}, "unknown era"),
        ({"tagger": "PNet"}, "without an `era`"),
        ({"jet_pt": -1}, "jet_pt"),
        ({"jet_pt": "30"}, "must be a number"),
        ({"lepton_id": "False"}, "must be True or False"),
        ({"btag_levels": True, "threshold": 0.3}, "three known points"),
    ],
)
def test_impossible_selections_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ttonnx.Selection(**options)


def test_a_selection_remembers_what_was_given():
    from ttonnx.selection.cuts import given_cuts

    assert given_cuts(pickle.loads(pickle.dumps(ttonnx.Selection(jet_pt=25)))) == {"jet_pt": 25}
