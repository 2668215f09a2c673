"""All-hadronic top pairs: the mass of each top that the network trusts.

python examples/hadronic.py examples/hadronic.root
"""

import sys

import awkward as ak
import numpy as np
from coffea.nanoevents import NanoAODSchema, NanoEventsFactory

import ttonnx

NanoAODSchema.warn_missing_crossrefs = False
events = NanoEventsFactory.from_root({sys.argv[1]: "Events"}).events()
tt = ak.drop_none(ttonnx.attach(events, model="hadronic").TTbar)

# One top can be right where the other has lost a jet.
masses = np.concatenate(
    [ak.to_numpy(tt[top].mass[tt.confidences[top] > 0.5]) for top in ("top1", "top2")]
)
print(f"{len(masses)} tops in {len(tt)} events, with a median mass of {np.median(masses):.1f} GeV")
