"""`ttonnx train`: from event files to a training folder."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ttonnx import __version__
from ttonnx.core.blocks import split
from ttonnx.core.errors import FileError, naming
from ttonnx.core.objects import Arrays
from ttonnx.core.progress import progress_bar
from ttonnx.io.files import write_text
from ttonnx.io.inputs import InputFile
from ttonnx.methods.base import Spec
from ttonnx.training.fitting.batches import Batches, in_part
from ttonnx.training.fitting.fit import Fit
from ttonnx.training.fitting.folder import Job, open_job
from ttonnx.training.fitting.plots import plot_learning_curves, plot_overtraining
from ttonnx.training.fitting.weights import (
    WEIGHTS_FILE,
    Trained,
    load_trained,
    start_from,
    weights_of,
)
from ttonnx.training.networks import build_network
from ttonnx.training.networks.assigner import Assigner
from ttonnx.training.recipe import Recipe, load_recipe
from ttonnx.truth.sample import Sample
from ttonnx.truth.seen import sketch

log = logging.getLogger("ttonnx")
MIN_MATCHED = 20
_CHECK_EVENTS = 48
_INHERITED = {
    "model",
    "layers",
    "activations",
    "plain_relu",
    "dropout",
    "features",
    "inputs",
    "heads",
    "selection",
}


def recipe_for(source: str | None, **options: Any) -> Recipe:
    """As `load_recipe`, but a fine-tuning takes its shape and its cuts from where it starts."""
    recipe = load_recipe(source, **options)
    if recipe.init:
        start = load_trained(recipe.init).recipe.as_dict()
        recipe = load_recipe(source, {key: start[key] for key in _INHERITED}, **options)
    return recipe


def prepare(job: Job, recipe: Recipe, checkpoint: Path, fold: int = 0) -> tuple[Fit, Batches, int]:
    """A network ready to train or resume, its test events, and how many events are matched."""
    keras.utils.set_random_seed(recipe.seed + fold)
    network = build_network(recipe)
    parts = [
        Batches(job.sample, job.uses, network, part, fold)
        for part in ("train", "validation", "test")
    ]
    (train, validation, test), matched = parts, [part.count_matched() for part in parts]
    if sum(matched) < MIN_MATCHED or not matched[0] or not len(validation):
        raise ValueError(
            f"too few matched events for {recipe.model}: {matched[0]} to train on, "
            f"{matched[1]} to validate on and {matched[2]} to test on, where "
            f"{MIN_MATCHED} in all is the least. Add files, loosen the selection, and check that "
            "event numbers differ, since they decide the split"
        )
    typical = train.typical()
    network.adapt(typical.inputs, typical.truth)
    if recipe.init and not checkpoint.exists():
        start_from(network, load_trained(recipe.init), fold)
    if recipe.teacher and isinstance(network, Assigner):
        teachers = load_trained(recipe.teacher).networks()
        network.learn_from(teachers[fold % len(teachers)])
    return Fit(network, train, validation, checkpoint), test, sum(matched)


def train(
    files: Sequence[InputFile], recipe: Recipe, folder: Path, cuts: dict[str, Any] | None = None
) -> Trained:
    """Train, or resume the same training from its last checkpoint."""
    if (folder / WEIGHTS_FILE).exists():
        raise FileError(
            f"{folder}: it holds a finished training, and is left as it is; choose a new folder"
        )
    job = open_job(folder, files, recipe, cuts or {}, command="train")
    recipe, sample, fits = job.recipe, job.sample, []
    with progress_bar() as progress:
        for fold in range(recipe.folds):
            suffix, label = (f"_fold{fold}", f"fold {fold}, ") if recipe.folds > 1 else ("", "")
            with naming(", ".join(job.identity["files"][:3])):
                fit, test, matched = prepare(job, recipe, folder / f"checkpoint{suffix}.npz", fold)
            if fold == 0 and "jet_index" in fit.network.spec.outputs:
                log.info("Matched events: %s", f"{matched:,}")
            write_text(folder / "job.json", job.identity)
            write_text(folder / "recipe.toml", recipe.as_toml())
            write_text(folder / f"scaler{suffix}.json", fit.network.scaler())
            if recipe.init:
                log.info("Starting point, %s%s", label, _describe(fit.history[0]))
            if fit.history and fit.history[-1]["epoch"]:
                log.info("Resuming after epoch %d", fit.history[-1]["epoch"])
            for row in fit.epochs(progress, label):
                log.info("%s%s", label, _describe(row))
                write_text(folder / f"history{suffix}.json", {"epochs": fit.history})
            log.info("Kept %s%s", label, _describe(fit.best))
            fit.calibrate()
            plot_learning_curves(fit.history, fit.best, folder / f"learning_curves{suffix}.png")
            plot_overtraining(fit, test, folder / f"overtraining{suffix}.png")
            fits.append(fit)
    provenance = {
        "ttonnx": __version__,
        "files": job.identity["files"],
        "events": sample.counts,
        "selection": list(sample.selections),
        "kept": [fit.best for fit in fits],
        # With folds, no event is scored by a network that saw it.
        "seen": sketch(sample, ~in_part(sample.numbers, "test", recipe, 0) & (recipe.folds == 1)),
    }
    if recipe.init:
        init = load_trained(recipe.init)
        provenance["init"] = {"recipe": init.recipe.as_dict()} | init.provenance
    weights = [weights_of(fit.network) for fit in fits]
    trained = Trained(recipe, weights, _check_events(sample, fits[0].network.spec), provenance)
    trained.save(folder / WEIGHTS_FILE)
    return trained


def _check_events(sample: Sample, spec: Spec) -> Arrays:
    objects = sample[np.arange(min(len(sample), 200_000))].objects.with_flags()
    events: Arrays = {}
    for block in split(objects, spec.jets, spec.jet_fields)[1]:
        few = block[:_CHECK_EVENTS]
        inputs = few.inputs(spec.topology) | {"event_number": np.asarray(few.event_number)}
        events |= {f"{block.n_jets}/{name}": values for name, values in inputs.items()}
    return events


def _describe(row: dict[str, float]) -> str:
    text = f"epoch {row['epoch']}: validation loss {row['loss']:.5g}"
    return text + (f", efficiency {row['efficiency']:.2%}" if "efficiency" in row else "")
