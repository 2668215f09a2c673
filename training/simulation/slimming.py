"""From Delphes's output to small NanoAOD-like events."""

import shutil
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

from ttonnx.core.blocks import JetRange, Status, split
from ttonnx.core.errors import FileError
from ttonnx.core.objects import VECTOR_FIELDS
from ttonnx.core.topology import Slot, Topology
from ttonnx.io.inputs import InputFile
from ttonnx.io.readers import open_events
from ttonnx.selection.cuts import Selection
from ttonnx.selection.selector import Selector
from ttonnx.truth.decays import Decay, Decays, find_decays, truth_columns

_STORED_JETS = 12
_STATUS = (62, 22, 23, 23, 23)  # Pythia's, by Slot
# Prompt, of the hard process, and each its own first and last copy.
_FLAGS = 0b11_0001_1000_0001


def slim(path: Path, card: Path, topology: Topology) -> tuple[ak.Array, int]:
    """The selected objects and the ten particles of the decay, and how many events there were."""
    with open_events(InputFile(str(path))) as reader:
        try:
            selector = Selector(Selection(jet_lepton_dr=0), reader.branches, topology)
            layout = selector.format
            names = [
                *selector.columns,
                *truth_columns(reader.branches),
                *layout.met.values(),
                layout.weight,
            ]
        except ValueError as error:
            raise FileError(f"{card}: its output lacks what training needs ({error})") from error
        columns = reader.read(names, 0, reader.n_events)
    shutil.rmtree(path.parent)
    objects, decays, n_roles = (
        selector(columns),
        find_decays(columns, topology),
        len(topology.roles),
    )
    kept = split(objects, JetRange(n_roles, n_roles))[0] == Status.reconstructed
    kept &= decays.mode == Decay.of(topology)
    jets = {name: objects.jets[name] for name in VECTOR_FIELDS} | {"btag": objects.jets["tag"] > 0}
    used = ak.unflatten(objects.jet_used, objects.jet_counts)
    events = {
        "genWeight": columns[layout.weight].per_event(),
        "Jet": ak.unflatten(ak.zip(jets), objects.jet_counts)[used][:, :_STORED_JETS],
    } | {f"MET_{field}": columns[name].per_event() for field, name in layout.met.items()}
    for name, flavour, mass in (
        ("Electron", layout.electrons, 0.000511),
        ("Muon", layout.muons, 0.10566),
    ):
        fields = {
            field: ak.Array(columns.layouts[column])
            for field, column in layout.lepton(flavour).items()
        }
        leptons = ak.zip(fields | {"mass": ak.full_like(fields["pt"], mass)})
        selected = leptons.pt < 0
        for pt, eta in zip(objects.leptons["pt"], objects.leptons["eta"], strict=True):
            selected = selected | (leptons.pt == pt) & (leptons.eta == eta)
        events[name] = leptons[selected]
    return ak.zip(events | {"GenPart": _particles(decays)}, depth_limit=1)[kept], len(kept)


def _particles(decays: Decays) -> ak.Array:
    size, count = len(decays.mode), 2 * len(Slot)
    momenta = dict(
        zip(VECTOR_FIELDS, decays.momenta.reshape(count, 4, size).swapaxes(0, 1), strict=True)
    )
    alike: dict[str, np.ndarray] = {
        "status": np.array(_STATUS * 2, np.int32),
        "genPartIdxMother": np.array([-1, 0, 0, 1, 1, -1, 5, 5, 6, 6], np.int16),
        "statusFlags": np.full(count, _FLAGS, np.uint16),
    }
    particles = {
        k: v.T.copy() for k, v in ({"pdgId": decays.pdg.reshape(count, size)} | momenta).items()
    }
    return ak.from_regular(ak.zip(particles | {k: np.tile(v, (size, 1)) for k, v in alike.items()}))


def append(file: uproot.WritableDirectory, events: ak.Array, seed: int, written: int) -> None:
    size = len(events)
    branches = {
        "run": np.ones(size, np.uint32),
        "luminosityBlock": np.full(size, seed, np.uint32),
        # Unique across seeds, since event numbers decide splits and folds.
        "event": np.arange(size, dtype=np.uint64) + np.uint64(seed * 10**9 + written + 1),
    } | {name: ak.to_packed(events[name]) for name in events.fields}
    if size and not written:
        file.mktree("Events", {name: ak.type(values).content for name, values in branches.items()})
    if size:
        file["Events"].extend(branches)
