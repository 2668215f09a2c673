"""A job's folder: new, or the same job to resume, and never anything else."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ttonnx.core.errors import FileError, naming
from ttonnx.io.inputs import InputFile
from ttonnx.io.samples import load_sample
from ttonnx.training.fitting.batches import file_uses
from ttonnx.training.fitting.migration import recipe_of_version_1_job
from ttonnx.training.networks import build_network
from ttonnx.training.recipe import FileUse, Recipe
from ttonnx.truth import spin
from ttonnx.truth.sample import Sample


@dataclass(frozen=True)
class Job:
    recipe: Recipe  # with the jet cut of the events, if they come selected
    sample: Sample
    uses: list[FileUse]
    identity: dict[str, Any]  # what job.json must hold for a later run to resume


def open_job(
    folder: Path, files: Sequence[InputFile], recipe: Recipe, cuts: dict[str, Any], **identity: Any
) -> Job:
    """Writes nothing. `cuts` are those that the user gave, which selected events cannot take."""
    names = [file.base_name for file in files]
    if (stored := _stored_job(folder)) and "event contents" not in stored:
        recipe = recipe_of_version_1_job(recipe, stored["recipe"])
    identity |= {"files": names, "recipe": recipe.as_dict()}
    if stored:
        _refuse_another_job(folder, identity, stored)
    uses, network = file_uses(recipe, names), build_network(recipe)
    partons = (*network.true_partons, *spin.PARTICLES * bool(recipe.spin_correlations))
    sample = load_sample(files, network.spec, cuts, partons=partons, max_events=recipe.max_events)
    counts = ", ".join(f"{cause} {n:,}" for cause, n in sample.counts.items())
    logging.getLogger("ttonnx").info("Events: %s", counts)
    identity |= {"events": sample.counts, "event contents": sample.checksum()}
    if stored:
        _refuse_another_job(folder, identity, stored)
    if recipe.spin_correlations:
        weights = spin.spin_weights(*(sample.partons[name] for name in spin.PARTICLES))
        if np.isnan(weights).any():
            raise ValueError(f"spin_correlations needs the true {', '.join(spin.PARTICLES)}")
        weights = 1 + (weights - 1) * np.array([use.spin_correlations for use in uses])[sample.file]
        sample = replace(sample, weight=sample.weight * weights.astype(sample.weight.dtype))
    selection = identity["recipe"]["selection"] | {"jet_pt": sample.objects.jet_pt_cut}
    return Job(recipe.changed(selection=selection), sample, uses, identity)


def _stored_job(folder: Path) -> dict[str, Any]:
    marker = folder / "job.json"
    if marker.exists():
        with naming(marker):
            stored = json.loads(marker.read_bytes())
            return stored | {"checked": Recipe.checked(stored["recipe"])}
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileError(
            f"{folder}: exists and is not empty, and is left as it is; choose a new folder"
        )
    return {}


def _refuse_another_job(folder: Path, identity: dict[str, Any], stored: dict[str, Any]) -> None:
    ours, theirs = identity["recipe"], stored["checked"].as_dict()
    differing = [
        key
        for key in identity
        if key != "recipe" and identity[key] != stored.get(key, identity[key])
    ]
    differing += [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
    if differing:
        raise FileError(
            f"{folder}: it holds a job with different {', '.join(differing)}; "
            "choose a new folder, or repeat that job's command to resume it"
        )
