"""`ttonnx evaluate`: events, outcomes, metrics, then plots and a report from the metrics alone."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ttonnx import __version__
from ttonnx.evaluation.metrics import measure, measure_truth
from ttonnx.evaluation.outcomes import Events
from ttonnx.evaluation.plots import draw_all
from ttonnx.evaluation.report import render, summary
from ttonnx.files import writing_into
from ttonnx.methods.base import Method
from ttonnx.progress import progress_bar
from ttonnx.sample import load_sample
from ttonnx.selection import Selection
from ttonnx.sources import InputFile

__all__ = ["evaluate", "summary"]
FORMAT_VERSION = 1


def evaluate(
    files: Sequence[InputFile],
    methods: Mapping[str, Method],
    folder: Path,
    selection: Selection,
    max_events: int | None = None,
) -> dict[str, Any]:
    features = list(dict.fromkeys(name for method in methods.values() for name in method.features))
    in_folds = any(method.folds > 1 for method in methods.values())
    with writing_into(folder) as draft:
        sample = load_sample(
            files, selection, features, needs_event_number=in_folds, max_events=max_events
        )
        events = Events(sample, features)
        with progress_bar() as progress:
            names = progress.track(methods, description="Evaluating")
            models = {name: measure(events, methods[name]) for name in names}
        metrics = {
            "format": FORMAT_VERSION,
            "version": __version__,
            "files": [file.path for file in files],
            "events": sample.counts,
            "selection": sample.selections,
            "truth": measure_truth(events),
            "models": models,
        }
        (draft / "metrics.json").write_text(json.dumps(metrics, allow_nan=False), encoding="utf-8")
        draw_all(metrics, draft)
        (draft / "report.html").write_text(render(metrics, draft), encoding="utf-8")
    return metrics
