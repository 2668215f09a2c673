"""`ttonnx tune`: the papers' hyperparameter searches, kept in an Optuna journal."""

import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState
from pydantic import Field
from rich.progress import Progress

from ttonnx.core.assignments import permutations
from ttonnx.core.errors import naming
from ttonnx.core.progress import progress_bar
from ttonnx.core.settings import Settings, read_toml
from ttonnx.core.topology import LJETS
from ttonnx.io.files import write_text
from ttonnx.io.inputs import InputFile
from ttonnx.methods.registry import PERMUTATION_NETWORKS
from ttonnx.training.fitting.fit import Diverged
from ttonnx.training.fitting.folder import Job, open_job
from ttonnx.training.fitting.plots import plot_grid, plot_trials
from ttonnx.training.fitting.train import prepare
from ttonnx.training.networks.permutation import N_JETS
from ttonnx.training.recipe import Count, Fraction, Positive, Recipe

log = logging.getLogger("ttonnx")
_ENDED = (TrialState.COMPLETE, TrialState.PRUNED)
_Some = Field(min_length=1, max_length=100)


class Space(Settings):
    """The values to try. The grids are those of arXiv:1907.11181; batches count permutations."""

    depths: Annotated[list[Annotated[Count, Field(le=32)]], _Some] = [2, 3, 4, 5, 6, 7]
    widths: Annotated[list[Annotated[Count, Field(le=16384)]], _Some] = [128, 256, 512, 1024, 2048]
    first_learning_rate: Positive = 1e-3
    first_batch_size: Count = 6000
    learning_rates: Annotated[list[Positive], _Some] = [1e-5, 1e-4, 1e-3, 1e-2, 1e-1]
    batch_sizes: Annotated[list[Count], _Some] = [1200, 6000, 12000, 60000]
    dropouts: Annotated[list[Fraction], _Some] = [0.0, 0.05, 0.1, 0.15, 0.2, 0.25]
    l2s: Annotated[list[Fraction], _Some] = [0.0, 1e-10, 1e-9, 1e-8, 1e-7]
    trials: Count = 40
    width_factor: Annotated[Positive, Field(ge=1, le=16)] = 2.0
    activations: Annotated[list[Literal["relu", "elu", "tanh"]], _Some] = ["relu", "elu", "tanh"]


@dataclass(frozen=True)
class _Stage:
    name: str
    distributions: dict[str, BaseDistribution]
    changes: Callable[[dict[str, Any]], dict[str, Any]]  # a trial's parameters to recipe keys
    points: Sequence[dict[str, Any] | None]  # None is drawn at random


def _grids(recipe: Recipe, space: Space) -> list[_Stage]:
    def events(batch_size: int) -> int:
        return max(
            batch_size // (recipe.permutations or len(permutations(LJETS, N_JETS[recipe.model]))), 1
        )

    def grid(
        name: str, changes: Callable[[dict[str, Any]], dict[str, Any]], **axes: Sequence[Any]
    ) -> _Stage:
        points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
        return _Stage(
            name,
            {key: CategoricalDistribution(values) for key, values in axes.items()},
            changes,
            points,
        )

    def structure(point: dict[str, Any]) -> dict[str, Any]:
        return {
            "layers": [max(point["width"] >> depth, 1) for depth in range(point["depth"])],
            "learning_rate": space.first_learning_rate,
            "batch_size": events(space.first_batch_size),
            "keep": "efficiency",
            "dropout": 0.0,
            "l2": 0.0,
        }

    return [
        grid("structure", structure, depth=space.depths, width=space.widths),
        grid(
            "optimiser",
            lambda point: point | {"batch_size": events(point["batch_size"])},
            learning_rate=space.learning_rates,
            batch_size=space.batch_sizes,
        ),
        grid("regularisation", dict, dropout=space.dropouts, l2=space.l2s),
    ]


def _sampled(recipe: Recipe, space: Space) -> list[_Stage]:
    """arXiv:1909.01144 drew sizes and activations uniformly, and stopped weak trials early."""
    rate, factor = recipe.learning_rate, space.width_factor
    widths = {
        f"layer{i}": IntDistribution(
            max(round(width / factor), min(width, 1)), round(width * factor)
        )
        for i, width in enumerate(recipe.layers)
    }
    activations = {
        f"activation{i}": CategoricalDistribution(space.activations)
        for i in range(len(recipe.activations))
    }

    def changes(point: dict[str, Any]) -> dict[str, Any]:
        return {
            "layers": [point[name] for name in widths],
            "activations": [point[name] for name in activations],
            "learning_rate": point["learning_rate"],
        }

    distributions = {
        **widths,
        **activations,
        "learning_rate": FloatDistribution(rate / 10, rate * 3, log=True),
    }
    return [_Stage("sampled", distributions, changes, [None] * space.trials)]


def tune(
    files: Sequence[InputFile],
    recipe: Recipe,
    folder: Path,
    cuts: dict[str, Any],
    space_file: Path | None = None,
    minutes: float | None = None,
) -> bool:
    """Search, or go on searching, and say whether the search is complete.

    The time budget is checked after each epoch, so that every call makes progress.
    """
    deadline = time.monotonic() + 60 * (minutes or float("inf"))
    with naming(space_file):
        space = Space.checked(read_toml(space_file) if space_file else {})
    if recipe.folds > 1 or recipe.init or recipe.keep == "last":
        raise ValueError(
            "a search trains single networks from scratch, and compares their best epochs: "
            'leave folds, init and keep = "last" out of its recipe'
        )
    job = open_job(folder, files, recipe, cuts, command="tune", space=space.model_dump())
    recipe = job.recipe
    with naming(files[0].path):
        prepare(job, recipe, folder / "unused")
    write_text(folder / "job.json", job.identity)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = JournalStorage(JournalFileBackend(str(folder / "journal.log")))
    on_grid = recipe.model in PERMUTATION_NETWORKS
    with progress_bar() as progress:
        for stage in (_grids if on_grid else _sampled)(recipe, space):
            study = optuna.create_study(
                storage=storage,
                study_name=stage.name,
                direction="maximize" if on_grid or recipe.keep == "efficiency" else "minimize",
                pruner=optuna.pruners.NopPruner()
                if on_grid
                else optuna.pruners.SuccessiveHalvingPruner(1, 3),
                load_if_exists=True,
            )
            complete = _search(study, stage, recipe, job, folder, deadline, progress)
            ended = study.get_trials(states=_ENDED)
            if any(trial.state == TrialState.COMPLETE for trial in ended):
                recipe = recipe.changed(**stage.changes(study.best_params))
                write_text(folder / "best.toml", recipe.as_toml())
                _report(stage, ended, recipe, folder)
            elif complete:
                raise Diverged(recipe)
            if not complete:
                return False
    return True


def _search(
    study: optuna.Study,
    stage: _Stage,
    base: Recipe,
    job: Job,
    folder: Path,
    deadline: float,
    progress: Progress,
) -> bool:
    # An interrupted trial is asked for again below, and goes on from its checkpoint.
    for interrupted in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(interrupted.number, state=TrialState.FAIL)
    for position in range(len(study.get_trials(states=_ENDED)), len(stage.points)):
        study.sampler = optuna.samplers.RandomSampler(base.seed + position)
        if (point := stage.points[position]) and not study.get_trials(states=[TrialState.WAITING]):
            study.enqueue_trial(point)
        trial = study.ask(stage.distributions)
        recipe = base.changed(**stage.changes(trial.params))
        checkpoint = (
            folder / f"checkpoint_{hashlib.sha256(recipe.as_toml().encode()).hexdigest()[:12]}.npz"
        )
        fit = prepare(job, recipe, checkpoint)[0]
        label, state = f"{stage.name} {position + 1}/{len(stage.points)}", TrialState.COMPLETE
        for row in fit.history:
            trial.report(row[recipe.keep], int(row["epoch"]))
        try:
            for row in fit.epochs(progress, f"{label}, "):
                trial.report(row[recipe.keep], int(row["epoch"]))
                if row["epoch"] < recipe.epochs and trial.should_prune():
                    state = TrialState.PRUNED
                    break
                if time.monotonic() > deadline:
                    return False
        except Diverged:
            state = TrialState.PRUNED
        value = fit.best[recipe.keep] if state == TrialState.COMPLETE else None
        study.tell(trial, value, state)
        checkpoint.unlink(missing_ok=True)
        log.info(
            "%s, %s: %s",
            label,
            trial.params,
            "stopped early" if value is None else f"{recipe.keep} {value:.5g}",
        )
    return True


def _report(stage: _Stage, trials: list[FrozenTrial], recipe: Recipe, folder: Path) -> None:
    rows = [
        {
            "parameters": trial.params,
            "value": trial.value if trial.state == TrialState.COMPLETE else None,
            "curve": list(trial.intermediate_values.values()),
        }
        for trial in trials
    ]
    write_text(folder / f"{stage.name}.json", {"measure": recipe.keep, "trials": rows})
    if stage.points[0] is None:
        plot_trials(rows, recipe.keep, folder / f"{stage.name}.png")
    else:
        plot_grid(rows, folder / f"{stage.name}.png")
