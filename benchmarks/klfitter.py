"""The likelihood fits beside the real KLFitter's stored choices: python benchmarks/klfitter.py"""

import awkward as ak
import numpy as np
import uproot
from common import SIMULATED, arguments, sample

import ttonnx
from ttonnx.permutations import ROLES
from ttonnx.truth import agreement, find_partons, match, nearby_quarks

table = np.loadtxt(SIMULATED / "klfitter.csv", int, delimiter=",", skiprows=1)
tree = uproot.open(SIMULATED / "test.root")["Events"]
partons = find_partons(tree.arrays(filter_name="GenPart_*", how=dict))[1]
everything = arguments(sample(tree.num_entries))

print("| Model | Jets | Events | Ours right | KLFitter right | Same choice |\n" + "|---" * 6 + "|")
for fixed_mass, model in ((1, "likelihood"), (0, "likelihood-floating")):
    for n_jets in (4, 5, 6):
        rows = table[(table[:, 1] == n_jets) & (table[:, 2] == fixed_mass)]
        given = {name: array[rows[:, 0]] for name, array in everything.items()}
        position = ak.local_index(given["jets"])  # the file's jets are sorted by pT
        second_tag = ak.fill_none(ak.pad_none(position[given["btag"]], 2)[:, 1], 99)
        order = ak.argsort(position - 100 * (given["btag"] & (position <= second_tag)))[:, :n_jets]
        given |= {name: given[name][order] for name in ("jets", "btag")}
        chosen = ttonnx.reconstruct(**given, model=model).jet_index
        dense = np.stack([given["jets"][f].to_numpy() for f in ("pt", "eta", "phi")], axis=2)
        ours, true = (
            np.take_along_axis(order.to_numpy(), index, axis=1)
            for index in (
                np.transpose([chosen[role].to_list() for role in ROLES]),
                match(nearby_quarks(dense, partons[rows[:, 0]])),
            )
        )
        theirs = rows[:, 3:]
        shares = [agreement(one, true)["all"] for one in (ours, theirs)]
        shares.append(agreement(ours, theirs)["all"][theirs[:, 0] >= 0])
        cells = " | ".join(f"{100 * share.mean():.1f}" for share in shares)
        print(f"| `{model}` | {n_jets} | {len(rows):,} | {cells} |")
