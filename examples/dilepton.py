"""Dilepton top pairs: the angle between the leptons, each in its top's rest frame.

python examples/dilepton.py examples/dilepton.root
"""

import sys

import awkward as ak
import numpy as np
import vector
from coffea.nanoevents import NanoAODSchema, NanoEventsFactory

import ttonnx


def cos_phi(top, antitop, lepton_plus, lepton_minus):
    top, antitop, plus, minus = (
        vector.array({f: ak.to_numpy(each[f]).astype(float) for f in ("pt", "eta", "phi", "mass")})
        for each in (top, antitop, lepton_plus, lepton_minus)
    )
    pair = top + antitop
    one, other = (
        lepton.boostCM_of(pair).boostCM_of(mother.boostCM_of(pair))
        for lepton, mother in ((plus, top), (minus, antitop))
    )
    return np.cos(one.deltaangle(other))


if __name__ == "__main__":
    NanoAODSchema.warn_missing_crossrefs = False
    events = NanoEventsFactory.from_root({sys.argv[1]: "Events"}).events()
    tt = ak.drop_none(ttonnx.attach(events, model="dilepton").TTbar)
    angle = cos_phi(tt.parton.top, tt.parton.antitop, tt.lepton_plus, tt.lepton_minus)
    mass = np.median(ak.to_numpy(tt.parton.ttbar.mass))
    print(
        f"{len(tt)} events, with <cos φ> = {angle.mean():.3f} and a median m_tt of {mass:.1f} GeV"
    )
