"""The metrics as one self-contained page, and as a few lines of text."""

import base64
from pathlib import Path

import jinja2

from ttonnx.core.topology import TOPOLOGIES
from ttonnx.evaluation.metrics import Metrics
from ttonnx.evaluation.outcomes import protocols_of

TITLE = "ttonnx evaluation"
_SEEN = "was trained or calibrated on some of these events, so its figures here may be too good"


def _protocols(metrics: Metrics) -> dict[str, str]:
    return {name: each.title for name, each in protocols_of(TOPOLOGIES[metrics["channel"]]).items()}


def _warnings(metrics: Metrics) -> list[str]:
    return [
        f"{name} {_SEEN}"
        for name, model in metrics["models"].items()
        if model["trained_on_these_events"]
    ]


def _number(value: float | None, style: str = ".2f") -> str:
    return "–" if value is None else format(value, style)


def _percent(entry: Metrics | None) -> str:
    if not entry or entry["value"] is None:
        return "–"
    return f"{100 * entry['value']:.1f} ± {100 * entry['error']:.1f}"


def render(metrics: Metrics, folder: Path) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"number": _number, "percent": _percent}
    template = environment.from_string(
        Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    )
    plots = {
        path.stem: base64.b64encode(path.read_bytes()).decode() for path in folder.glob("*.png")
    }
    context = {
        "title": TITLE,
        "topology": TOPOLOGIES[metrics["channel"]],
        "warnings": _warnings(metrics),
    }
    return template.render(metrics, plots=plots, protocols=_protocols(metrics), **context)


def summary(metrics: Metrics) -> str:
    width = max(map(len, ["Model", *metrics["models"]])) + 2
    rows = [["Model", *_protocols(metrics).values(), "Events/s"]]
    for name, model in metrics["models"].items():
        found = model.get("protocols", {})
        right = [
            _percent(found[p]["efficiency"]["all"] if p in found else None)
            for p in _protocols(metrics)
        ]
        rows.append([name, *right, f"{model['events_per_second']:,.0f}"])
    lines = [row[0].ljust(width) + "".join(cell.rjust(18) for cell in row[1:]) for row in rows]
    return "\n".join(["All jets right, in percent of matched events", *lines, *_warnings(metrics)])
