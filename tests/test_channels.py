"""All-hadronic and dilepton events, and lepton+jets events that lack jets."""

import itertools

import awkward as ak
import numpy as np
import pytest
import reference
from helpers import (
    CHANNELS,
    EXAMPLE,
    arguments_of,
    flat,
    indices,
    invoke,
    nanoevents,
    read_collections,
    rows,
    same,
    shared,
)

import ttonnx
from ttonnx.columnar import engine
from ttonnx.core.assignments import permutations, row_of
from ttonnx.core.topology import DILEPTON, HADRONIC, TOPOLOGIES
from ttonnx.methods.registry import METHODS
from ttonnx.methods.sonnenschein.solver import solve

OTHERS = [name for name, entry in METHODS.items() if entry.channel != "ljets"]


def arguments_for(channel, count=200):
    return arguments_of(read_collections(CHANNELS[channel], count), channel)


@pytest.mark.parametrize(
    ("channel", "n_jets", "count"),
    [("ljets", 6, 180), ("hadronic", 6, 90), ("hadronic", 10, 18_900), ("dilepton", 4, 12)],
)
def test_each_assignment_is_listed_once(channel, n_jets, count):
    topology = TOPOLOGIES[channel]
    table = permutations(topology, n_jets)
    assert len(table) == count
    some = np.array(
        list(
            itertools.islice(itertools.permutations(range(n_jets), len(topology.roles)), 0, None, 7)
        )
    )
    found = table[row_of(topology, some, n_jets)]
    assert (np.sort(found) == np.sort(some)).all()
    assert (np.sort(found[:, topology.b_roles]) == np.sort(some[:, topology.b_roles])).all()


@pytest.mark.parametrize("model", OTHERS)
def test_every_door_gives_the_same_record(model, tmp_path, monkeypatch):
    channel = METHODS[model].channel
    arguments, events = arguments_for(channel), nanoevents(CHANNELS[channel], entry_stop=200)
    tops = ttonnx.reconstruct(**arguments, model=model)
    assert ak.mean(ak.is_none(tops)) < (0.15 if model == "sonnenschein" else 0.01)
    loose = ttonnx.Selection(jet_lepton_dr=0.2, jet_pt=24.9)
    assert same(ttonnx.attach(events, model, selection=loose).TTbar.jet_index, tops.jet_index)
    invoke(
        "run",
        CHANNELS[channel],
        "--model",
        model,
        "-o",
        tmp_path / "tops.root",
        "--plots",
        tmp_path / "plots",
    )
    assert same(ttonnx.read(tmp_path / "tops.root").TTbar[:200], ttonnx.attach(events, model).TTbar)
    (result,) = ttonnx.TTbarProcessor(model).process(events).values()
    assert result["histograms"].keys() == {path.stem for path in (tmp_path / "plots").iterdir()}
    for start, stop in ((0, 1), (7, 24)):
        assert same(
            ttonnx.reconstruct(**rows(arguments, slice(start, stop)), model=model), tops[start:stop]
        )
    monkeypatch.setattr(engine, "SPAN", 70)
    assert same(ttonnx.reconstruct(**arguments, model=model, threads=2), tops)
    assert (
        ttonnx.reconstruct(**rows(arguments, slice(0)), model=model).type.content
        == tops.type.content
    )


@pytest.mark.parametrize(
    ("model", "cause"), [("hadronic", "has_lepton"), ("dilepton", "no_lepton_pair")]
)
def test_events_of_another_channel_are_counted(model, cause):
    (result,) = ttonnx.TTbarProcessor(model).process(nanoevents(EXAMPLE, entry_stop=50)).values()
    assert result["cutflow"][cause] == result["cutflow"]["events"] == 50


@pytest.mark.parametrize("model", ["hadronic", "chi2-hadronic"])
def test_hadronic_tops_are_sums_of_their_jets(model):
    arguments = arguments_for("hadronic")
    for jets, found in zip(
        arguments["jets"].to_list(),
        ttonnx.reconstruct(**arguments, model=model).to_list(),
        strict=True,
    ):
        assert len(set(found["jet_index"].values())) == 6
        b1, q1, q2, b2, q3, q4 = (
            reference.four_vector(jets[found["jet_index"][role]]) for role in HADRONIC.roles
        )
        wanted = {"w1": q1 + q2, "w2": q3 + q4, "top1": b1 + q1 + q2, "top2": b2 + q3 + q4}
        assert (q1.pt >= q2.pt, q3.pt >= q4.pt, wanted["top1"].pt > wanted["top2"].pt - 0.01) == (
            True,
        ) * 3
        for name, each in wanted.items():
            assert [found[name]["pt"], found[name]["mass"]] == pytest.approx(
                [each.pt, each.mass], abs=0.05
            )


def test_hadronic_chi2_agrees_with_a_loop():
    arguments = arguments_for("hadronic", 12)
    arguments = {name: array[:, :6] for name, array in arguments.items()}
    tops = ttonnx.reconstruct(**arguments, model="chi2-hadronic")
    for value, jets, tags in zip(
        tops.fit.value, *(arguments[k].to_list() for k in ("jets", "btag")), strict=True
    ):
        vectors = [reference.four_vector(jet) for jet in jets]
        of_top = {
            (b, q, r): (((vectors[q] + vectors[r]).mass - 80.4) / 20) ** 2
            + (((vectors[b] + vectors[q] + vectors[r]).mass - 172.5) / 30) ** 2
            for b, q, r in itertools.permutations(range(6), 3)
        }
        ranked = (
            (-tags[p[0]] - tags[p[3]], of_top[p[:3]] + of_top[p[3:]])
            for p in itertools.permutations(range(6))
        )
        assert value == pytest.approx(min(ranked)[1], rel=1e-3, abs=1e-3)


def test_real_all_hadronic_events():
    events = ttonnx.attach(nanoevents(shared("real/nano_tt_v15.root")), "hadronic")
    confident = ak.drop_none(events.TTbar.top1.mass[events.TTbar.confidences.top1 > 0.3])
    assert len(ak.drop_none(events.TTbar)) > 50
    assert 160 < np.median(confident) < 185


def test_leptons_come_in_any_order_but_must_be_a_pair():
    arguments = arguments_for("dilepton")
    tops, leptons = ttonnx.reconstruct(**arguments, model="dilepton"), arguments["lepton"]
    assert same(tops.lepton_plus.pt, ak.firsts(leptons.pt[leptons.charge > 0]))
    assert same(
        ttonnx.reconstruct(**arguments | {"lepton": leptons[:, ::-1]}, model="dilepton"), tops
    )
    for other in (
        leptons[:, :1],
        leptons[:, [0, 0]],
        leptons[:, [0, 1, 1]],
        ak.with_field(leptons, 0, "charge"),
    ):
        assert ak.all(
            ak.is_none(ttonnx.reconstruct(**arguments | {"lepton": other}, model="dilepton"))
        )


def test_mlb_agrees_with_a_loop():
    arguments = arguments_for("dilepton", 60)
    found = indices(ttonnx.reconstruct(**arguments, model="mlb"), DILEPTON.roles)
    for row, (jets, leptons, _, tags) in zip(
        found, reference.events_of(arguments, 60), strict=True
    ):
        leptons = [
            reference.four_vector(each)
            for each in sorted(leptons, key=lambda each: -each["charge"])
        ]
        cost = {
            pair: (
                -sum(tags[j] for j in pair),
                sum(
                    (reference.four_vector(jets[j]) + each).mass2
                    for j, each in zip(pair, leptons, strict=True)
                ),
            )
            for pair in itertools.permutations(range(len(jets)), 2)
        }
        assert tuple(row) == min(cost, key=cost.get)


def test_the_solver_finds_the_true_neutrinos():
    events = read_collections(CHANNELS["dilepton"], 200)
    found = 0
    for partons in ttonnx.match(events["Jet"], events["GenPart"], "dilepton").parton.to_list():
        b, leptons, neutrinos = (
            [reference.four_vector(partons[name]) for name in names]
            for names in (DILEPTON.roles, DILEPTON.leptons, ("neutrino", "antineutrino"))
        )
        bosons = [lepton + neutrino for lepton, neutrino in zip(leptons, neutrinos, strict=True)]
        missing, solutions = neutrinos[0] + neutrinos[1], np.zeros((4, 2, 4))
        count = solve(
            *(tuple((v.px, v.py, v.pz, v.E) for v in pair) for pair in (leptons, b)),
            (missing.px, missing.py),
            tuple(w.mass for w in bosons),
            tuple((w + quark).mass for w, quark in zip(bosons, b, strict=True)),
            np.zeros((6, 5)),
            solutions,
        )
        true = [[v.px, v.py, v.pz, v.E] for v in neutrinos]
        found += any(np.allclose(solution, true, atol=0.01) for solution in solutions[:count])
    assert found >= 198


@pytest.mark.parametrize("n_jets", [2, 3])
def test_roles_without_a_jet_are_none(objects, n_jets):
    model, counts = (
        ttonnx.load_model("triplet", min_jets=2),
        np.where(np.arange(600) % 2, n_jets, 99),
    )
    kept = ak.local_index(objects["btag"]) < counts
    arguments = objects | {name: objects[name][kept] for name in ("jets", "btag")}
    tops = ttonnx.reconstruct(**arguments, model=model)
    assert same(tops[::2], ttonnx.reconstruct(**objects)[::2])
    assert ak.all(ak.is_none(ttonnx.reconstruct(**arguments)[1::2]))
    few = tops[1::2]
    chosen = indices(few)
    assert (np.sort(chosen) == [*[-1] * (4 - n_jets), *range(n_jets)]).all()
    has = dict(zip(("b_had", "b_lep", "q1", "q2"), (chosen >= 0).T, strict=True))
    has |= {
        "w_had": has["q2"],
        "down": has["q2"],
        "top_lep": has["b_lep"],
        "top_had": has["q2"] & has["b_had"],
    }
    has["top"] = np.where(flat(few.lepton_charge, 0) > 0, has["top_lep"], has["top_had"])
    for name, present in (
        has | {"ttbar": np.zeros(300, bool), "w_lep": np.ones(300, bool)}
    ).items():
        assert same(~ak.is_none(few[name]), present), name
    assert not (has["q2"] & ~has["q1"]).any()
    assert ak.all(few.confidence == 0)
    assert same(few.confidences.w_had > 0, has["w_had"])
    assert np.isfinite(flat(few.parton.ttbar.mass) + flat(few.uncertainty.ttbar_mass)).all()
    again = ttonnx.unflatten(ttonnx.flatten(tops))
    assert same(again[["top_had", "jet_index", "parton"]], tops[["top_had", "jet_index", "parton"]])
    assert same(again.top.pt, tops.top.pt)


def test_min_jets_is_checked():
    for model, min_jets in (("triplet", 1), ("4jet", 3), ("hadronic", 5), ("chi2", 3)):
        with pytest.raises(ValueError, match="min_jets"):
            ttonnx.load_model(model, min_jets=min_jets)
