"""The report's plots, drawn from the metrics."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mplhep
import numpy as np
from matplotlib import colormaps

from ttonnx.evaluation.metrics import Metrics
from ttonnx.evaluation.outcomes import PROTOCOLS
from ttonnx.evaluation.statistics import gaussian
from ttonnx.style import figure, plain

PROTOCOL_NAMES = {
    "first4": "First 4 jets",
    "first5": "First 5 jets",
    "first6": "First 6 jets",
    "all_jets": "All jets",
}
_TRUE_SCALES = {
    "top_had_pt": "True hadronic top $p_T$ [GeV]",
    "top_lep_pt": "True leptonic top $p_T$ [GeV]",
    "ttbar_mass": r"True $m_{t\bar{t}}$ [GeV]",
}
_MIN_EVENTS = 10  # a bin with fewer is noise


def _having(metrics: Metrics, *path: str) -> Iterator[tuple[dict[str, Any], Any]]:
    """Each model's entry at `path`, with a style that is the same in every plot."""
    for index, (name, entry) in enumerate(metrics["models"].items()):
        for key in path:
            entry = (entry or {}).get(key)
        if entry is not None:
            yield {"label": plain(Path(name).name), "color": colormaps["tab10"](index % 10)}, entry


def _estimates(metrics: Metrics, *path: str) -> Iterator[tuple[dict[str, Any], Any]]:
    for kind, line in (("sums", "--"), ("parton", "-")):
        for style, entry in _having(metrics, kind, *path):
            yield style | {"label": f"{style['label']}, {kind}", "linestyle": line}, entry


def _steps(ax: Any, binned: Metrics, **style: Any) -> None:
    mplhep.histplot(
        np.array(binned["values"]), np.array(binned["edges"]), ax=ax, yerr=False, **style
    )


def _points(ax: Any, bins: list[Metrics], value: str = "value", **style: Any) -> None:
    bins = [b for b in bins if b[value] is not None and b["events"] >= _MIN_EVENTS]
    x, errors = [(b["low"] + b["high"]) / 2 for b in bins], [b.get("error", 0) for b in bins]
    ax.errorbar(x, [b[value] for b in bins], errors, marker="o", markersize=3, **style)


def _legend(ax: Any) -> None:
    handles, labels = ax.get_legend_handles_labels()
    if handles:
        ax.figure.legend(handles, labels, loc="outside upper center", ncols=min(len(labels), 5))


def _efficiency(metrics: Metrics, path: Path) -> None:
    models = list(_having(metrics, "protocols"))
    with figure(path, columns=1, height=4.2) as (ax,):
        ax.figure.set_figwidth(9.6)
        width = 0.85 / len(models)
        for index, (style, protocols) in enumerate(models):
            found = {
                i: protocols[p]["efficiency"]["all"]
                for i, p in enumerate(PROTOCOLS)
                if p in protocols
            }
            found = {i: entry for i, entry in found.items() if entry["value"] is not None}
            x = np.array(list(found)) + (index - (len(models) - 1) / 2) * width
            heights, errors = ([100 * e[key] for e in found.values()] for key in ("value", "error"))
            ax.bar_label(ax.bar(x, heights, width, yerr=errors, **style), fmt="%.0f", fontsize=9)
        ax.set_xticks(range(len(PROTOCOLS)), PROTOCOL_NAMES.values())
        ax.tick_params(axis="x", which="both", length=0)
        ax.set(ylabel="All four jets right [% of matched]", ylim=(0, 100))
        _legend(ax)


def _efficiency_trends(metrics: Metrics, path: Path) -> None:
    labels = {"top_had_pt": _TRUE_SCALES["top_had_pt"], "jets": "Jets", "tags": "b-tags"}
    with figure(path, columns=3) as axes:
        for ax, (name, label) in zip(axes, labels.items(), strict=True):
            for style, bins in _having(metrics, "efficiency_by", name):
                _points(ax, bins, **style)
            ax.set(xlabel=label, ylabel="All four jets right", ylim=(0, 1))
            ax.locator_params(axis="x", integer=True)
        _legend(axes[0])


def _hadronic_top(metrics: Metrics, events: str, path: Path) -> None:
    labels = {
        "mass": "Hadronic top mass [GeV]",
        "delta_r": r"$\Delta R$ to the true top",
        "relative_pt": r"$\Delta p_T / p_T^{true}$",
        "pt": "Hadronic top $p_T$ [GeV]",
    }
    with figure(path, rows=4, columns=4, height=3.2) as axes:
        for row, protocol in zip(axes.reshape(4, 4), PROTOCOLS, strict=True):
            for ax, name in zip(row, labels if events == "matched" else (), strict=False):
                ideal = metrics["truth"]["true_jets"][protocol][name]
                _steps(ax, ideal, label="true jets", color="lightgrey", histtype="fill")
            for style, top in _having(metrics, "protocols", protocol, "top_had", events):
                for ax, name in zip(row, labels, strict=True):
                    _steps(ax, top[name], **style)
                if fit := top["mass_fit"]:
                    x = metrics["truth"]["top_mass"] + np.linspace(-50, 50)
                    row[0].plot(
                        x,
                        gaussian(x, fit["height"], fit["mean"], fit["sigma"]),
                        ":",
                        color=style["color"],
                    )
            row[0].axvline(metrics["truth"]["top_mass"], color="grey", linewidth=0.8)
            for ax, label in zip(row, labels.values(), strict=True):
                ax.set(xlabel=label, ylabel="Fraction of events", title=PROTOCOL_NAMES[protocol])
                ax.autoscale(axis="y")
                ax.set_ylim(bottom=0)
        _legend(axes[-1])


def _probability(metrics: Metrics, path: Path) -> None:
    models = list(_having(metrics, "protocols", "all_jets", "probability"))
    trends = _having(metrics, "protocols", "all_jets", "output_by_top_pt")
    with figure(path, rows=2, columns=len(models), height=3.4) as axes:
        for (above, below), (style, shares), (_, bins) in zip(
            axes.reshape(2, -1).T, models, trends, strict=True
        ):
            _steps(above, shares["right"], label="right permutation", color="C0")
            _steps(above, shares["wrong"], label="wrong permutations", color="C2")
            above.set(
                title=style["label"],
                xlabel="Probability",
                ylabel="Fraction",
                ylim=(1e-5, 2),
                yscale="log",
            )
            _points(below, bins, color=style["color"])
            below.set(xlabel=_TRUE_SCALES["top_had_pt"], ylabel="Mean of the best raw output")
        _legend(axes[0])


def _particles(metrics: Metrics, kind: str, path: Path) -> None:
    truth = metrics["truth"]["distributions"]
    labels = {"pt": "$p_T$ [GeV]", "eta": r"$\eta$", "phi": r"$\phi$"}
    with figure(path, rows=len(truth), columns=3, height=2.8) as axes:
        for row, particle in zip(axes.reshape(-1, 3), truth, strict=True):
            for ax, (field, label) in zip(row, labels.items(), strict=True):
                _steps(
                    ax, truth[particle][field], label="truth", color="lightgrey", histtype="fill"
                )
                for style, binned in _having(metrics, kind, "distributions", particle, field):
                    _steps(ax, binned, **style)
                ax.set(xlabel=f"{particle} {label}", ylabel="Fraction of events")
                ax.autoscale(axis="y")
                ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
        _legend(axes[-1])


def _response(metrics: Metrics, path: Path) -> None:
    with figure(path, rows=2, columns=3) as axes:
        for (above, below), (name, label) in zip(
            axes.reshape(2, 3).T, _TRUE_SCALES.items(), strict=True
        ):
            for style, bins in _estimates(metrics, "response", name):
                _points(above, bins, "median", **style)
                _points(below, bins, "width", **style)
            above.axhline(1, color="grey", linewidth=0.8)
            above.set(xlabel=label, ylabel="Median of reconstructed / true", ylim=(0.4, 1.8))
            below.set(xlabel=label, ylabel="Its 68% half-width", ylim=(0, 0.8))
        _legend(axes[0])


def _confidence(metrics: Metrics, path: Path) -> None:
    with figure(path, columns=2) as (purity, calibration):
        for style, entry in _having(metrics, "confidence"):
            for ax, name, x in (
                (purity, "purity", "kept"),
                (calibration, "calibration", "confidence"),
            ):
                rows = [
                    [row[key] for key in (x, "value", "error")]
                    for row in entry[name]
                    if row["value"] is not None
                ]
                ax.errorbar(*np.reshape(rows, (-1, 3)).T, marker="o", markersize=3, **style)
        calibration.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
        purity.set(
            xlabel="Fraction of events kept", ylabel="Fraction right", xlim=(0, 1), ylim=(0, 1)
        )
        calibration.set(
            xlabel="Mean confidence, by tenth", ylabel="Fraction right", xlim=(0, 1), ylim=(0, 1)
        )
        _legend(purity)


def draw_all(metrics: Metrics, folder: Path) -> None:
    def present(*path: str) -> bool:
        return any(_having(metrics, *path))

    if present("protocols"):
        _efficiency(metrics, folder / "efficiency.png")
        _efficiency_trends(metrics, folder / "efficiency_trends.png")
        for events in ("matched", "all"):
            _hadronic_top(metrics, events, folder / f"top_had_{events}.png")
    if present("protocols", "all_jets", "probability"):
        _probability(metrics, folder / "probability.png")
    for kind in ("sums", "parton"):
        if present(kind):
            _particles(metrics, kind, folder / f"particles_{kind}.png")
    _response(metrics, folder / "response.png")
    if present("confidence"):
        _confidence(metrics, folder / "confidence.png")
