"""The training loop for one network, with checkpoints."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from rich.progress import Progress

from ttonnx.permutations import row_of
from ttonnx.training.batches import Batch, Batches
from ttonnx.training.networks import Network
from ttonnx.training.recipe import Recipe
from ttonnx.training.weights import load_arrays, save_arrays, set_weights, weights_of

# Calibrating on fewer events would add more noise than it removes bias.
_MIN_CALIBRATION_EVENTS = 5000


class Diverged(ValueError):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(
            f"the loss became NaN: set learning_rate below {recipe.learning_rate:g} in the recipe, "
            "and check extra features and generator weights for huge values"
        )


def _optimizer(recipe: Recipe, total_steps: int) -> keras.Optimizer:
    rate: Any = recipe.learning_rate
    if recipe.schedule == "cosine":
        warmup = min(200, total_steps // 10)
        rate = keras.optimizers.schedules.CosineDecay(
            0.0 if warmup else rate, total_steps - warmup, warmup_target=rate, warmup_steps=warmup
        )
    if recipe.optimizer == "adam":
        return keras.optimizers.Adam(rate)
    return keras.optimizers.Muon(rate, exclude_layers=["output", "score"])


def predictions(
    network: Network, batches: Batches, at_most: int = 200_000
) -> Iterator[tuple[Batch, dict[str, np.ndarray]]]:
    for batch in batches.nominal(at_most):
        yield batch, network.predict_on_batch(batch.inputs)


def measure(network: Network, batches: Batches) -> dict[str, float]:
    """The mean loss, and the signed-weight fraction of matched events with all four jets right."""
    loss = magnitude = right = matched = 0.0
    for batch, outputs in predictions(network, batches):
        loss += float(
            batch.targets["weight"]
            @ np.asarray(network.event_losses(batch.inputs, batch.targets, outputs))
        )
        magnitude += float(batch.targets["weight"].sum())
        if network.assigns_jets:
            label = row_of(batch.true_jets, batch.block.n_jets)
            right += float(batch.weight @ (outputs["scores"].argmax(axis=1) == label))
            matched += float(batch.weight @ (label >= 0))
    scores = {"loss": loss / magnitude}
    return (
        scores | {"efficiency": right / matched if matched else 0.0}
        if network.assigns_jets
        else scores
    )


class Fit:
    """Iterate to train: each epoch yields its row of the learning curve, once it is saved."""

    def __init__(
        self, network: Network, train: Batches, validation: Batches, checkpoint: Path
    ) -> None:
        self.network, self.recipe = network, network.recipe
        self._train, self.validation, self._checkpoint = train, validation, checkpoint
        optimizer = _optimizer(self.recipe, self.recipe.epochs * len(train))
        # XLA would compile each batch shape anew, for minutes.
        network.compile(optimizer=optimizer, jit_compile=False)
        optimizer.build(network.trainable_variables)
        self.history: list[dict[str, float]] = []
        self._best = weights_of(network)
        if checkpoint.exists():
            info, groups = load_arrays(checkpoint)
            self.history, self._best = info["history"], groups["best"]
            set_weights(network, groups["latest"])
            for position, variable in enumerate(optimizer.variables):
                variable.assign(groups["optimizer"][str(position)])
        elif self.recipe.init:
            # The starting point competes too, so that fine-tuning cannot make a model worse.
            self.history.append({"epoch": 0} | measure(network, validation))

    @property
    def best(self) -> dict[str, float]:
        """The row of the epoch whose weights are kept."""
        sign = 1 if self.recipe.keep == "loss" else -1
        return min(self.history, key=lambda row: sign * row[self.recipe.keep])

    def epochs(self, progress: Progress, label: str = "") -> Iterator[dict[str, float]]:
        recipe, network = self.recipe, self.network
        done = int(self.history[-1]["epoch"]) if self.history else 0
        steps = len(self._train)
        task = progress.add_task(label, total=recipe.epochs * steps, completed=done * steps)
        try:
            for epoch in range(done + 1, recipe.epochs + 1):
                lowest = min(self.history, key=lambda row: row["loss"], default={"epoch": 0})
                if epoch - lowest["epoch"] > recipe.patience:
                    break
                progress.update(task, description=f"{label}epoch {epoch}/{recipe.epochs}")
                network.reset_metrics()
                magnitude = 0.0
                for batch in self._train.shuffled(np.random.default_rng([recipe.seed, epoch])):
                    mean_loss = float(network.train_on_batch(batch.inputs, batch.targets))
                    if not math.isfinite(mean_loss):
                        raise Diverged(recipe)
                    magnitude += float(batch.targets["weight"].sum())
                    progress.advance(task)
                row = {"epoch": epoch, "training_loss": mean_loss * steps / magnitude}
                row |= measure(network, self.validation)
                if not math.isfinite(row["loss"]):
                    raise Diverged(recipe)
                self.history.append(row)
                if self.best is row:
                    self._best = weights_of(network)
                self._save()
                yield row
        finally:
            progress.remove_task(task)
        set_weights(network, self._best)

    def _save(self) -> None:
        state = {str(i): v.numpy() for i, v in enumerate(self.network.optimizer.variables)}
        groups = {"latest": weights_of(self.network), "best": self._best, "optimizer": state}
        save_arrays(self._checkpoint, {"history": self.history}, groups)

    def calibrate(self) -> None:
        """On unvaried events. With so few parameters, training events serve as well as any."""
        parts = (self._train, self.validation)
        if (
            not self.network.has_confidence
            or sum(p.n_events for p in parts) < _MIN_CALIBRATION_EVENTS
        ):
            return
        rows: list[dict[str, np.ndarray]] = []
        for batch, outputs in (pair for part in parts for pair in predictions(self.network, part)):
            label = row_of(batch.true_jets, batch.block.n_jets)
            right = outputs.pop("scores").argmax(axis=1) == label
            truth = {"right": right, "weight": batch.weight, "partons": batch.targets["partons"].T}
            rows.append(outputs | truth)
        self.network.calibrate(
            {key: np.concatenate([row[key] for row in rows], axis=-1) for key in rows[0]}
        )
