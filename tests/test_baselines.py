"""χ², PseudoTop and the likelihood fit, against plain loops and the real KLFitter."""

import awkward as ak
import numpy as np
import pytest
import reference
from helpers import ROLES, indices, read_collections, shared
from scipy.optimize import minimize

import ttonnx
from ttonnx.core.assignments import agreement
from ttonnx.core.topology import LJETS
from ttonnx.methods.likelihood.method import DEFAULT_TRANSFER_FUNCTIONS


def test_chi2_agrees_with_a_loop(objects):
    tops = ttonnx.reconstruct(**objects, model="chi2")
    for event, (jets, lepton, met, tags) in enumerate(reference.events_of(objects, 25)):
        candidates = reference.assignments(reference.paper_order(jets, [False] * len(tags))[:5])
        vectors = [reference.four_vector(jet) for jet in jets]
        w_lep = reference.four_vector(lepton) + reference.neutrino(lepton, met)
        chi2 = np.array([reference.chi2(candidate, vectors, w_lep) for candidate in candidates])
        assert list(indices(tops)[event]) == reference.harder_first(candidates[chi2.argmin()], jets)
        assert tops.fit.value[event] == pytest.approx(chi2.min(), rel=1e-3, abs=1e-3)
        assert tops.probability[event] == pytest.approx(
            1 / np.exp((chi2.min() - chi2) / 2).sum(), abs=1e-3
        )


def test_pseudotop_agrees_with_a_loop(objects):
    found = indices(ttonnx.reconstruct(**objects, model="pseudotop"))
    for row, (jets, lepton, _, tags) in zip(found, reference.events_of(objects, 200), strict=False):
        order, lepton = reference.paper_order(jets, tags), reference.four_vector(lepton)
        b_lep, b_had = sorted(
            order[:2], key=lambda j: reference.four_vector(jets[j]).deltaR(lepton)
        )
        assert list(row) == ([b_had, b_lep, *order[2:4]] if sum(tags) >= 2 else [-1] * 4)


def negative_log_likelihood(x, measured, met):
    """The likelihood in docs/models.md. x holds five energies and the neutrino's momentum."""
    cost, vectors = 0.0, []
    for slot, (energy, seen) in enumerate(zip(x, measured, strict=False)):
        terms = (0.0302, 0.5205, 1.59) if abs(seen.eta) < 1.7 else (0.05, 0.706, 0)
        a, b, c = (0.005, 0.027, 0.15) if slot == 4 else terms
        variance = (a * energy) ** 2 + b**2 * energy + c**2
        cost += (seen.E - energy) ** 2 / (2 * variance) + np.log(2 * np.pi * variance) / 2
        p = np.sqrt(energy**2 - (4.7**2 if slot < 2 else 0))
        vectors.append(
            np.array([seen.px * p / seen.p, seen.py * p / seen.p, seen.pz * p / seen.p, energy])
        )
    cost += np.sum((x[5:7] - met) ** 2) / (2 * 20**2) + np.log(2 * np.pi * 20**2)
    b_had, b_lep, q1, q2, lepton = vectors
    w_had, w_lep = q1 + q2, lepton + np.append(x[5:], np.linalg.norm(x[5:]))
    for p, mass, width in (
        (w_had, 80.4, 2.1),
        (w_lep, 80.4, 2.1),
        (w_had + b_had, 173, 1.5),
        (w_lep + b_lep, 173, 1.5),
    ):
        cost += np.log((p[3] ** 2 - p[:3] @ p[:3] - mass**2) ** 2 + (mass * width) ** 2)
    return cost


def test_the_fit_finds_a_maximum_of_the_published_likelihood(objects):
    tops = ttonnx.reconstruct(
        **{k: v[:6] for k, v in objects.items()}, model="likelihood", permutations=True
    )
    for (jets, lepton, met, _), top in zip(
        reference.events_of(objects, 6), tops.to_list(), strict=True
    ):
        if top is None:
            continue
        measured = [
            reference.four_vector(p) for p in (*(jets[top["jet_index"][r]] for r in ROLES), lepton)
        ]
        neutrino, fitted = (
            reference.neutrino(lepton, met),
            {k: reference.four_vector(v) for k, v in top["parton"].items()},
        )
        directions = np.array([[q.px, q.py, q.pz] for q in measured[2:4]]) / [
            [q.p] for q in measured[2:4]
        ]
        light = np.linalg.lstsq(
            directions.T, [getattr(fitted["w_had"], a) for a in ("px", "py", "pz")], rcond=None
        )[0]
        nu = fitted["w_lep"] - measured[4]
        start = np.array(
            [fitted["b_had"].E, fitted["b_lep"].E, *light, measured[4].E, nu.px, nu.py, nu.pz]
        )
        polished = minimize(
            negative_log_likelihood, start, (measured, np.array([neutrino.px, neutrino.py]))
        )
        assert max(p["score"] for p in top["permutations"]) == pytest.approx(
            -polished.fun, abs=0.05
        )
        assert top["fit"] == {"value": pytest.approx(2 * polished.fun, abs=0.1), "converged": True}


def test_a_fit_that_ran_away_is_no_answer(objects):
    tops = ttonnx.reconstruct(**objects, model="likelihood")
    masses = ak.drop_none(ak.concatenate([tops.parton.top_had.mass, tops.parton.top_lep.mass]))
    assert 173 / 2 < ak.min(masses) < ak.max(masses) < 2 * 173
    assert 0.02 < ak.mean(ak.is_none(tops)) < 0.12


def test_a_fit_that_presses_on_a_bound_has_not_converged(objects):
    soft = {
        k: ak.with_field(objects[k], objects[k].pt * 0.3, "pt") for k in ("jets", "lepton", "met")
    }
    few = {name: array[:150] for name, array in (objects | soft).items()}
    tops = ak.drop_none(ttonnx.reconstruct(**few, model="likelihood-floating"))
    at_bound = abs(tops.parton.top_had.mass - 100) < 0.01
    assert ak.sum(at_bound) > 0
    assert ak.mean(tops.fit.converged[at_bound]) < 0.3 < ak.mean(tops.fit.converged)


def test_top_mass_and_transfer_functions_can_be_set(objects, tmp_path):
    few = {name: array[:60] for name, array in objects.items()}
    heavy = ttonnx.reconstruct(**few, model=ttonnx.load_model("likelihood", top_mass=180))
    assert np.median(ak.drop_none(heavy.parton.top_had.mass)) == pytest.approx(180, abs=0.3)
    path = tmp_path / "sharp.toml"
    sharp = "[[b_jet]]\nmax_abs_eta = 9\nconstant = 0\nstochastic = 0\nnoise = 0.01\n"
    path.write_text(DEFAULT_TRANSFER_FUNCTIONS.read_text() + sharp)
    tops = ttonnx.reconstruct(**few, model=ttonnx.load_model("likelihood", transfer_functions=path))
    assert ak.max(abs(tops.parton.b_had.energy - tops.b_had.energy)) < 0.05
    path.write_text(
        DEFAULT_TRANSFER_FUNCTIONS.read_text().replace("stochastic = 0.706", "stochastc = 0.706")
    )
    with pytest.raises(ValueError, match=r"sharp\.toml.*stochastc: unknown key"):
        ttonnx.load_model("likelihood", transfer_functions=path)


@pytest.mark.parametrize(
    "model", ["likelihood", "likelihood-floating", "triplet", "dnn", "chi2", "blstm"]
)
def test_extreme_events_give_a_finite_answer_or_none(model):
    rng = np.random.default_rng(3)

    def particles(*shape):
        pt = np.where(rng.random(shape) < 0.3, 30.0, 10 ** rng.uniform(-2, 3.8, shape))
        angles = {
            "eta": rng.choice([0, 0, 1, -5, 9.0], shape),
            "phi": rng.choice([0, np.pi, 1], shape),
        }
        return ak.zip({"pt": pt, "mass": rng.choice([0, -0.1, 300], shape)} | angles)

    met = ak.zip({"pt": rng.choice([0, 50, 5000.0], 150), "phi": rng.choice([0, np.pi], 150)})
    tops = ttonnx.reconstruct(
        particles(150, 5), particles(150), met, rng.random((150, 5)) < 0.5, model=model
    )
    assert len(ak.drop_none(tops)) > (10 if model.startswith("likelihood") else 60)
    assert np.isfinite(ak.to_numpy(ak.ravel(ak.drop_none(tops)))).all()


@pytest.mark.parametrize("fixed_mass", [1, 0])
@pytest.mark.parametrize("n_jets", [4, 5, 6])
def test_the_fit_agrees_with_klfitter(n_jets, fixed_mass):
    table = np.loadtxt(shared("simulated/klfitter.csv"), int, delimiter=",", skiprows=1)
    table = table[(table[:, 1] == n_jets) & (table[:, 2] == fixed_mass)][:400]
    events = {k: v[table[:, 0]] for k, v in read_collections(shared("simulated/test.root")).items()}
    order = ak.Array(
        [reference.paper_order(j, [x["btag"] for x in j])[:n_jets] for j in events["Jet"].to_list()]
    )
    jets, lepton = (
        events["Jet"][order],
        ak.concatenate([events["Muon"], events["Electron"]], axis=1),
    )
    met = ak.zip({"pt": events["MET_pt"], "phi": events["MET_phi"]})
    tops = ttonnx.reconstruct(
        jets, lepton, met, jets.btag, model="likelihood" if fixed_mass else "likelihood-floating"
    )
    ours = np.take_along_axis(order.to_numpy(), indices(tops), axis=1)
    assert ak.mean(ak.is_none(tops)) < 0.04
    assert agreement(LJETS, ours, table[:, 3:])["all"][table[:, 3] >= 0].mean() > 0.85
