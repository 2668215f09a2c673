"""`ttonnx train`: from event files to a training folder."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from ttonnx import __version__
from ttonnx.files import FileError, blaming
from ttonnx.progress import progress_bar
from ttonnx.sample import Sample
from ttonnx.sources import InputFile
from ttonnx.training.batches import Batches
from ttonnx.training.fit import Fit
from ttonnx.training.folder import open_job, write_text
from ttonnx.training.networks import build_network
from ttonnx.training.plots import plot_learning_curves, plot_overtraining
from ttonnx.training.recipe import Recipe, load_recipe
from ttonnx.training.weights import WEIGHTS_FILE, Trained, load_trained, start_from, weights_of

log = logging.getLogger("ttonnx")
MIN_MATCHED = 20
_CHECK_EVENTS = 48


def recipe_for(source: str | None, **options: Any) -> Recipe:
    """As `load_recipe`, but a fine-tuning takes its network's shape from where it starts."""
    recipe = load_recipe(source, **options)
    if recipe.init:
        start = load_trained(recipe.init).recipe
        inherited = start.model_dump(
            include={"model", "layers", "activations", "dropout", "features"}
        )
        recipe = load_recipe(source, inherited, **options)
    return recipe


def prepare(
    sample: Sample, recipe: Recipe, checkpoint: Path, fold: int = 0
) -> tuple[Fit, Batches, Batches]:
    """A network ready to train or resume, with its training and test events."""
    keras.utils.set_random_seed(recipe.seed + fold)
    network = build_network(recipe)
    train, validation, test = (
        Batches(sample, network, part, fold) for part in ("train", "validation", "test")
    )
    matched = train.n_matched + validation.n_matched + test.n_matched
    if matched < MIN_MATCHED or not train.n_matched or not validation.n_events:
        raise ValueError(
            f"too few matched events for {recipe.model}: {train.n_matched} to train on, "
            f"{validation.n_matched} to validate on and {test.n_matched} to test on, where "
            f"{MIN_MATCHED} in all is the least. Add files, loosen the selection, and check that "
            "event numbers differ, since they decide the split"
        )
    network.adapt(train.typical_events())
    if recipe.init:
        start_from(network, load_trained(recipe.init), fold)
    return Fit(network, train, validation, checkpoint), train, test


def train(files: Sequence[InputFile], recipe: Recipe, folder: Path) -> Trained:
    """Train, or resume the same training from its last checkpoint."""
    if (folder / WEIGHTS_FILE).exists():
        raise FileError(
            f"{folder}: it holds a finished training, and is left as it is; choose a new folder"
        )
    sample, identity = open_job(folder, files, recipe, command="train")
    fits = []
    with progress_bar() as progress:
        for fold in range(recipe.folds):
            suffix = f"_fold{fold}" if recipe.folds > 1 else ""
            with blaming(", ".join(identity["files"][:3])):
                fit, training, test = prepare(
                    sample, recipe, folder / f"checkpoint{suffix}.npz", fold
                )
            if fold == 0 and fit.network.assigns_jets:
                matched = training.n_matched + fit.validation.n_matched + test.n_matched
                log.info("Matched events: %s", f"{matched:,}")
            write_text(folder / "job.json", identity)
            write_text(folder / "recipe.toml", recipe.as_toml())
            write_text(folder / f"scaler{suffix}.json", fit.network.scaler())
            if fit.history and fit.history[-1]["epoch"]:
                log.info("Resuming after epoch %d", fit.history[-1]["epoch"])
            label = f"fold {fold}, " if suffix else ""
            for row in fit.epochs(progress, label):
                log.info("%s%s", label, _describe(row))
                write_text(folder / f"history{suffix}.json", {"epochs": fit.history})
            log.info("Kept %s%s", label, _describe(fit.best))
            fit.calibrate()
            plot_learning_curves(fit.history, fit.best, folder / f"learning_curves{suffix}.png")
            plot_overtraining(fit.network, training, test, folder / f"overtraining{suffix}.png")
            fits.append(fit)
    provenance = {
        "ttonnx": __version__,
        "files": identity["files"],
        "events": sample.counts,
        "selection": sample.selections,
        "kept": [fit.best for fit in fits],
    }
    if recipe.init:
        init = load_trained(recipe.init)
        provenance["init"] = {"recipe": init.recipe.as_dict()} | init.provenance
    check = {str(n): events[:_CHECK_EVENTS] for n, events in sample.groups.items()}
    trained = Trained(recipe, [weights_of(fit.network) for fit in fits], check, provenance)
    trained.save(folder / WEIGHTS_FILE)
    return trained


def _describe(row: dict[str, float]) -> str:
    text = f"epoch {row['epoch']}: validation loss {row['loss']:.5g}"
    return text + (f", efficiency {row['efficiency']:.2%}" if "efficiency" in row else "")
