"""A floor under each shipped model, on the small files of the repository.

The networks were finished on these events, so these are guards; docs/results.md has fair figures.
"""

from functools import cache

import awkward as ak
import numpy as np
import pytest
from helpers import CHANNELS, EXAMPLE, arguments_of, flat, indices, read_collections, rows, width

import ttonnx
from ttonnx.methods.registry import METHODS


@cache
def solved(model, path=None, size=None, levels=False, scale=1.0, jet_pt=None):
    channel = METHODS[model].channel
    events = read_collections(path or CHANNELS[channel], size)
    events["Jet"] = events["Jet"][events["Jet"].pt > (jet_pt or 0)]
    events = rows(events, ak.num(events["Jet"]) >= (2 if channel == "dilepton" else 4))
    given = arguments_of(events, channel)
    for field in ("pt", "mass"):
        given["jets"] = ak.with_field(given["jets"], given["jets"][field] * scale, field)
    given |= {"btag": None, "btag_level": events["Jet"].btagLevel} if levels else {}
    truth = ttonnx.match(events["Jet"], events["GenPart"], channel)
    return ttonnx.reconstruct(**given, model=model, jet_pt_cut=jet_pt), truth


def judged(model, **options):
    """For each event, whether it is matched, and whether all its jets are right."""
    roles = ttonnx.load_model(model).spec.topology.roles
    ours, true = (indices(each, roles) for each in solved(model, **options))
    right = (ours == true).all(axis=1)
    if METHODS[model].channel == "hadronic":
        right |= (np.roll(ours, 3, axis=1) == true).all(axis=1)
    matched = (true >= 0).all(axis=1)
    return matched, right & matched


def efficiency(model, **options):
    matched, right = judged(model, **options)
    return 100 * right[matched].mean()


# In percent of matched events; one without an answer counts as wrong.
FLOORS = {
    "triplet": 71,
    "triplet-floating": 63,
    "4jet": 40,
    "5jet": 32,
    "6jet": 13,
    "dnn": 68,
    "likelihood": 47,
    "likelihood-floating": 39,
    "chi2": 33,
    "pseudotop": 17,
    "hadronic": 60,
    "chi2-hadronic": 51,
    "dilepton": 78,
    "mlb": 66,
    "sonnenschein": 72,
}


@pytest.mark.parametrize("model", [name for name in METHODS if name != "blstm"])
def test_efficiency(model):
    assert efficiency(model, size=1500) >= FLOORS[model]


@pytest.mark.parametrize("model", ["triplet", "hadronic", "dilepton"])
def test_tag_levels_help_and_a_jet_energy_shift_hardly_hurts(model):
    assert efficiency(model, levels=True) > efficiency(model)
    for scale in (0.97, 1.03):
        assert efficiency(model, scale=scale) > efficiency(model) - 3


def test_wider_jets_and_an_older_tagger():
    assert efficiency("triplet", path=EXAMPLE) > 65


@pytest.mark.parametrize("model", ["triplet", "triplet-floating", "hadronic", "dilepton"])
@pytest.mark.parametrize("jet_pt", [None, 40])
def test_confidence_is_calibrated(model, jet_pt):
    confidence = flat(solved(model, jet_pt=jet_pt)[0].confidence)
    right = judged(model, jet_pt=jet_pt)[1][np.isfinite(confidence)]
    confidence = confidence[np.isfinite(confidence)]
    for half in np.array_split(np.argsort(confidence), 2):
        noise = np.sqrt(np.sum(confidence[half] * (1 - confidence[half]))) / len(half)
        assert abs(confidence[half].mean() - right[half].mean()) < 0.015 + 2.5 * noise


@pytest.mark.parametrize(
    ("model", "top", "widest_pt", "widest_mass"),
    [
        ("triplet", "top_had", 32, 0.11),
        ("triplet-floating", "top_had", 36, 0.15),
        ("blstm", "top_had", 45, 0.135),
        ("hadronic", None, None, 0.12),
        ("dilepton", "top", 37, 0.13),
        ("sonnenschein", "top", 52, 0.17),
    ],
)
def test_parton_level_estimates(model, top, widest_pt, widest_mass):
    ours, true = (each.parton for each in solved(model))
    assert width(flat(ours.ttbar.mass) / flat(true.ttbar.mass)) < widest_mass
    assert not top or width(flat(ours[top].pt) - flat(true[top].pt)) < widest_pt


@pytest.mark.parametrize("model", ["triplet", "hadronic", "dilepton"])
def test_the_ends_of_the_spectrum_are_kept(model):
    ours, true = (flat(each.parton.ttbar.mass) for each in solved(model))
    for count in (lambda mass: np.sum(mass < 380), lambda mass: np.sum(mass > 800)):
        assert count(ours) == pytest.approx(count(true), rel=0.25)


@pytest.mark.parametrize("model", ["triplet", "dilepton"])
def test_uncertainties_cover_68_percent_and_sort_events(model):
    tops, truth = solved(model)
    for name in tops.uncertainty.fields:
        particle, _, field = name.rpartition("_")
        ours, true = (flat(getattr(each.parton[particle], field)) for each in (tops, truth))
        stated = flat(tops.uncertainty[name])
        error, stated = (each[np.isfinite(stated)] for each in (ours - true, stated))
        assert np.mean(np.abs(error) < stated) == pytest.approx(0.68, abs=0.04)
        assert width(error[stated < np.quantile(stated, 1 / 3)]) < 0.9 * width(error)


def test_the_down_type_jet_and_the_parts():
    tops, truth = solved("triplet", levels=True)
    ours, true = indices(tops), indices(truth)
    pair = (ours[:, 2:] == true[:, 2:]).all(axis=1) & (true[:, 3] >= 0)
    right = (flat(tops.jet_index.down, -1) == flat(truth.jet_index.down, -2))[pair]
    assert right.mean() > 0.59
    assert flat(tops.down_probability)[pair].mean() == pytest.approx(right.mean(), abs=0.04)
    parts = {"w_had": pair, "top_had": pair & (ours[:, 0] == true[:, 0])}
    parts |= {name: ours[:, i] == true[:, i] for i, name in enumerate(("b_had", "b_lep"))}
    for name, is_right in parts.items():
        assert ak.mean(tops.confidences[name]) == pytest.approx(is_right.mean(), abs=0.03)
