"""From NanoAOD to a plot: own selection, own sample, fine-tuning in folds, and a campaign.

python examples/campaign.py examples/ttbar.root -o analysis/

Each step leaves its result in the folder, so the same command goes on after an interruption.
It needs the extras [train] and [dask].
"""

import argparse
import hashlib
import json
import subprocess
import sys
from pathlib import Path

import awkward as ak
import hist
from coffea import processor
from coffea.nanoevents import NanoAODSchema
from correctionlib import schemav2
from matplotlib.figure import Figure

import ttonnx

JET_PT, LEPTON_PT = 30, 30


class SampleWriter(processor.ProcessorABC):
    def __init__(self, folder):
        self.folder = folder

    def process(self, events):
        muons, electrons = events.Muon, events.Electron
        if "tightId" in muons.fields:  # fast simulation has no identification
            muons = muons[muons.tightId & (muons.pfRelIso04_all < 0.15)]
            electrons = electrons[electrons.cutBased >= 4]
        muons, electrons = (each[each.pt > LEPTON_PT] for each in (muons, electrons))
        jets = events.Jet[(events.Jet.pt > JET_PT) & (abs(events.Jet.eta) < 2.5)]
        for leptons in (muons, electrons):
            jets = jets[ak.all(jets.metric_table(leptons) > 0.4, axis=2)]
        chunk = "{filename} {entrystart}".format(**events.metadata)
        ttonnx.write_sample(
            self.folder / f"{hashlib.sha256(chunk.encode()).hexdigest()[:16]}.parquet",
            jets,
            ak.concatenate([muons, electrons], axis=1),
            events.PuppiMET if "btagPNetB" in jets.fields else events.MET,
            btag=jets.btag if "btag" in jets.fields else jets.btagDeepFlavB > 0.28,
            truth=ttonnx.match(jets, events.GenPart),
            weight=events.genWeight,
            event_number=events.event,
            jet_pt_cut=JET_PT,
        )
        return {"events": len(events)}

    def postprocess(self, accumulator):
        return accumulator


def command(*arguments):
    subprocess.run([sys.executable, "-m", "ttonnx", *map(str, arguments)], check=True)


def write_uncertainty(path):
    """A flat 3%, in place of your experiment's file."""
    total = schemav2.Correction(
        name="JES",
        version=1,
        inputs=[schemav2.Variable(name="JetPt", type="real")],
        output=schemav2.Variable(name="uncertainty", type="real"),
        data=schemav2.Binning(
            nodetype="binning", input="JetPt", edges=[0, 1e4], content=[0.03], flow="clamp"
        ),
    )
    path.write_text(schemav2.CorrectionSet(schema_version=2, corrections=[total]).model_dump_json())


def plot(campaign, path):
    names = {"nominal": "TTbar", "up": "TTbar_JESUp", "down": "TTbar_JESDown"}
    masses = {
        name: hist.Hist.new.Reg(40, 100, 300, label="Top mass [GeV]").Double() for name in names
    }
    for entry in json.loads((campaign / "manifest.json").read_text())["files"]:
        rows = ttonnx.read(campaign / entry["output"])
        for name, record in names.items():
            tt = ak.drop_none(rows[record])
            masses[name].fill(tt.top_had.mass[tt.confidences.top_had > 0.3])
    figure = Figure(layout="constrained")
    ax = figure.subplots()
    for name, mass in masses.items():
        mass.plot(ax=ax, label=name, flow="none")
        print(name, f"{mass.axes[0].centers @ mass.values() / mass.sum():.1f} GeV")
    ax.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--epochs", default=2)
    given = parser.parse_args()
    folder, model = given.output, given.output / "model.onnx"
    if not (folder / "training" / "model.weights.npz").exists():
        NanoAODSchema.warn_missing_crossrefs = False
        runner = processor.Runner(processor.IterativeExecutor(status=False), schema=NanoAODSchema)
        writer = SampleWriter(folder / "sample")
        runner({"ttbar": given.files}, processor_instance=writer, treename="Events")
        options = ["--init", "triplet", "--folds", 2, "--epochs", given.epochs]
        command("train", folder / "sample" / "*.parquet", *options, "-o", folder / "training")
    if not model.exists():
        command("export", "--model", folder / "training", "-o", model)
    write_uncertainty(folder / "jec.json")
    # The model carries the sample's jet cut. For a batch system, see batch.py.
    options = ["--model", model, "--lepton-pt", LEPTON_PT, "--workers", 2]
    options += ["--jec", folder / "jec.json", "--jec-uncertainty", "JES"]
    command("run", *given.files, *options, "-o", f"{folder}/tops/")
    plot(folder / "tops", folder / "top_mass.png")


if __name__ == "__main__":
    main()
