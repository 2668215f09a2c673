"""The example's events dressed as each version of NanoAOD, and as Delphes's own format.

Only the tagger and the missing momentum that are right for a version hold the example's values;
every other one holds nonsense. So the right choices reproduce the example's result.
"""

import awkward as ak
import numpy as np
import uproot
from helpers import changed, rows

SIZE = 300
# The jets' taggers, with the right one first; the right MET first; and other marks of the version
VERSIONS = {
    "2015": (["CSVV2", "DeepFlavB"], ["MET", "PuppiMET"], ["jetId", "puId"], []),
    "v9": (["DeepFlavB", "DeepB", "CSVV2"], ["MET", "PuppiMET"], ["jetId", "puId"], []),
    "v11": (["DeepFlavB", "DeepB"], ["PuppiMET", "MET"], ["jetId"], ["Rho_fixedGridRhoFastjetAll"]),
    "v12": (["DeepFlavB", "PNetB"], ["PuppiMET", "MET"], ["jetId"], []),
    "v12, Run 2": (["DeepFlavB", "PNetB"], ["MET", "PuppiMET"], ["jetId", "puId"], []),
    "v15": (["UParTAK4B", "DeepFlavB", "PNetB"], ["PuppiMET", "PFMET"], [], []),
    "v15, Run 2": (["UParTAK4B", "PNetB"], ["PuppiMET", "PFMET"], [], ["L1PreFiringWeight_Nom"]),
}
# Just above and below the version's medium point
SCORES = {"2015": (0.81, 0.79), "v15": (0.13, 0.12), "v15, Run 2": (0.2, 0.15)}


def like(array, value):
    return ak.full_like(array.pt, value, dtype=np.asarray(value).dtype)


def nanoaod(example, version):
    events, (taggers, mets, flags, marks) = rows(example, slice(SIZE)), VERSIONS[version]
    jets, muons, electrons = (events[name] for name in ("Jet", "Muon", "Electron"))
    tagged, untagged = SCORES.get(version, (0.29, 0.27))
    fields = {f"btag{name}": like(jets, -3000.0 if version == "2015" else 0.99) for name in taggers}
    fields[f"btag{taggers[0]}"] = ak.where(jets.btag, tagged, untagged)
    fields |= {flag: like(jets, 6) for flag in flags}
    if version.startswith("v15"):
        fields |= {name: like(jets, 0.3) for name in ("neHEF", "neEmEF", "chHEF")}
        fields |= {name: like(jets, np.uint8(5)) for name in ("chMultiplicity", "neMultiplicity")}
    events = changed(events, "Jet", btag=None, **fields)
    identified = dict.fromkeys(("tightId", "looseId"), like(muons, version != "2015"))
    identified |= dict.fromkeys(("isGlobal", "isPFcand"), like(muons, True))
    events = changed(events, "Muon", pfRelIso04_all=like(muons, 0.01), **identified)
    # The supercluster lies at η = 0, far from the gap.
    isolated = {"pfRelIso03_all": like(electrons, 0.01), "deltaEtaSC": -electrons.eta}
    events = changed(events, "Electron", cutBased=like(electrons, 4), **isolated)
    pt, phi = events.pop("MET_pt"), events.pop("MET_phi")
    for name in mets:
        events |= {f"{name}_pt": pt if name == mets[0] else pt + 50, f"{name}_phi": phi}
    return events | dict.fromkeys(marks, np.ones(SIZE, np.float32))


def write_delphes(path, example, bits, muons="Muon", particles=None):
    """`bits` is each jet's BTag. Branches are named Jet_PT, which reads the same as Jet.PT."""
    events = rows(example, slice(len(bits)))
    names = {"pt": "PT", "eta": "Eta", "phi": "Phi", "mass": "Mass", "charge": "Charge"}
    names |= {"pdgId": "PID", "genPartIdxMother": "M1"}

    def renamed(objects):
        return ak.zip({names[field]: objects[field] for field in objects.fields if field in names})

    branches = {
        "Jet": ak.with_field(renamed(events["Jet"]), ak.values_astype(bits, np.uint32), "BTag"),
        muons: renamed(events["Muon"]),
        "Electron": renamed(events["Electron"]),
        "Particle": renamed(events["GenPart"] if particles is None else particles),
        "MissingET": ak.zip(
            {"MET": ak.singletons(events["MET_pt"]), "Phi": ak.singletons(events["MET_phi"])}
        ),
    }
    with uproot.recreate(path) as file:
        file.mktree("Delphes", {name: values.type.content for name, values in branches.items()})
        file["Delphes"].extend({name: ak.to_packed(values) for name, values in branches.items()})
    return path
