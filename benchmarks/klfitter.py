"""The likelihood fits beside the real KLFitter's stored choices: python benchmarks/klfitter.py"""

import awkward as ak
import numpy as np
from common import SIMULATED, arguments, sample

import ttonnx
from ttonnx.core.assignments import agreement
from ttonnx.core.topology import LJETS

table = np.loadtxt(SIMULATED / "klfitter.csv", int, delimiter=",", skiprows=1)
events = sample(None)
everything = arguments(events)

print("| Model | Jets | Events | Ours right | KLFitter right | Same choice |\n" + "|---" * 6 + "|")
for fixed_mass, model in ((1, "likelihood"), (0, "likelihood-floating")):
    for n_jets in (4, 5, 6):
        rows = table[(table[:, 1] == n_jets) & (table[:, 2] == fixed_mass)]
        given = {name: array[rows[:, 0]] for name, array in everything.items()}
        position = ak.local_index(given["jets"])  # the file's jets are sorted by pT
        second_tag = ak.fill_none(ak.pad_none(position[given["btag"]], 2)[:, 1], 99)
        order = ak.argsort(position - 100 * (given["btag"] & (position <= second_tag)))[:, :n_jets]
        given |= {name: given[name][order] for name in ("jets", "btag")}
        truth = ttonnx.match(given["jets"], events["GenPart"][rows[:, 0]])
        positions = np.pad(order.to_numpy(), ((0, 0), (0, 1)), constant_values=-1)
        ours, true = (
            np.take_along_axis(
                positions,
                np.transpose([ak.fill_none(each.jet_index[r], -1) for r in LJETS.roles]),
                axis=1,
            )
            for each in (ttonnx.reconstruct(**given, model=model), truth)
        )
        theirs = rows[:, 3:]
        shares = [agreement(LJETS, one, true)["all"] for one in (ours, theirs)]
        shares.append(agreement(LJETS, ours, theirs)["all"][theirs[:, 0] >= 0])
        cells = " | ".join(f"{100 * share.mean():.1f}" for share in shares)
        print(f"| `{model}` | {n_jets} | {len(rows):,} | {cells} |")
