"""A job's folder: new, or the same job to resume, and never anything else."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ttonnx.files import FileError, blaming, writing
from ttonnx.sample import STORED_PARTONS, Sample, load_sample
from ttonnx.sources import InputFile
from ttonnx.training.recipe import Recipe


def write_text(path: Path, content: str | dict[str, Any]) -> None:
    with writing(path) as draft:
        text = content if isinstance(content, str) else json.dumps(content, indent=1) + "\n"
        draft.write_text(text, encoding="utf-8")


def open_job(
    folder: Path, files: Sequence[InputFile], recipe: Recipe, **identity: Any
) -> tuple[Sample, dict[str, Any]]:
    """The events, and what job.json must hold for a later run to resume. Writes nothing."""
    identity |= {
        "files": [file.path.rpartition("/")[2] for file in files],
        "recipe": recipe.as_dict(),
    }
    _check(folder, identity)
    sample = load_sample(
        files,
        recipe.selection,
        recipe.features,
        needs_event_number=recipe.folds > 1,
        max_events=recipe.max_events,
        partons=STORED_PARTONS if recipe.model == "blstm" else STORED_PARTONS[-2:],
        # About NanoAOD's own precision; extra features may need more range.
        precision=np.float32 if recipe.features else np.float16,
    )
    logging.getLogger("ttonnx").info(
        "Events: %s", ", ".join(f"{cause} {n:,}" for cause, n in sample.counts.items())
    )
    identity["events"] = sample.counts
    _check(folder, identity)
    return sample, identity


def _check(folder: Path, identity: dict[str, Any]) -> None:
    marker = folder / "job.json"
    if not marker.exists():
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise FileError(
                f"{folder}: exists and is not empty, and is left as it is; choose a new folder"
            )
        return
    with blaming(marker):
        stored = json.loads(marker.read_bytes())
        ours, theirs = identity["recipe"], stored["recipe"]
    differing = [key for key in identity if key != "recipe" and identity[key] != stored.get(key)]
    differing += [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
    if differing:
        raise FileError(
            f"{folder}: it holds a job with different {', '.join(differing)}; "
            "choose a new folder, or repeat that job's command to resume it"
        )
