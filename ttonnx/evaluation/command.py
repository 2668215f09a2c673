"""From files and models to a report's folder."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ttonnx import __version__
from ttonnx.core.progress import progress_bar
from ttonnx.evaluation.metrics import measure, measure_truth
from ttonnx.evaluation.outcomes import Truth, compared_partons
from ttonnx.evaluation.plots import PLOTS, draw_all
from ttonnx.evaluation.report import TITLE, render
from ttonnx.io.figures import is_plot
from ttonnx.io.files import writing_into
from ttonnx.io.inputs import InputFile
from ttonnx.io.samples import load_sample
from ttonnx.methods.base import Method, Spec
from ttonnx.selection.cuts import Selection, as_dict, with_cuts
from ttonnx.truth.seen import was_seen

FORMAT_VERSION = 1


def _is_ours(path: Path) -> bool:
    if path.suffix == ".png":
        return is_plot(path)
    if path.suffix == ".html":
        return f"<title>{TITLE}</title>".encode() in path.read_bytes()
    return {"format", "version", "truth", "models"} <= json.loads(path.read_bytes()).keys()


def shared_spec(methods: Mapping[str, Method], cuts: Mapping[str, Any]) -> Spec:
    """What the events must offer to all the models, which are compared on the same ones."""
    specs, usual = [method.spec for method in methods.values()], as_dict(Selection())
    if len(channels := {spec.topology.title for spec in specs}) > 1:
        raise ValueError(f"the models are for different channels: {' and '.join(sorted(channels))}")
    own: dict[str, Any] = {}
    for spec in specs:
        for name, value in as_dict(spec.selection).items():
            if (
                value != usual.get(name)
                and own.setdefault(name, value) != value
                and name not in cuts
            ):
                raise ValueError(
                    f"the models were trained with different cuts: choose one `{name}`"
                )
    fewest = min(len(specs[0].topology.roles), *(spec.jets.fewest for spec in specs))
    return replace(
        specs[0],
        name=next(iter(methods)),
        jets=replace(specs[0].jets, fewest=fewest),
        features=tuple(dict.fromkeys(name for spec in specs for name in spec.features)),
        folds=max(spec.folds for spec in specs),
        selection=with_cuts(
            Selection(), {name: value for name, value in own.items() if name not in cuts}
        ),
    )


def evaluate(
    files: Sequence[InputFile],
    methods: Mapping[str, Method],
    folder: Path,
    cuts: dict[str, Any],
    max_events: int | None = None,
) -> dict[str, Any]:
    spec, names = shared_spec(methods, cuts), [file.base_name for file in files]
    with writing_into(
        folder, ["metrics.json", "report.html", *PLOTS], _is_ours, "a report"
    ) as draft:
        sample = load_sample(
            files, spec, cuts, partons=compared_partons(spec.topology), max_events=max_events
        )
        truth, models = Truth(sample), {}
        with progress_bar() as progress:
            for name in progress.track(methods, description="Evaluating"):
                seen = was_seen(sample, names, methods[name].training)
                models[name] = {"trained_on_these_events": seen} | measure(truth, methods[name])
        metrics = {
            "format": FORMAT_VERSION,
            "version": __version__,
            "channel": spec.topology.name,
            "files": [file.name for file in files],
            "events": sample.counts,
            "selection": list(sample.selections),
            "truth": measure_truth(truth),
            "models": models,
        }
        (draft / "metrics.json").write_text(json.dumps(metrics, allow_nan=False), encoding="utf-8")
        draw_all(metrics, draft)
        (draft / "report.html").write_text(render(metrics, draft), encoding="utf-8")
    return metrics
