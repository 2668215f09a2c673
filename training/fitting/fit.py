"""The training loop for one network, with checkpoints."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from rich.progress import Progress

from ttonnx.core.assignments import NO_JET, agreement
from ttonnx.core.kinematics import Tensor
from ttonnx.core.objects import Arrays
from ttonnx.training.fitting.batches import CALIBRATED, Batch, Batches
from ttonnx.training.fitting.weights import load_checkpoint, save_arrays, set_weights, weights_of
from ttonnx.training.networks import Network
from ttonnx.training.networks.base import Tensors
from ttonnx.training.recipe import Recipe

_WARM_UP_STEPS, _WARM_UP_SHARE = 200, 0.1


class Diverged(ValueError):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(
            f"the loss became NaN: set learning_rate below {recipe.learning_rate:g} in the recipe, "
            "and check extra features and generator weights for huge values"
        )


def learning_rate(recipe: Recipe, step: int, done: float) -> float:
    if recipe.schedule == "constant":
        return recipe.learning_rate
    warm = min(max((step + 1) / _WARM_UP_STEPS, done / _WARM_UP_SHARE), 1)
    return recipe.learning_rate * warm * 0.5 * (1 + math.cos(math.pi * done))


def traced(function: Callable[..., Any], network: Network) -> Callable[..., Any]:
    """`function` of dicts of arrays, as one graph for any number of events and jets."""
    jets, graphs = network.spec.jets, list[Callable[..., Any]]()

    def shape(name: str, values: np.ndarray) -> tf.TensorSpec:
        sizes: list[int | None] = [None, *values.shape[1:]] if values.ndim else []
        if name in ("permuted", "target") or (
            values.ndim == 3 and name == "jets" and jets.fewest < jets.most
        ):
            sizes[1] = None
        return tf.TensorSpec(sizes, values.dtype)

    def call(*groups: Arrays) -> Any:
        if not graphs:
            signature = [{k: shape(k, v) for k, v in group.items()} for group in groups]
            graphs.append(tf.function(function, signature, autograph=False))
        return graphs[0](*groups)

    return call


class Fit:
    """Iterate to train: each epoch yields its row of the learning curve, once it is saved."""

    def __init__(
        self, network: Network, train: Batches, validation: Batches, checkpoint: Path
    ) -> None:
        self.network, self.recipe = network, network.recipe
        self.train, self.validation, self._checkpoint = train, validation, checkpoint
        self._optimizer = (
            keras.optimizers.Adam()
            if self.recipe.optimizer == "adam"
            else keras.optimizers.Muon(exclude_layers=["output", "score"])
        )
        self._optimizer.build(network.trainable_variables)
        self._predict = traced(self._outputs, network)
        self._step = traced(self._descend, network)
        self.history: list[dict[str, float]] = []
        self._best = weights_of(network)
        if checkpoint.exists():
            self.history, groups = load_checkpoint(checkpoint, self.recipe)
            self._best = groups["best"]
            set_weights(network, groups["latest"])
            for position, values in groups["optimizer"].items():
                self._optimizer.variables[int(position)].assign(values)
        elif self.recipe.init:
            # The starting point competes too, so that fine-tuning cannot make a model worse.
            self.history.append({"epoch": 0} | self.measure())

    def _descend(self, inputs: Tensors, truth: Tensors, step: Tensors) -> Tensor:
        network = self.network
        self._optimizer.learning_rate = step["rate"]
        with tf.GradientTape() as tape:
            # A negative weight would reward unbounded errors; magnitudes keep the loss bounded.
            total = tf.reduce_sum(
                tf.abs(step["weight"]) * network.event_losses(inputs, truth, True)
            )
            penalties = [v.regularizer(v) for v in network.trainable_variables if v.regularizer]
            loss = total / self.recipe.batch_size + sum(penalties)
        gradients = tape.gradient(loss, network.trainable_variables, unconnected_gradients="zero")
        self._optimizer.apply(gradients, network.trainable_variables)
        return total

    def _outputs(self, inputs: Tensors, truth: Tensors) -> tuple[Tensors, Tensors]:
        outputs = self.network.infer(inputs) | {"loss": self.network.event_losses(inputs, truth)}
        return outputs, self.network.uncalibrated(inputs, truth)

    def predictions(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Arrays, Arrays]]:
        """Each batch with the network's outputs and loss, and with what calibration needs."""
        for batch in batches:
            outputs, raw = tf.nest.map_structure(
                np.asarray, self._predict(batch.inputs, batch.truth)
            )
            yield batch, outputs, raw

    def measure(self) -> dict[str, float]:
        """The validation loss, and the signed-weight share of matched events that are right."""
        loss = magnitude = right = matched = 0.0
        for batch, outputs, _ in self.predictions(self.validation.nominal()):
            loss += float(np.abs(batch.weight) @ outputs["loss"])
            magnitude += float(np.abs(batch.weight).sum())
            if "jet_index" in outputs:
                true = batch.truth["jets"]
                agrees = agreement(self.network.spec.topology, outputs["jet_index"], true)["all"]
                right += float(batch.weight @ agrees)
                matched += float(batch.weight @ (true != NO_JET).all(axis=1))
        scores = {"loss": loss / (magnitude or 1)}
        if "jet_index" in self.network.spec.outputs:
            scores["efficiency"] = right / matched if matched else 0.0
        return scores

    @property
    def best(self) -> dict[str, float]:
        """The row of the epoch whose weights are kept."""
        key, sign = {"loss": ("loss", 1), "efficiency": ("efficiency", -1), "last": ("epoch", -1)}[
            self.recipe.keep
        ]
        return min(self.history, key=lambda row: sign * row[key])

    def epochs(self, progress: Progress, label: str = "") -> Iterator[dict[str, float]]:
        recipe = self.recipe
        done = int(self.history[-1]["epoch"]) if self.history else 0
        task = progress.add_task(label, total=recipe.epochs, completed=done)
        try:
            for epoch in range(done + 1, recipe.epochs + 1):
                lowest = min(self.history, key=lambda row: row["loss"], default={"epoch": 0})
                if recipe.keep != "last" and epoch - lowest["epoch"] > recipe.patience:
                    break
                progress.update(task, description=f"{label}epoch {epoch}/{recipe.epochs}")
                loss = self._epoch(epoch, lambda done: progress.update(task, completed=done))
                row = {"epoch": epoch, "training_loss": loss} | self.measure()
                if not math.isfinite(row["loss"]):
                    raise Diverged(recipe)
                self.history.append(row)
                if self.best is row:
                    self._best = weights_of(self.network)
                self._save()
                yield row
        finally:
            progress.remove_task(task)
        set_weights(self.network, self._best)

    def _epoch(self, epoch: int, report: Callable[[float], None]) -> float:
        recipe, total, magnitude = self.recipe, 0.0, 0.0
        batches = self.train.shuffled(np.random.default_rng([recipe.seed, epoch]))
        before = 0.0
        for step, (share, batch) in enumerate(batches, int(self._optimizer.iterations)):
            rate = learning_rate(recipe, step, (epoch - 1 + (before + share) / 2) / recipe.epochs)
            settings = {"rate": np.array(rate, np.float32), "weight": batch.weight}
            total += float(self._step(batch.inputs, batch.truth, settings))
            if not math.isfinite(total):
                raise Diverged(recipe)
            magnitude, before = magnitude + float(np.abs(batch.weight).sum()), share
            report(epoch - 1 + share)
        return total / (magnitude or 1)

    def _save(self) -> None:
        state = {str(i): v.numpy() for i, v in enumerate(self._optimizer.variables)}
        groups = {"latest": weights_of(self.network), "best": self._best, "optimizer": state}
        save_arrays(self._checkpoint, {"history": self.history}, groups)

    def calibrate(self) -> None:
        """On unvaried events. With so few parameters, training events serve as well as any."""
        if "confidence" not in self.network.spec.outputs:
            return
        batches = chain(
            *(part.nominal(400_000, calibrating=True) for part in (self.train, self.validation))
        )
        rows = [
            raw | {key: batch.weight * batch.truth[f"sets_{key}"] for key in CALIBRATED}
            for batch, _, raw in self.predictions(batches)
        ]
        if rows:
            events = {key: np.concatenate([row[key] for row in rows], axis=-1) for key in rows[0]}
            weights = {key: events.pop(key) for key in CALIBRATED}
            self.network.calibrate(events, weights)
