"""ATLAS PHYSLITE through `reconstruct`: MeV become GeV, and b-tags sit behind a link.

    python examples/physlite.py DAOD_PHYSLITE.root

The file holds only the soft terms of the missing momentum, so this adds the hard objects to
them. An analysis passes its own calibrated MET, lepton identification and working point.
"""

import sys

import awkward as ak
import numpy as np
import uproot
import vector

import ttonnx

CHARM_FRACTION, THRESHOLD = 0.018, 2.5


def read(tree, container, fields):
    return {field: tree[f"{container}AuxDyn.{field}"].array() for field in fields}


def particles(tree, container, extra):
    columns = read(tree, container, ["pt", "eta", "phi", extra])
    mass = columns.pop("m", 0 * columns["pt"])
    return vector.zip(columns | {"pt": columns["pt"] / 1000, "mass": mass / 1000})


def reconstruct_physlite(path):
    with uproot.open(path) as file:
        tree = file["CollectionTree"]
        jets = particles(tree, "AnalysisJets", "m")
        flavours = [particles(tree, f"Analysis{name}", "charge") for name in ("Electrons", "Muons")]
        link = tree["AnalysisJetsAuxDyn.btaggingLink.m_persIndex"].array()
        tagger = read(tree, "BTagging_AntiKt4EMPFlow", ["DL1dv01_pb", "DL1dv01_pc", "DL1dv01_pu"])
        soft = read(tree, "MET_Core_AnalysisMET", ["name", "mpx", "mpy"])
    b, charm, light = (scores[link] for scores in tagger.values())
    tagged = b > np.exp(THRESHOLD) * (CHARM_FRACTION * charm + (1 - CHARM_FRACTION) * light)

    leptons = ak.concatenate(flavours, axis=1)
    leptons = leptons[(leptons.pt > 25) & (abs(leptons.eta) < 2.5)]
    jet, lepton = ak.unzip(ak.cartesian([jets, leptons], nested=True))
    clean = ak.all(jet.deltaR(lepton) > 0.4, axis=2)
    hard = jets[clean & (jets.pt > 20)]
    from_tracks = soft["name"] == "PVSoftTrkCore"
    x, y = (
        ak.sum(soft[f"m{axis}"][from_tracks], axis=1) / 1000
        - ak.sum(getattr(hard, axis), axis=1)
        - ak.sum(getattr(leptons, axis), axis=1)
        for axis in ("px", "py")
    )
    good = clean & (jets.pt > 25) & (abs(jets.eta) < 2.5)
    return ttonnx.reconstruct(jets[good], leptons, vector.zip({"px": x, "py": y}), tagged[good])


if __name__ == "__main__":
    masses = ak.drop_none(reconstruct_physlite(sys.argv[1]).top_had.mass)
    print(f"{len(masses)} events reconstructed; median top mass {np.median(masses):.1f} GeV")
