"""Slow, obvious versions of what ttonnx computes, one event at a time and in double precision."""

import itertools
import math

import numpy as np
import vector


def four_vector(particle):
    return vector.obj(
        pt=particle["pt"], eta=particle["eta"], phi=particle["phi"], mass=particle.get("mass", 0)
    )


def events_of(objects, count):
    columns = [objects[name][:count].to_list() for name in ("jets", "lepton", "met", "btag")]
    return list(zip(*columns, strict=True))


def paper_order(jets, tags):
    by_pt = sorted(range(len(jets)), key=lambda j: (-jets[j]["pt"], -jets[j]["mass"]))
    leading = [j for j in by_pt if tags[j]][:2]
    return leading + [j for j in by_pt if j not in leading]


def assignments(order):
    """(b_had, b_lep, q1, q2), once for each pair of light jets."""
    return [p for p in itertools.permutations(order, 4) if order.index(p[2]) < order.index(p[3])]


def harder_first(assignment, jets):
    b_had, b_lep, q1, q2 = assignment
    return [b_had, b_lep, *((q1, q2) if jets[q1]["pt"] >= jets[q2]["pt"] else (q2, q1))]


def neutrino(lepton, met):
    lepton = four_vector(lepton)
    x, y = met["pt"] * math.cos(met["phi"]), met["pt"] * math.sin(met["phi"])
    k = 80.4**2 / 2 + lepton.px * x + lepton.py * y
    roots = np.roots(
        [lepton.E**2 - lepton.pz**2, -2 * k * lepton.pz, lepton.E**2 * met["pt"] ** 2 - k**2]
    )
    return vector.obj(px=x, py=y, pz=float(min(roots.real, key=abs)), mass=0)


def chi2(assignment, jets, w_lep):
    b_had, b_lep, q1, q2 = (jets[j] for j in assignment)
    tops, bosons = (b_had + q1 + q2, b_lep + w_lep), (q1 + q2, w_lep)
    return sum(((t.mass - 172.5) / 30) ** 2 for t in tops) + sum(
        ((w.mass - 80.4) / 20) ** 2 for w in bosons
    )


def match(jets, quarks):
    """Each quark's jet, or -1."""
    near = [[four_vector(j).deltaR(four_vector(q)) < 0.3 for j in jets] for q in quarks]
    found = [row.index(True) if sum(row) == 1 else -1 for row in near]
    return [j if j >= 0 and sum(row[j] for row in near) == 1 else -1 for j in found]
