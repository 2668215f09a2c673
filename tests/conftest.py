import os

# The tests run side by side, so each keeps to one core; and none reports to onnxruntime's maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import awkward as ak
import pytest
import synthetic
from helpers import arguments_of, read_collections, write_events


@pytest.fixture(scope="session")
def example():
    return read_collections()


@pytest.fixture(scope="session")
def objects(example):
    """`reconstruct`'s arguments for the first 600 example events."""
    arguments = arguments_of(example)
    arguments["lepton"] = ak.firsts(arguments["lepton"])
    return {name: ak.to_packed(array[:600]) for name, array in arguments.items()}


@pytest.fixture(scope="session")
def nanoaod(example, tmp_path_factory):
    """The path of a synthetic NanoAOD file of a version, optionally changed."""
    folder = tmp_path_factory.mktemp("nanoaod")

    def make(version, change=dict):
        path = folder / f"{version}_{len(list(folder.iterdir()))}.root"
        return write_events(path, change(synthetic.nanoaod(example, version)))

    return make
