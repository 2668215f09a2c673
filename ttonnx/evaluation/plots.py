"""The report's plots, drawn from the metrics. A panel exists only if it has something to show."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps

from ttonnx.core.topology import TOPOLOGIES, Topology
from ttonnx.evaluation.metrics import Metrics
from ttonnx.evaluation.outcomes import ALL, protocols_of
from ttonnx.evaluation.statistics import gaussian
from ttonnx.io.figures import Draw, draw_pages, plain

Style = dict[str, Any]
_MIN_EVENTS = 10  # a bin with fewer is noise
_UNITS = {"pt": "pT [GeV]", "eta": "η", "phi": "φ", "rapidity": "rapidity", "mass": "mass [GeV]"}
_TRUTH: Style = {"label": "truth", "color": "lightgrey", "fill": True}
_FRACTION = "Fraction of events"


def _label(quantity: str) -> str:
    particle, _, field = quantity.rpartition("_")
    return f"{particle} {_UNITS[field]}"


def _having(metrics: Metrics, *path: str) -> list[tuple[Style, Any]]:
    """Each model's entry at `path`, with a style that is the same in every plot."""
    found = []
    for index, (name, entry) in enumerate(metrics["models"].items()):
        for key in path:
            entry = (entry or {}).get(key)
        if entry:
            found.append(
                ({"label": plain(Path(name).name), "color": colormaps["tab10"](index % 10)}, entry)
            )
    return found


def _estimates(metrics: Metrics, *path: str) -> list[tuple[Style, Any]]:
    return [
        (style | {"label": f"{style['label']}, {kind}", "linestyle": line}, entry)
        for kind, line in (("sums", "--"), ("parton", "-"))
        for style, entry in _having(metrics, kind, *path)
    ]


def _panel(curves: list[Draw], extras: tuple[Draw, ...] = (), **settings: Any) -> Iterator[Draw]:
    def draw(ax: Any) -> None:
        for each in (*extras, *curves):
            each(ax)
        ax.set(**settings)

    if curves:
        yield draw


def _steps(entries: list[tuple[Style, Metrics]]) -> list[Draw]:
    def draw(style: Style, binned: Metrics, ax: Any) -> None:
        # Axes.stairs takes several times as long.
        x, y = np.repeat(binned["edges"], 2), np.pad(np.repeat(binned["values"], 2), 1)
        if (style := dict(style)).pop("fill", False):
            ax.fill_between(x, y, color=style["color"])
            # A line of no length stands for it: matplotlib 3.9 puts no area in the page's legend.
            x, y, style = x[:1], y[:1], style | {"linewidth": 8}
        ax.plot(x, y, **style)[0].sticky_edges.y.append(0)

    return [partial(draw, style, binned) for style, binned in entries if any(binned["values"])]


def _points(
    entries: list[tuple[Style, list[Metrics]]], y: str = "value", x: str | None = None
) -> list[Draw]:
    def draw(style: Style, bins: list[Metrics], ax: Any) -> None:
        across = [b[x] if x else (b["low"] + b["high"]) / 2 for b in bins]
        errors = [b["error"] for b in bins] if y == "value" else None
        ax.errorbar(across, [b[y] for b in bins], errors, marker="o", markersize=3, **style)

    usable = [
        (style, [b for b in bins if b[y] is not None and b["events"] >= _MIN_EVENTS])
        for style, bins in entries
    ]
    return [partial(draw, style, bins) for style, bins in usable if bins]


def _line(x: Any, y: Any, color: Any = "grey", linestyle: str = "-") -> Draw:
    return lambda ax: ax.plot(x, y, color=color, linestyle=linestyle, linewidth=0.9)


def _efficiency(metrics: Metrics, topology: Topology) -> Iterator[Draw]:
    protocols, models = protocols_of(topology), _having(metrics, "protocols")

    def bars(index: int, style: Style, found: dict[int, Metrics], ax: Any) -> None:
        x = np.array(list(found)) + (index - (len(models) - 1) / 2) * 0.85 / len(models)
        heights, errors = (
            [100 * entry[key] for entry in found.values()] for key in ("value", "error")
        )
        ax.bar_label(
            ax.bar(x, heights, 0.85 / len(models), yerr=errors, **style), fmt="%.0f", fontsize=9
        )
        ax.set_xticks(range(len(protocols)), [protocol.title for protocol in protocols.values()])

    curves: list[Draw] = []
    for index, (style, entries) in enumerate(models):
        found = {
            i: entries[name]["efficiency"]["all"]
            for i, name in enumerate(protocols)
            if name in entries
        }
        if found := {i: entry for i, entry in found.items() if entry["value"] is not None}:
            curves.append(partial(bars, index, style, found))
    yield from _panel(curves, ylabel="All jets right [% of matched]", ylim=(0, 100))


def _efficiency_trends(metrics: Metrics, topology: Topology) -> Iterator[Draw]:
    pt = f"{topology.tops[0]}_pt"
    matchable = {"label": "matchable at all", "color": "grey", "linestyle": ":"}
    of_all = _points(_having(metrics, "right_of_all_by_top_pt"))
    ceiling = tuple(_points([(matchable, metrics["truth"]["matched_by_top_pt"])]))
    yield from _panel(
        of_all, ceiling, xlabel=f"True {_label(pt)}", ylabel="Right, of all events", ylim=(0, 1)
    )
    for name, label in {pt: f"True {_label(pt)}", "jets": "Jets", "tags": "b-tags"}.items():
        curves = _points(_having(metrics, "efficiency_by", name))
        yield from _panel(
            curves,
            ceiling * (name == pt),
            xlabel=label,
            ylabel="Right, of matched events",
            ylim=(0, 1),
        )


def _top(events: str, metrics: Metrics, topology: Topology) -> Iterator[Draw]:
    name, true_mass = topology.tops[0], metrics["truth"]["top_mass"]
    labels = {"mass": _label(f"{name}_mass"), "delta_r": "ΔR to the true top"}
    labels |= {"relative_pt": "ΔpT / true pT", "pt": _label(f"{name}_pt")}
    for key, protocol in protocols_of(topology).items():
        tops, x = _having(metrics, "protocols", key, name, events), true_mass + np.linspace(-50, 50)
        fits = [
            _line(x, gaussian(x, fit["height"], fit["mean"], fit["sigma"]), style["color"], ":")
            for style, top in tops
            if (fit := top["mass_fit"])
        ]
        for field, label in labels.items():
            extras = fits * (field == "mass")
            if tops and events == "matched":
                extras += _steps(
                    [(_TRUTH | {"label": "true jets"}, metrics["truth"]["true_jets"][key][field])]
                )
            curves = _steps([(style, top[field]) for style, top in tops])
            yield from _panel(
                curves, tuple(extras), xlabel=label, ylabel=_FRACTION, title=protocol.title
            )


def _probability(metrics: Metrics, topology: Topology) -> Iterator[Draw]:
    styles = {
        "right": {"label": "right permutation", "color": "black"},
        "wrong": {"label": "wrong ones", "color": "grey"},
    }
    for style, entry in _having(metrics, "protocols", ALL):
        if "probability" in entry:
            curves = _steps([(styles[key], binned) for key, binned in entry["probability"].items()])
            settings: Style = {
                "xlabel": "Probability",
                "ylabel": "Fraction",
                "yscale": "log",
                "ylim": (1e-5, 2),
            }
            yield from _panel(curves, title=style["label"], **settings)
            trend, label = (
                _points([(style, entry["output_by_top_pt"])]),
                _label(f"{topology.tops[0]}_pt"),
            )
            yield from _panel(
                trend, title=style["label"], xlabel=f"True {label}", ylabel="Mean best raw output"
            )


def _particles(kind: str, metrics: Metrics, topology: Topology) -> Iterator[Draw]:
    for particle, fields in metrics["truth"]["distributions"].items():
        for field, true in fields.items():
            curves, label = (
                _steps(_having(metrics, kind, "distributions", particle, field)),
                _label(f"{particle}_{field}"),
            )
            yield from _panel(
                curves, tuple(_steps([(_TRUTH, true)])), xlabel=label, ylabel=_FRACTION
            )


def _masses(metrics: Metrics, topology: Topology) -> Iterator[Draw]:
    for name in (*topology.particles, "ttbar"):
        true = [
            (_TRUTH, binned) for key, binned in metrics["truth"]["masses"].items() if key == name
        ]
        curves = _steps(_estimates(metrics, "masses", name))
        yield from _panel(
            curves, tuple(_steps(true)), xlabel=_label(f"{name}_mass"), ylabel=_FRACTION
        )


def _scales(topology: Topology) -> list[str]:
    return [*(f"{top}_pt" for top in topology.tops), "ttbar_mass"]


def _response(metrics: Metrics, topology: Topology) -> Iterator[Draw]:
    rows = {
        "median": ("Median of ours / true", (0.4, 1.8)),
        "width": ("Its 68% half-width", (0, 0.8)),
    }
    for key, (label, limits) in rows.items():
        for name in _scales(topology):
            curves = _points(_estimates(metrics, "response", name), key)
            one = (lambda ax: ax.axhline(1, color="grey", linewidth=0.8),)
            yield from _panel(curves, one, xlabel=f"True {_label(name)}", ylabel=label, ylim=limits)


def _migration(metrics: Metrics, topology: Topology) -> Iterator[Draw]:
    def matrix(entry: Metrics, ax: Any) -> None:
        edges = entry["edges"]
        shares = np.array([row or [np.nan] * (len(edges) - 1) for row in entry["rows"]]).T
        ax.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
        for i, share in enumerate(np.diag(shares)):
            if np.isfinite(share):
                ax.text(
                    i + 0.5,
                    i + 0.5,
                    f"{100 * share:.0f}",
                    ha="center",
                    va="center",
                    fontsize=9,
                    color="w" if share > 0.6 else "k",
                )
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_ticks(range(0, len(edges), 2), map(str, edges[::2]))

    for name, model in metrics["models"].items():
        kind = "parton" if "parton" in model else "sums"
        for quantity, entry in model.get(kind, {}).get("migration", {}).items():
            settings: Style = {
                "xlabel": f"True {_label(quantity)}",
                "ylabel": "Reconstructed",
                "title": f"{plain(Path(name).name)}, {kind}",
            }
            yield from _panel([partial(matrix, entry)] * any(entry["rows"]), **settings)


def _pulls(metrics: Metrics, topology: Topology) -> Iterator[Draw]:
    x = np.linspace(-4, 4, 81)
    normal = (_line(x, gaussian(x, 0.25 / np.sqrt(2 * np.pi), 0, 1)),)
    for name in dict.fromkeys(
        name for _, entry in _having(metrics, "uncertainty") for name in entry
    ):
        curves = _steps(_having(metrics, "uncertainty", name, "pulls"))
        yield from _panel(curves, normal, xlabel=f"{name}: error / uncertainty", ylabel=_FRACTION)


def _confidence(metrics: Metrics, topology: Topology) -> Iterator[Draw]:
    unit: Style = {"ylabel": "Fraction right", "xlim": (0, 1), "ylim": (0, 1)}
    purity = _points(_having(metrics, "confidence", "purity"), x="kept")
    yield from _panel(purity, xlabel="Fraction of events kept", **unit)
    for path in (("confidence",), *(("confidences", part) for part in topology.parts)):
        curves = _points(_having(metrics, *path, "calibration"), x="confidence")
        yield from _panel(
            curves, (_line([0, 1], [0, 1]),), xlabel=f"Mean {'.'.join(path)}, by tenth", **unit
        )


def _figures(
    topology: Topology,
) -> dict[str, tuple[Callable[[Metrics, Topology], Iterator[Draw]], int]]:
    """Each one's panels, and how many go in a row."""
    return {
        "efficiency": (_efficiency, 1),
        "efficiency_trends": (_efficiency_trends, 4),
        **{
            f"{topology.tops[0]}_{events}": (partial(_top, events), 4)
            for events in ("matched", "all")
        },
        "probability": (_probability, 4),
        **{f"particles_{kind}": (partial(_particles, kind), 3) for kind in ("sums", "parton")},
        "masses": (_masses, 3),
        "response": (_response, 3),
        "migration": (_migration, 3),
        "pulls": (_pulls, 3),
        "confidence": (_confidence, 3),
    }


PLOTS = list(
    dict.fromkeys(f"{name}.png" for each in TOPOLOGIES.values() for name in _figures(each))
)


def draw_all(metrics: Metrics, folder: Path) -> None:
    topology = TOPOLOGIES[metrics["channel"]]
    draw_pages(
        {
            folder / f"{name}.png": (list(panels(metrics, topology)), columns)
            for name, (panels, columns) in _figures(topology).items()
        }
    )
