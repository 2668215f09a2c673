"""What docs/results.md has beyond `ttonnx evaluate`: python benchmarks/physics.py"""

import awkward as ak
import numpy as np
from common import R04, SIMULATED, arguments, header, row, sample

import ttonnx
from ttonnx.truth import spin

TRIPLETS = ("triplet", "triplet-floating")


def flat(array):
    return np.ma.filled(ak.to_numpy(array), np.nan).astype(float)


def width(values):
    return np.diff(np.nanquantile(values, [0.16, 0.84]))[0] / 2


def solved(path, model, channel="ljets"):
    events = sample(None, source=path)
    truth = ttonnx.match(events["Jet"], events["GenPart"], channel)
    return ttonnx.reconstruct(**arguments(events, channel), model=model), truth


def resonances():
    header("Z′ mass [TeV]", "Answered [%]", "Median of estimated / true m_tt", "Width")
    tt, truth = solved(R04 / "test_zprime.root", ttonnx.load_model("triplet", min_jets=2))
    true = flat(truth.parton.ttbar.mass)
    for group in range(3):
        ratio = (flat(tt.parton.ttbar.mass) / true)[np.digitize(true, [1450, 2240]) == group]
        answered = 100 * np.isfinite(ratio).mean()
        row(group + 1, f"{answered:.1f}", f"{np.nanmedian(ratio):.3f}", f"{width(ratio):.3f}")


def spectra():
    header("Estimated / true events", "m_tt < 360", "m_tt > 1,000", "Top pT < 30", "Top pT > 300")
    for path, model, channel, least in (
        (R04 / "test_ljets.root", "triplet", "ljets", 4),
        (R04 / "test_ljets.root", "triplet", "ljets", 2),
        (SIMULATED / "test.root", "triplet", "ljets", 4),
        (R04 / "test_ljets.root", "triplet-floating", "ljets", 4),
        (R04 / "test_hadronic.root", "hadronic", "hadronic", 6),
        (R04 / "test_dilepton.root", "dilepton", "dilepton", 2),
    ):
        method = ttonnx.load_model(model, min_jets=least)
        tt, truth = solved(path, method, channel)
        counts = []
        for each in (tt, truth):
            partons = each.parton[~ak.is_none(tt)]
            mass = flat(partons.ttbar.mass)
            pt = np.concatenate([flat(partons[top].pt) for top in method.spec.topology.tops])
            counts.append([np.sum(cut) for cut in (mass < 360, mass > 1000, pt < 30, pt > 300)])
        cells = (
            f"{ours / true:.2f} ± {ours**0.5 / true:.2f}" for ours, true in np.transpose(counts)
        )
        row(f"`{model}`, {path.name}, {least} jets or more", *cells)


def top_mass():
    files = {160: "test_mt160.root", 173: "test_ljets.root", 186: "test_mt186.root"}
    header("Median `top_had.mass` [GeV]", *(f"mt = {mass}" for mass in files), "Slope")
    for model in TRIPLETS:
        found = [solved(R04 / name, model)[0] for name in files.values()]
        for cut in (0, 0.3):
            masses = [flat(tt.top_had.mass)[flat(tt.confidence) > cut] for tt in found]
            medians = np.array([np.median(each) for each in masses])
            rng = np.random.default_rng(0)
            errors = np.array([np.median(rng.choice(m, (200, len(m))), 1).std() for m in masses])
            (slope, _), covariance = np.polyfit([*files], medians, 1, w=1 / errors, cov="unscaled")
            cells = (
                f"{value:.1f} ± {error:.1f}" for value, error in zip(medians, errors, strict=True)
            )
            row(
                f"`{model}`, `confidence` > {cut}",
                *cells,
                f"{slope:.2f} ± {covariance[0, 0] ** 0.5:.2f}",
            )


def shaping():
    """Each jet comes from another event with as many, turned at random, so none holds a top."""
    events, rng = sample(None, source=R04 / "test_ljets.root"), np.random.default_rng(0)
    given = {k: v[ak.num(events["Jet"]) >= 4] for k, v in arguments(events).items()}
    counts, rank = ak.num(given["jets"]), ak.flatten(ak.local_index(given["jets"])).to_numpy()
    kind = 100 * np.repeat(counts.to_numpy(), counts.to_numpy()) + rank
    donor = np.empty(len(kind), int)
    donor[np.argsort(kind, kind="stable")] = np.lexsort((rng.random(len(kind)), kind))
    jets = ak.flatten(given["jets"])[donor]
    jets = ak.unflatten(ak.with_field(jets, rng.uniform(-np.pi, np.pi, len(kind)), "phi"), counts)
    header(
        "Mixed events", "Kept [%]", "Of those, in 150 to 195 GeV [%]", "Median [GeV]", "Width [GeV]"
    )
    for model in ("pseudotop", "chi2", *TRIPLETS):
        tt = ttonnx.reconstruct(**given | {"jets": jets, "btag": jets.btag}, model=model)
        mass = flat(tt.top_had.mass)
        cuts = {"": np.isfinite(mass)}
        cuts |= {", `confidence` > 0.3": flat(tt.confidence) > 0.3} if model in TRIPLETS else {}
        for label, kept in cuts.items():
            inside = (mass[kept] > 150) & (mass[kept] < 195)
            values = (
                100 * kept.mean(),
                100 * inside.mean(),
                np.median(mass[kept]),
                width(mass[kept]),
            )
            row(f"`{model}`{label}", *(f"{value:.0f}" for value in values))


def spin_angle():
    header("cos φ", "Correlation with the truth", "Width", "D, uncorrelated", "D, Standard Model")

    def table(vectors):
        return np.array([flat(vectors[field]) for field in ("pt", "eta", "phi", "mass")])

    for model in ("dilepton", "sonnenschein"):
        tt, truth = solved(R04 / "test_dilepton.root", model, "dilepton")
        tt, truth = tt[~ak.is_none(tt)], truth[~ak.is_none(tt)]
        particles = [table(truth.parton[name]) for name in spin.PARTICLES]
        true, weight = spin.cos_phi(*particles), spin.spin_weights(*particles)
        ours = spin.cos_phi(
            *map(table, (tt.parton.top, tt.parton.antitop, tt.lepton_plus, tt.lepton_minus))
        )
        shown = ({"True": true} if model == "dilepton" else {}) | {f"`{model}`": ours}
        for name, angle in shown.items():
            values = np.corrcoef(angle, true)[0, 1], width(angle - true), -3 * angle.mean()
            row(name, *(f"{v:.2f}" for v in (*values, -3 * np.average(angle, weights=weight))))


if __name__ == "__main__":
    for table in (resonances, spectra, top_mass, shaping, spin_angle):
        table()
