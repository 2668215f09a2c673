import os

import awkward as ak
import pytest
from helpers import read_collections

# The tests run side by side, so each keeps to one core.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")


@pytest.fixture(scope="session")
def example():
    return read_collections()


@pytest.fixture(scope="session")
def objects(example):
    """`reconstruct`'s arguments for the first 600 example events."""
    fields = ["pt", "eta", "phi", "charge"]
    lepton = ak.firsts(
        ak.concatenate([example["Muon"][fields], example["Electron"][fields]], axis=1)
    )
    arguments = {
        "jets": example["Jet"][["pt", "eta", "phi", "mass"]],
        "lepton": lepton,
        "met": ak.zip({"pt": example["MET_pt"], "phi": example["MET_phi"]}),
        "btag": example["Jet"].btag,
    }
    return {name: ak.to_packed(array[:600]) for name, array in arguments.items()}
