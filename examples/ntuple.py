"""Any ntuple through `reconstruct`: zip its branches into objects, whatever their names.

python examples/ntuple.py examples/ttbar.root
"""

import sys

import awkward as ak
import numpy as np
import uproot

import ttonnx


def reconstruct_ntuple(path):
    with uproot.open(path) as file:
        branches = file["Events"].arrays(filter_name=["Jet_*", "Muon_*", "Electron_*", "MET_*"])

    def objects(prefix, *fields):
        return ak.zip({field: branches[f"{prefix}_{field}"] for field in fields})

    flavours = [objects(name, "pt", "eta", "phi", "charge") for name in ("Muon", "Electron")]
    return ttonnx.reconstruct(
        jets=objects("Jet", "pt", "eta", "phi", "mass"),
        lepton=ak.concatenate(flavours, axis=1),
        met=objects("MET", "pt", "phi"),
        btag=branches["Jet_btag"],
    )


if __name__ == "__main__":
    masses = ak.drop_none(reconstruct_ntuple(sys.argv[1]).top_had.mass)
    print(f"{len(masses)} events reconstructed; median top mass {np.median(masses):.1f} GeV")
