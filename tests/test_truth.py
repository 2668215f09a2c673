"""Decay chains, `match`, and spin correlations, against plain loops and other formulas."""

import awkward as ak
import numpy as np
import pytest
import reference
import vector
from helpers import CHANNELS, indices, nanoevents, read_collections, same, shared

import ttonnx
from ttonnx.core.topology import TOPOLOGIES
from ttonnx.truth import spin

DELPHES = {
    "pdgId": "PID",
    "genPartIdxMother": "M1",
    "pt": "PT",
    "eta": "Eta",
    "phi": "Phi",
    "mass": "Mass",
}


@pytest.mark.parametrize("channel", TOPOLOGIES)
def test_match_agrees_with_a_loop(channel):
    events, topology = read_collections(CHANNELS[channel], 120), TOPOLOGIES[channel]
    truth = ttonnx.match(events["Jet"], events["GenPart"], channel)
    found = indices(truth, topology.roles)
    assert 0.15 < (found >= 0).all(axis=1).mean() < 0.8
    for row, jets, particles in zip(
        found, events["Jet"].to_list(), events["GenPart"].to_list(), strict=True
    ):
        order = {
            "ljets": lambda side: abs(side[3]["pdgId"]),
            "hadronic": lambda side: -side[0]["pt"],
            "dilepton": lambda side: -side[0]["pdgId"],
        }[channel]
        one, other = sorted([particles[:5], particles[5:]], key=order)
        quarks = {
            "ljets": [one[2], other[2], *one[3:]],
            "hadronic": one[2:] + other[2:],
            "dilepton": [one[2], other[2]],
        }
        wanted = reference.match(jets, quarks[channel])
        for first, second in topology.light_pairs:
            pair = sorted(
                wanted[first : second + 1], key=lambda j, jets=jets: -jets[j]["pt"] if j >= 0 else 0
            )
            assert [jets[j]["pt"] if j >= 0 else 0 for j in pair] == [
                jets[j]["pt"] if j >= 0 else 0 for j in row[[first, second]]
            ]
        assert [row[role] for role in topology.b_roles] == [
            wanted[role] for role in topology.b_roles
        ]
    for other in TOPOLOGIES.keys() - {channel}:
        assert ak.all(ak.is_none(ttonnx.match(events["Jet"], events["GenPart"], other)))


def test_partons_and_the_down_type_jet(example):
    truth = ttonnx.match(example["Jet"], example["GenPart"])
    particles, partons = example["GenPart"], truth.parton
    from_w = abs(particles.pdgId[np.maximum(particles.genPartIdxMother, 0)]) == 24
    down = ak.firsts(
        particles[from_w & ((abs(particles.pdgId) == 1) | (abs(particles.pdgId) == 3))]
    )
    jet = ak.firsts(example["Jet"][ak.singletons(truth.jet_index.down)])
    assert ak.max(abs(jet.eta - down.eta)) < 0.3
    assert ak.max(abs((partons.top_had + partons.top_lep).mass / partons.ttbar.mass - 1)) < 1e-3
    harder = ak.firsts(example["Jet"][ak.singletons(truth.jet_index.q1)])
    assert ak.max(abs(harder.eta - partons.q1.eta)) < 0.3


def test_lazy_arrays_give_the_same_truth():
    pytest.importorskip("dask_awkward")
    events, lazy = nanoevents(), nanoevents(mode="dask", steps_per_file=2)
    assert same(
        ttonnx.match(lazy.Jet, lazy.GenPart).compute(), ttonnx.match(events.Jet, events.GenPart)
    )


def as_delphes(particles):
    return ak.zip({new: particles[old] for old, new in DELPHES.items()})


def test_a_w_that_is_not_listed(example):
    particles = example["GenPart"][:, [0, 2, 3, 4, 5, 7, 8, 9]]
    mothers = ak.from_regular(np.tile([-1, 0, 0, 0, -1, 4, 4, 4], (len(particles), 1)))
    whole, found = (
        ttonnx.match(example["Jet"], p)
        for p in (example["GenPart"], ak.with_field(particles, mothers, "genPartIdxMother"))
    )
    assert same(found.jet_index, whole.jet_index)
    assert np.median(abs(found.parton.w_had.mass - whole.parton.w_had.mass).to_list()) < 0.1


def test_a_filtered_record_whose_mothers_point_elsewhere(example):
    particles = as_delphes(example["GenPart"])
    shifted = ak.with_field(particles, particles.M1 * 7 + 100, "M1")
    whole, found = (ttonnx.match(example["Jet"], each) for each in (particles, shifted))
    # These momenta are rounded, and many then fail the mass check: None, but never another answer.
    kept = ~ak.is_none(found)
    assert ak.mean(kept) > 0.6
    assert same(found[kept], whole[kept])


def test_a_real_record_after_delphes_s_filter():
    from coffea.nanoevents import DelphesSchema

    events = nanoevents(shared("simulated/delphes.root"), tree="Delphes", schemaclass=DelphesSchema)
    particles = ak.zip({field: events.Particle[field] for field in (*DELPHES.values(), "Status")})
    kind, status = abs(particles.PID), particles.Status
    stored = (
        (status > 20) & (status < 30)
        | (kind > 10) & (kind < 17)
        | (kind > 3) & (kind < 7)
        | (kind == 24)
    )
    whole = ttonnx.match(events.Jet, particles)
    assert len(ak.drop_none(whole)) > 90
    assert same(ttonnx.match(events.Jet, particles[stored]), whole)


def test_truth_in_nanoaod_agrees_with_coffea():
    events = ttonnx.attach(nanoevents(shared("real/nano_tt_v12.root")))
    truth = ttonnx.match(events.Jet, events.GenPart)
    particles, partons = events.GenPart[~ak.is_none(truth)], ak.drop_none(truth).parton
    tops = particles[(abs(particles.pdgId) == 6) & particles.hasFlags("isLastCopy")]
    assert len(tops) > 100
    assert (
        np.sort([partons.top_had.pt, partons.top_lep.pt], axis=0).T.tolist()
        == ak.sort(tops.pt).to_list()
    )
    true, chosen = indices(truth), indices(events.TTbar)
    judged = (true >= 0).all(axis=1) & (chosen[:, 0] >= 0)
    assert judged.sum() > 20
    assert (true == chosen)[judged].all(axis=1).mean() > 0.45


@pytest.fixture(scope="module")
def dilepton():
    events = read_collections(CHANNELS["dilepton"])
    partons = ttonnx.match(events["Jet"], events["GenPart"], "dilepton").parton
    return [
        np.array([partons[name][f].to_numpy().data for f in ("pt", "eta", "phi", "mass")])
        for name in spin.PARTICLES
    ]


def traced_weight(top, antitop, plus, minus):
    """Quark annihilation by explicit Dirac traces, with each spin along its lepton."""
    pauli = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
    gammas = np.array(
        [np.kron(pauli[2], np.eye(2)), *(np.kron(1j * pauli[1], each) for each in pauli)]
    )
    chiral, metric, mass = np.kron(pauli[0], np.eye(2)), np.diag([1, -1, -1, -1]), top.mass

    def slash(p):
        return np.einsum("m,mab->ab", metric @ [p.t, p.x, p.y, p.z], gammas)

    def rate(polarised):
        one = (slash(top) + mass * np.eye(4)) @ (
            np.eye(4) + polarised * chiral @ slash(plus * (mass / top.dot(plus)) - top / mass)
        )
        other = (slash(antitop) - mass * np.eye(4)) @ (
            np.eye(4)
            - polarised * chiral @ slash(minus * (mass / antitop.dot(minus)) - antitop / mass)
        )
        # Quarks along z make a current that is polarised across the beam.
        return sum(np.trace(one @ gammas[axis] @ other @ gammas[axis]).real for axis in (1, 2))

    return rate(1) / rate(0)


def test_spin_weights_agree_with_dirac_traces(dilepton):
    weights = spin.spin_weights(*dilepton, gluon_fusion=0)
    alike = np.flatnonzero(abs(dilepton[0][3] - dilepton[1][3]) < 0.2)[
        :40
    ]  # the traces have one mass
    for event in alike:
        particles = [
            vector.obj(**dict(zip(("pt", "eta", "phi", "mass"), p[:, event].tolist(), strict=True)))
            for p in dilepton
        ]
        at_rest = (each.to_xyzt().boostCM_of(particles[0] + particles[1]) for each in particles)
        assert weights[event] == pytest.approx(traced_weight(*at_rest), abs=0.02)
    assert np.ptp(weights[alike]) > 0.8


def test_gluons_at_threshold_make_a_singlet(dilepton):
    top, _, plus, minus = dilepton
    at_rest = np.array([1e-2 + 0 * top[0], 0 * top[0], top[2], 173 + 0 * top[0]])
    opposite = at_rest + np.array([[0], [0], [np.pi], [0]])
    particles = at_rest, opposite, plus, minus
    np.testing.assert_allclose(
        spin.spin_weights(*particles, gluon_fusion=1), 1 + spin.cos_phi(*particles), atol=1e-3
    )
    assert 0 <= spin.spin_weights(*dilepton).min() < spin.spin_weights(*dilepton).max() <= 2
