"""The default selection and `attach`, in every coffea mode and on real formats."""

import awkward as ak
import numpy as np
import pytest
import reference
from helpers import EXAMPLE, indices, nanoevents, same, shared

import ttonnx
from ttonnx.sample import load_sample
from ttonnx.selector import Selector
from ttonnx.sources import find_files, open_events
from ttonnx.truth import agreement, find_partons, match, truth_columns


def by_hand(events, met, tag):
    """The default selection in coffea's own idiom; unselected jets are masked."""
    mu, el, jets = events.Muon, events.Electron, events.Jet
    mu = mu[(mu.pt > 25) & (abs(mu.eta) < 2.4) & mu.tightId & (mu.pfRelIso04_all < 0.15)]
    el = el[(el.pt > 25) & (abs(el.eta) < 2.5) & (el.cutBased == 4)]
    leptons = ak.concatenate([mu, el], axis=1)
    clean = ak.all(jets.metric_table(mu) > 0.4, axis=2) & ak.all(
        jets.metric_table(el) > 0.4, axis=2
    )
    good = (jets.pt > 25) & (abs(jets.eta) < 2.5) & (jets.jetId & 2 > 0) & clean
    return ttonnx.reconstruct(ak.mask(jets, good), leptons, events[met], tag)


@pytest.mark.parametrize(
    ("name", "met", "field", "threshold", "selection"),
    [
        ("nano_tt_v12.root", "PuppiMET", "btagDeepFlavB", 0.28, None),
        (
            "nano_tt_v12.root",
            "MET",
            "btagPNetB",
            0.2605,
            ttonnx.Selection(era="2022EE", tagger="PNet", met="MET"),
        ),
        ("nanoAOD_2015_CMS_Open_Data_ttbar.root", "MET", "btagCSVV2", 0.8, None),
    ],
)
def test_attach_agrees_with_a_selection_by_hand(name, met, field, threshold, selection):
    events = nanoevents(shared(f"real/{name}"))
    tops = ttonnx.attach(events, selection=selection).TTbar
    assert not ak.all(ak.is_none(tops))
    assert same(tops, by_hand(events, met, events.Jet[field] > threshold))


def test_real_cms_events_are_mostly_right():
    path = shared("real/nano_tt_v12.root")
    events, sample = (
        ttonnx.attach(nanoevents(path)),
        load_sample(find_files([path]), ttonnx.Selection()),
    )
    assert (len(ak.drop_none(events.TTbar)), sample.counts["tau_jets"]) == (56, 4)
    assert 160 < np.median(ak.drop_none(events.TTbar.top_had.mass)) < 190
    right = []
    for group in sample.groups.values():
        true = match(group["nearby"])
        for event, jets in zip(group[true[:, 0] >= 0], true[true[:, 0] >= 0], strict=True):
            row = list(events.event).index(event["number"])
            chosen = ak.to_numpy(events.Jet.pt[row])[indices(events.TTbar)[row]]
            right.append(agreement(chosen[None], event["jets"][jets, 0][None])["all"][0])
    assert len(right) == 29
    assert sum(right) >= 18


def test_a_tagger_that_was_never_run_is_an_error():
    events = nanoevents(shared("real/nanoAOD_2015_CMS_Open_Data_ttbar.root"))
    with pytest.raises(ValueError, match="never run"):
        ttonnx.attach(events, selection=ttonnx.Selection(era="2018"))


@pytest.mark.parametrize("mode", ["virtual", "dask"])
def test_delphes_events_agree_with_delphes_files(mode):
    from coffea.nanoevents import DelphesSchema

    path = shared("simulated/delphes.root")
    tops = ttonnx.attach(nanoevents(path, mode, tree="Delphes", schemaclass=DelphesSchema)).TTbar
    tops = tops.compute() if mode == "dask" else tops
    assert len(ak.drop_none(tops)) == len(load_sample(find_files([path]), ttonnx.Selection())) == 32
    assert "top" in tops.fields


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
    attached = ttonnx.attach(chosen, model="chi2", name="TTbarChi2")
    assert not [entry.branch for entry in log if entry.branch.startswith(("GenPart", "genWeight"))]
    assert "TTbarChi2" not in chosen.fields
    assert same(attached.TTbarChi2, ttonnx.attach(events, model="chi2").TTbar[events.MET.pt > 80])
    assert same(attached.GenPart.parent.pdgId, chosen.GenPart.parent.pdgId)
    assert attached.metadata == events.metadata


def test_corrected_jets_count():
    events = nanoevents(entry_stop=200)
    before = ttonnx.attach(events, "pseudotop").TTbar.b_had.pt
    events["Jet", "pt"] = events.Jet.pt * 2
    assert same(ttonnx.attach(events, "pseudotop").TTbar.b_had.pt, before * 2)


def test_a_nan_jet_voids_its_event_rather_than_failing_the_cut():
    events = nanoevents(entry_stop=100)
    crowded = ak.num(events.Jet) > 4
    events["Jet", "pt"] = ak.where(ak.local_index(events.Jet) == 4, np.nan, events.Jet.pt)
    assert same(ak.is_none(ttonnx.attach(events).TTbar), crowded)


def test_a_skim_without_lepton_identification_is_an_error():
    names = [
        f"{c}_{f}" for c in ("Jet", "Muon", "Electron", "MET") for f in ("pt", "eta", "phi", "mass")
    ]
    with pytest.raises(ValueError, match=r"missing branch Muon_tightId.*lepton_id=False"):
        Selector(ttonnx.Selection(), [*names, "Jet_btagDeepFlavB"])
    assert (
        Selector(
            ttonnx.Selection(lepton_id=False, era=2018), [*names, "Jet_btagDeepFlavB"]
        ).choices["threshold"]
        == 0.2783
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"era": "2019"}, "unknown era"),
        ({"tagger": "PNet"}, "without an era"),
        ({"jet_pt": -1}, "jet_pt"),
    ],
)
def test_impossible_selections_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ttonnx.Selection(**options)


def test_truth_matching_agrees_with_a_loop(example):
    sample = load_sample(find_files([EXAMPLE]), ttonnx.Selection(), max_events=150)
    for group in sample.groups.values():
        for event, found in zip(group, match(group["nearby"]), strict=True):
            particles = example["GenPart"][example["event"] == event["number"]][0].to_list()
            had, lep = (0, 5) if abs(particles[3]["pdgId"]) < 10 else (5, 0)
            quarks = [particles[i] for i in (had + 2, lep + 2, had + 3, had + 4)]
            jets = [
                dict(zip(("pt", "eta", "phi"), map(float, jet), strict=False))
                for jet in event["jets"]
            ]
            assert list(found) == reference.match(jets, quarks)


def test_truth_in_nanoaod_agrees_with_coffea():
    path = shared("real/nano_tt_v12.root")
    with open_events(find_files([path])[0]) as reader:
        decay, partons = find_partons(reader.read(truth_columns(reader.branches), 0, 200))
    particles = nanoevents(path).GenPart[decay == 0]
    tops = particles[(abs(particles.pdgId) == 6) & particles.hasFlags("isLastCopy")]
    assert len(tops) > 100
    assert np.sort(partons[decay == 0, 6:, 0]).tolist() == ak.sort(tops.pt).to_list()
