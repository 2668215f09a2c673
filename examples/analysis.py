"""A ttbar analysis in the style of the IRIS-HEP Analysis Grand Challenge, on a dask cluster.

It has its own selection, jet energy variations and histograms; ttonnx is one call.

    python examples/analysis.py examples/ttbar.root -o top_mass.png
"""

import argparse

import awkward as ak
import hist
import numpy as np
from coffea import processor
from coffea.nanoevents import NanoAODSchema
from distributed import Client
from matplotlib.figure import Figure

import ttonnx

JET_SCALES = {"nominal": 1.0, "jes_up": 1.03, "jes_down": 0.97}


def shifted(jets, met, scale):
    """Scale the jets, and let the missing momentum balance the change."""
    x = met.pt * np.cos(met.phi) - (scale - 1) * ak.sum(jets.px, axis=1)
    y = met.pt * np.sin(met.phi) - (scale - 1) * ak.sum(jets.py, axis=1)
    jets = ak.with_field(ak.with_field(jets, jets.pt * scale, "pt"), jets.mass * scale, "mass")
    return jets, ak.zip({"pt": np.hypot(x, y), "phi": np.arctan2(y, x)})


class Analysis(processor.ProcessorABC):
    def process(self, events):
        top_mass = (
            hist.Hist.new.Reg(40, 100, 300, name="mass", label="Hadronic top mass [GeV]")
            .StrCat(["4j1b", "4j2b"], name="region")
            .StrCat(list(JET_SCALES), name="variation")
            .Weight()
        )
        muons, electrons = (
            flavour[(flavour.pt > 30) & (abs(flavour.eta) < 2.1)]
            for flavour in (events.Muon, events.Electron)
        )
        leptons = ak.concatenate([muons, electrons], axis=1)
        for variation, scale in JET_SCALES.items():
            jets, met = shifted(events.Jet, events.MET, scale)
            jets = jets[(jets.pt > 30) & (abs(jets.eta) < 2.4)]
            jets = jets[ak.all(jets.metric_table(muons) > 0.4, axis=2)]
            jets = jets[ak.all(jets.metric_table(electrons) > 0.4, axis=2)]
            tags = jets.btag if "btag" in jets.fields else jets.btagDeepFlavB > 0.2783

            tt = ttonnx.reconstruct(jets, leptons, met, btag=tags)

            confident = ak.fill_none(tt.confidence > 0.2, False)
            n_tags = ak.sum(tags, axis=1)
            for region, in_region in (("4j1b", n_tags == 1), ("4j2b", n_tags >= 2)):
                kept = confident & in_region
                mass, weight = ak.drop_none(tt.top_had.mass[kept]), events.genWeight[kept]
                top_mass.fill(mass=mass, region=region, variation=variation, weight=weight)
        sumw = float(ak.sum(ak.values_astype(events.genWeight, np.float64)))
        return {events.metadata["dataset"]: {"top_mass": top_mass, "sumw": sumw}}

    def postprocess(self, accumulator):
        return accumulator


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+")
    parser.add_argument("-o", "--output", default="top_mass.png")
    arguments = parser.parse_args()
    # Without credentials, the cluster would run code for anyone on this machine.
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "security": True}
    with Client(n_workers=2, threads_per_worker=1, **local) as client:
        client.run(setattr, NanoAODSchema, "warn_missing_crossrefs", False)
        executor = processor.DaskExecutor(client=client, status=False)
        runner = processor.Runner(executor, schema=NanoAODSchema, chunksize=100_000)
        out = runner({"ttbar": arguments.files}, processor_instance=Analysis(), treename="Events")
    figure = Figure(layout="constrained")
    ax = figure.subplots()
    for variation in JET_SCALES:
        mass = out["ttbar"]["top_mass"][:, "4j2b", variation]
        mass.plot(ax=ax, label=variation, flow="none")
        print(variation, f"{np.average(mass.axes[0].centers, weights=mass.values()):.1f} GeV")
    ax.legend()
    figure.savefig(arguments.output)


if __name__ == "__main__":
    main()
