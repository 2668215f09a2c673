"""Event files and commands for the tests."""

import subprocess
import sys
import time
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "examples" / "ttbar.root"
CHANNELS = {
    "ljets": ROOT / "tests" / "data" / "ljets.root",
    "hadronic": ROOT / "examples" / "hadronic.root",
    "dilepton": ROOT / "examples" / "dilepton.root",
}
ROLES = ("b_had", "b_lep", "q1", "q2")
TTONNX = [sys.executable, "-m", "ttonnx"]


def shared(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{name}, which is not part of the repository")
    return path


def read_collections(path=EXAMPLE, stop=None):
    """A file's branches, with Jet_pt and the like zipped into collections."""
    with uproot.open(path) as file:
        events = file["Events"].arrays(filter_name="/^(?!n[A-Z])/", entry_stop=stop)
    collections = {}
    for prefix in ("Jet", "Muon", "Electron", "GenPart"):
        names = [name for name in events.fields if name.startswith(f"{prefix}_")]
        collections[prefix] = ak.zip({name.partition("_")[2]: events[name] for name in names})
    flat = {
        name: events[name] for name in events.fields if name.partition("_")[0] not in collections
    }
    return flat | collections


def arguments_of(events, channel="ljets"):
    """`reconstruct`'s, from `read_collections`."""
    arguments = {"jets": events["Jet"][["pt", "eta", "phi", "mass"]], "btag": events["Jet"].btag}
    if channel == "hadronic":
        return arguments
    fields = ["pt", "eta", "phi", "charge"]
    lepton = ak.concatenate([events["Muon"][fields], events["Electron"][fields]], axis=1)
    met = ak.zip({"pt": events["MET_pt"], "phi": events["MET_phi"]})
    return arguments | {"lepton": lepton, "met": met}


def changed(events, collection, **fields):
    """`read_collections` with other values for some fields; None removes one."""
    old = dict(zip(events[collection].fields, ak.unzip(events[collection]), strict=True))
    return events | {collection: ak.zip({k: v for k, v in (old | fields).items() if v is not None})}


def rows(events, chosen):
    return {name: values[chosen] for name, values in events.items()}


def flat(array, missing=np.nan):
    return np.ma.filled(ak.to_numpy(array), missing)


def width(errors):
    return np.diff(np.nanquantile(errors, [0.16, 0.84]))[0] / 2


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def write_events(path, branches, basket=None):
    size = len(branches["Jet"])
    with uproot.recreate(path) as file:
        file.mktree("Events", {name: ak.type(values).content for name, values in branches.items()})
        for start in range(0, size, basket or size):
            rows = slice(start, start + (basket or size))
            file["Events"].extend({k: ak.to_packed(ak.Array(v)[rows]) for k, v in branches.items()})
    return path


def nanoevents(path=EXAMPLE, mode="virtual", **options):
    from coffea.nanoevents import NanoAODSchema, NanoEventsFactory

    NanoAODSchema.warn_missing_crossrefs = False
    tree = options.pop("tree", "Events")
    return NanoEventsFactory.from_root({str(path): tree}, mode=mode, **options).events()


def indices(tops, roles=ROLES):
    """[events, roles] jet indices, -1 where there is no answer."""
    return np.stack([ak.to_numpy(ak.fill_none(tops.jet_index[role], -1)) for role in roles], axis=1)


def same(one, other):
    """Equal to the last bit, None for None."""
    return ak.to_list(one) == ak.to_list(other)


def ttonnx_cli(*arguments, **options):
    done = subprocess.run(
        [*TTONNX, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def invoke(*arguments, fails=None):
    """A command in this process, which saves its imports. `fails` lists parts of the message."""
    from click.testing import CliRunner

    from ttonnx.cli import main

    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code == 0) == (fails is None), result.output
    for part in fails or ():
        assert str(part) in result.output.partition("Error: ")[2], result.output
    return result.output
