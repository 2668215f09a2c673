"""`reconstruct`: its record, the layouts that it takes, and what it refuses."""

import awkward as ak
import numpy as np
import pytest
import reference
import vector
from helpers import ROLES, indices, nanoevents, same

import ttonnx
from ttonnx.columnar import engine, listing
from ttonnx.core.kinematics import polar
from ttonnx.methods.registry import METHODS


def first(objects, count):
    return {name: array[:count] for name, array in objects.items()}


@pytest.fixture(scope="module")
def tops(objects):
    return ttonnx.reconstruct(**objects)


def test_vectors_are_sums_of_the_assigned_objects(objects, tops):
    for (jets, lepton, met, _), found in zip(
        reference.events_of(objects, 80), tops.to_list(), strict=False
    ):
        b_had, b_lep, q1, q2 = (reference.four_vector(jets[found["jet_index"][r]]) for r in ROLES)
        charged, neutrino = reference.four_vector(lepton), reference.neutrino(lepton, met)
        expected = {
            "q1": q1,
            "q2": q2,
            "down": reference.four_vector(jets[found["jet_index"]["down"]]),
        }
        assert found["jet_index"]["down"] in (found["jet_index"]["q1"], found["jet_index"]["q2"])
        assert found["lepton_charge"] == lepton["charge"]
        expected |= {"b_had": b_had, "b_lep": b_lep, "lepton": charged, "neutrino": neutrino}
        expected |= {"w_had": q1 + q2, "w_lep": charged + neutrino}
        expected |= {"top_had": b_had + q1 + q2, "top_lep": b_lep + charged + neutrino}
        expected["ttbar"] = expected["top_had"] + expected["top_lep"]
        order = ("top_lep", "top_had") if lepton["charge"] > 0 else ("top_had", "top_lep")
        expected |= {"top": expected[order[0]], "antitop": expected[order[1]]}
        assert [found["parton"][name] for name in ("top", "antitop")] == [
            found["parton"][name] for name in order
        ]
        assert q1.pt >= q2.pt
        assert len(set(found["jet_index"].values())) == 4
        for name, wanted in expected.items():
            ours = reference.four_vector(found[name])
            assert [ours.px, ours.py, ours.pz, ours.mass] == pytest.approx(
                [wanted.px, wanted.py, wanted.pz, wanted.mass], rel=1e-3, abs=0.03
            ), name


def test_polar_coordinates_agree_with_numpy():
    x, y, z = np.random.default_rng(1).normal(0, 100, (3, 20_000)).astype(np.float32)
    x[:4], y[:4] = [0, 0, 5, -5], [5, -5, 0, 0]
    pt, eta, phi = polar(x, y, z)
    np.testing.assert_allclose(phi, np.arctan2(y, x, dtype=float), atol=6e-7, rtol=0)
    np.testing.assert_allclose(eta, np.arcsinh(z / np.hypot(x, y, dtype=float)), atol=1e-6, rtol=0)
    np.testing.assert_allclose(pt, np.hypot(x, y), rtol=1e-6)


def test_vectors_combine_with_coffeas():
    events = ttonnx.attach(nanoevents(entry_stop=50))
    tops, jet = events.TTbar, ak.firsts(events.Jet[ak.singletons(events.TTbar.jet_index.b_had)])
    assert ak.max(tops.b_had.delta_r(jet)) < 1e-6
    assert ak.max(abs((tops.w_had + jet).mass - tops.top_had.mass)) < 0.05
    assert ak.max(abs((jet + tops.w_had).mass - tops.top_had.mass)) < 0.05
    assert ak.max(abs((tops.top + tops.antitop).mass - tops.ttbar.mass)) < 0.05
    assert ak.max(ak.min(events.Jet.delta_r(tops.b_lep), axis=1)) < 1e-6


@pytest.mark.parametrize("model", [name for name in METHODS if METHODS[name].channel == "ljets"])
def test_each_model_has_only_the_fields_that_it_fills(objects, model):
    tops = ttonnx.reconstruct(**first(objects, 40), model=model)
    assert ("confidence" in tops.fields) == model.startswith("triplet")
    assert ("fit" in tops.fields) == model.startswith(("chi2", "likelihood"))
    assert ("parton" in tops.fields) == model.startswith(("triplet", "blstm", "likelihood"))
    assert ("probability" in tops.fields) == (model not in ("blstm", "pseudotop"))
    assert (tops.fields == ["parton"]) == (model == "blstm")
    answered = ak.num(objects["jets"][:40]) >= {"5jet": 5, "6jet": 6}.get(model, 4)
    if model == "pseudotop":
        answered = ak.sum(objects["btag"][:40], axis=1) >= 2
    assert model.startswith("likelihood") or same(~ak.is_none(tops), answered)
    assert np.isfinite(ak.to_numpy(ak.ravel(ak.drop_none(tops)))).all()
    assert ttonnx.reconstruct(**first(objects, 0), model=model).type.content == tops.type.content


@pytest.mark.parametrize("model", ["triplet", "dnn", "blstm", "chi2", "likelihood"])
def test_chunks_and_threads_change_no_bit(objects, model, monkeypatch):
    whole = ttonnx.reconstruct(**objects, model=model)
    for start, stop in ((0, 1), (7, 24), (200, 457)):
        part = {name: array[start:stop] for name, array in objects.items()}
        assert same(ttonnx.reconstruct(**part, model=model), whole[start:stop])
    monkeypatch.setattr(engine, "SPAN", 170)
    assert same(ttonnx.reconstruct(**objects, model=model, threads=2), whole)


@pytest.mark.parametrize("model", ["triplet", "dnn", "chi2", "likelihood"])
def test_every_permutation_can_be_listed(objects, model, monkeypatch):
    monkeypatch.setattr(engine, "SPAN", 25)
    arguments = first(objects, 60) | {
        "lepton": ak.mask(objects["lepton"][:60], np.arange(60) % 7 > 0)
    }
    tops = ttonnx.reconstruct(**arguments, model=model, permutations=True)
    n = np.minimum(ak.num(arguments["jets"]), ttonnx.load_model(model).spec.jets.most)[
        ~ak.is_none(tops)
    ]
    tops = ak.drop_none(tops)
    listed = tops.permutations
    assert same(ak.num(listed), n * (n - 1) * (n - 2) * (n - 3) // 2)
    np.testing.assert_allclose(ak.sum(listed.probability, axis=1), 1, atol=1e-4)
    best = ak.firsts(listed[ak.argmax(listed.score, axis=1, keepdims=True)])
    assert all(same(best[role], tops.jet_index[role]) for role in ROLES)
    np.testing.assert_allclose(best.probability.to_numpy(), tops.probability, atol=1e-4)


def padded(arguments, filler):
    def square(values):
        return ak.fill_none(ak.pad_none(values * 1.0, 12, clip=True), filler)

    lists = arguments | {"lepton": ak.singletons(arguments["lepton"])}
    records = {
        k: ak.zip({f: square(lists[k][f]) for f in lists[k].fields}) for k in ("jets", "lepton")
    }
    return arguments | records | {"btag": square(arguments["btag"])}


LAYOUTS = {
    "float64": lambda a: (
        a | {k: ak.values_astype(a[k], np.float64) for k in ("jets", "lepton", "met")}
    ),
    "padded": lambda a: a | {k: ak.pad_none(a[k], 13, clip=True) for k in ("jets", "btag")},
    "padded with zeros": lambda a: padded(a, 0.0),
    "padded with a sentinel": lambda a: padded(a, -99999.0),
    "integer tags": lambda a: a | {"btag": ak.values_astype(a["btag"], np.uint8)},
    "lepton lists": lambda a: a | {"lepton": ak.singletons(a["lepton"])},
    "padded lepton lists": lambda a: a | {"lepton": ak.pad_none(ak.singletons(a["lepton"]), 2)},
    "indexed": lambda a: {k: v[::-1][np.arange(len(v))[::-1]] for k, v in a.items()},
    "masked": lambda a: {k: ak.mask(v, np.ones(len(v), bool)) for k, v in a.items()},
    "record of lists": lambda a: (
        a | {"jets": ak.Array({f: a["jets"][f] for f in a["jets"].fields})}
    ),
    "vector": lambda a: a | {"jets": vector.zip({f: a["jets"][f] for f in a["jets"].fields})},
    "from lists": lambda a: {k: ak.Array(v.to_list()) for k, v in a.items()},
    "from arrow": lambda a: {
        k: ak.from_arrow(ak.to_arrow(v, extensionarray=False)) for k, v in a.items()
    },
    "union": lambda a: (
        a | {"lepton": ak.concatenate([a["lepton"][:9], ak.with_field(a["lepton"][9:], 1, "x")])}
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_same_result(objects, tops, layout):
    assert same(ttonnx.reconstruct(**LAYOUTS[layout](first(objects, 100))), tops[:100])


def test_cartesian_vectors_give_the_same_jets(objects, tops):
    jets = vector.zip({field: objects["jets"][field] for field in objects["jets"].fields})
    jets = ak.values_astype(jets, np.float64).to_xyzt()
    assert (indices(ttonnx.reconstruct(**objects | {"jets": jets})) == indices(tops)).mean() > 0.995


def test_indices_count_padding(objects, tops):
    padding = ak.pad_none(objects["jets"][:, :0], 1)
    jets = ak.concatenate([padding, objects["jets"]], axis=1)
    btag = ak.concatenate([padding.pt > 0, objects["btag"]], axis=1)
    assert (
        indices(ttonnx.reconstruct(**objects | {"jets": jets, "btag": btag})) == indices(tops) + 1
    ).all()


def test_a_bad_event_gives_none_and_spares_its_neighbours(objects, tops):
    lists = {name: array[:40].to_list() for name, array in objects.items()}
    lists["lepton"] = [[lepton] for lepton in lists["lepton"]]
    lists["jets"][1], lists["btag"][1] = lists["jets"][1][:3], lists["btag"][1][:3]
    lists["jets"][3] = lists["btag"][3] = lists["met"][5] = None
    lists["lepton"][7], lists["lepton"][9] = [], lists["lepton"][9] * 2
    lists["jets"][11][2]["eta"], lists["jets"][13][0]["mass"] = np.nan, np.inf
    lists["met"][15]["pt"], lists["lepton"][17][0]["phi"] = np.inf, np.nan
    lists["jets"][19][1]["pt"], lists["jets"][21][1]["eta"] = -999.0, 1e300
    lists["btag"][23][0], lists["jets"][25][0]["phi"] = None, None
    lists["lepton"][27], lists["lepton"][29][0]["pt"] = None, 0.0
    lists["jets"][31][0]["mass"], lists["jets"][33][2]["phi"] = -999.0, -99.0
    lists["jets"][35][3]["mass"], lists["met"][37]["phi"] = 9999.0, -99.0
    lists["lepton"][39][0]["pt"] = 35_000.0
    found = ttonnx.reconstruct(**{name: ak.Array(values) for name, values in lists.items()})
    assert ak.all(ak.is_none(found[1::2]))
    assert same(found[::2], tops[:40:2])


def test_an_unknown_charge_leaves_only_top_and_antitop_open(objects, tops):
    known = np.arange(len(tops)) % 2
    lepton = ak.with_field(objects["lepton"], objects["lepton"].charge * known, "charge")
    found = ttonnx.reconstruct(**objects | {"lepton": lepton})
    assert same(found.top_had, tops.top_had)
    assert same(found.antitop.pt, ak.mask(tops.antitop.pt, known > 0))
    without = ttonnx.reconstruct(**objects | {"lepton": lepton[["pt", "eta", "phi"]]})
    assert set(tops.fields) - set(without.fields) == {"top", "antitop", "lepton_charge"}


def test_chunks_without_any_object(objects):
    empty = ak.Array([[], []])
    assert (
        ttonnx.reconstruct(empty, ak.Array([None, None]), objects["met"][:2], empty).to_list()
        == [None] * 2
    )


def in_mev(array):
    return ak.with_field(array, array.pt * 1000, "pt")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: {"jets": in_mev(a["jets"])}, "MeV"),
        (lambda a: {"lepton": in_mev(a["lepton"])}, "MeV"),
        (lambda a: {"met": in_mev(a["met"])}, "MeV"),
        (
            lambda a: {"jets": ak.with_field(a["jets"], a["jets"].mass * 1000, "mass")},
            "masses.*MeV",
        ),
        (lambda a: {"btag_level": a["btag"] * 2}, "either btag or btag_level"),
        (lambda a: {"btag": None, "btag_level": a["btag"] * 4}, "0 to 3"),
        (lambda a: {"btag": None, "btag_level": a["btag"]}, "pass flags as btag"),
        (lambda a: {"jet_pt_cut": 25_000}, "jet_pt_cut"),
        (lambda a: {"model": "hadronic"}, "all-hadronic events, and takes no lepton"),
        (lambda a: {"model": "dilepton"}, "both leptons of a dilepton event"),
        (lambda a: {"lepton": None, "met": None}, "needs lepton and met"),
        (lambda a: {"met": a["met"][:-1]}, "different lengths"),
        (lambda a: {"btag": a["btag"][:, :4]}, "same jet selection"),
        (lambda a: {"btag": a["jets"].pt / 1000}, "b-tag score"),
        (lambda a: {"btag": a["jets"]}, "not records"),
        (lambda a: {"jets": a["jets"][["pt", "eta", "phi"]]}, "no field 'mass'"),
        (lambda a: {"jets": a["jets"][:, 0]}, "a list for each event"),
        (lambda a: {"met": None}, "awkward array"),
        (lambda a: {"model": "tripplet"}, "unknown model 'tripplet'"),
        (lambda a: {"model": "missing.onnx"}, "missing.onnx: no such file"),
        (lambda a: {"model": __file__}, "not an ONNX model"),
        (lambda a: {"features": {"score": a["jets"].pt}}, "not trained with the feature score"),
        (lambda a: {"threads": 0}, "threads"),
        (lambda a: {"model": "blstm", "permutations": True}, "does not score"),
    ],
)
def test_impossible_arguments_are_named(objects, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ttonnx.reconstruct(**objects | change(objects))


def test_one_mismeasured_muon_is_not_taken_for_mev(objects):
    one = first(objects, 1)
    lepton = ak.with_field(one["lepton"], 9000.0, "pt")
    assert ttonnx.reconstruct(**one | {"lepton": lepton}).lepton.pt.to_list() == [9000]


def test_the_leptons_own_jet_is_passed_over(objects, tops):
    lepton = ak.singletons(objects["lepton"])
    own = ak.zip({"pt": lepton.pt * 1.1, "eta": lepton.eta + 0.03, "phi": lepton.phi, "mass": 4.0})
    jets, btag = (
        ak.concatenate([objects["jets"], own], axis=1),
        ak.concatenate([objects["btag"], own.pt < 0], axis=1),
    )
    assert same(ttonnx.reconstruct(**objects | {"jets": jets, "btag": btag}), tops)


@pytest.mark.parametrize("model", ["dnn", "likelihood", "pseudotop"])
def test_a_model_without_levels_takes_the_medium_point(objects, model):
    few = first(objects, 60)
    levels = few["btag"] * 2 + ak.local_index(few["btag"]) % 2
    found = ttonnx.reconstruct(**few | {"btag": None}, btag_level=levels, model=model)
    assert same(found, ttonnx.reconstruct(**few, model=model))


def test_too_many_permutations_are_refused(objects, monkeypatch):
    monkeypatch.setattr(listing, "MAX_LISTED", 10_000)
    with pytest.raises(ValueError, match=r"would list .* GB; the limit is 10,000"):
        ttonnx.reconstruct(**objects, permutations=True)


def test_an_absurd_number_of_jets_is_refused(objects):
    many = first(objects, 1) | {k: objects[k][:1][[[0] * 1001]] for k in ("jets", "btag")}
    with pytest.raises(ValueError, match="1,001 jets"):
        ttonnx.reconstruct(**many)


def test_typetracers_give_the_same_type(objects, tops):
    tracers = {
        name: ak.Array(a.layout.to_typetracer(forget_length=True)) for name, a in objects.items()
    }
    assert ttonnx.reconstruct(**tracers).type.content == tops.type.content


def test_dask_arrays_give_the_same_result(objects, tops):
    dak = pytest.importorskip("dask_awkward")
    lazy = ttonnx.reconstruct(
        **{name: dak.from_awkward(array, 3) for name, array in objects.items()}
    )
    assert same(lazy.compute(), tops)
    assert same(lazy.top_had.rapidity.compute(), tops.top_had.rapidity)
