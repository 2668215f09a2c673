"""The plots in a training folder."""

from pathlib import Path
from typing import Any

import hist
import mplhep
import numpy as np
from scipy.special import softmax

from ttonnx.core.assignments import NO_JET, agreement, row_of
from ttonnx.io.figures import figure
from ttonnx.training.fitting.batches import Batches
from ttonnx.training.fitting.fit import Fit

_EVENTS = 20_000


def plot_learning_curves(
    history: list[dict[str, float]], kept: dict[str, float], path: Path
) -> None:
    panels = [{"training_loss": "training, varied", "loss": "validation"}]
    panels += [{"efficiency": "validation"}] if "efficiency" in kept else []
    with figure(path, columns=len(panels)) as axes:
        for ax, curves, name in zip(axes, panels, ("Loss", "All jets right"), strict=False):
            for key, label in curves.items():
                rows = [row for row in history if key in row]
                ax.plot(
                    [row["epoch"] for row in rows], [row[key] for row in rows], ".-", label=label
                )
            ax.axvline(kept["epoch"], color="grey", linestyle=":", label="kept")
            ax.set(xlabel="Epoch", ylabel=name)
            ax.legend()


def _distributions(fit: Fit, batches: Batches) -> dict[str, hist.Hist]:
    topology, results = fit.network.spec.topology, fit.predictions(batches.nominal(_EVENTS))
    if "jet_index" not in fit.network.spec.outputs:
        label = "log$_{10}$ of the scaled squared error"
        errors = hist.Hist.new.Reg(30, -5, 0, label=label).Weight()
        for batch, outputs, _ in results:
            errors.fill(np.log10(outputs["loss"]), weight=batch.weight)
        return {"all events": errors}
    empty = hist.Hist.new.Reg(20, 0, 1 + 1e-6, label="Permutation probability").Weight()
    right, wrong = empty.copy(), empty.copy()
    for batch, outputs, _ in results:
        true = batch.truth["jets"]
        weight = batch.weight * (true != NO_JET).all(axis=1)
        if "scores" in outputs:
            shares = softmax(outputs["scores"].T, axis=1)
            row = row_of(topology, true, max(batch.inputs["jets"].shape[1], true.shape[1]))
            is_right: Any = np.arange(shares.shape[1]) == row[:, None]
        else:  # only the chosen one is known
            shares = outputs["probability"][:, None]
            is_right = agreement(topology, outputs["jet_index"], true)["all"][:, None]
        right.fill(shares.ravel(), weight=(weight[:, None] * is_right).ravel())
        wrong.fill(shares.ravel(), weight=(weight[:, None] * ~is_right).ravel())
    return {"right permutation": right, "wrong permutations": wrong}


def plot_overtraining(fit: Fit, test: Batches, path: Path) -> None:
    """Training against test events, as in arXiv:1907.11181."""
    trained, tested = _distributions(fit, fit.train), _distributions(fit, test)
    with figure(path, rows=2, height=2.6, sharex=True, height_ratios=[3, 1]) as (ax, ratio):
        for index, name in enumerate(trained):
            seen, unseen = (h / (h.sum().value or 1) for h in (trained[name], tested[name]))
            colour, centres = f"C{index}", seen.axes[0].centers
            mplhep.histplot(
                seen, ax=ax, color=colour, yerr=False, flow="none", label=f"{name}, training"
            )
            errors = np.sqrt(unseen.variances())
            ax.errorbar(
                centres, unseen.values(), errors, fmt=".", color=colour, label=f"{name}, test"
            )
            base = np.where(seen.values() > 0, seen.values(), np.nan)
            ratio.errorbar(centres, unseen.values() / base, errors / base, fmt=".", color=colour)
        ax.set(yscale="log", xlabel="", ylabel="Fraction")
        ax.legend()
        ratio.axhline(1, color="grey")
        ratio.set(xlabel=seen.axes[0].label, ylabel="Test / training", ylim=(0.5, 1.5))


def plot_grid(trials: list[dict[str, Any]], path: Path) -> None:
    """The validation efficiency at each point of a two-dimensional grid."""
    names = list(trials[0]["parameters"])
    across, up = (sorted({trial["parameters"][name] for trial in trials}) for name in names)
    table = np.full((len(up), len(across)), np.nan)
    with figure(path, height=4.4) as (ax,):
        for trial in trials:
            x, y = (
                across.index(trial["parameters"][names[0]]),
                up.index(trial["parameters"][names[1]]),
            )
            table[y, x] = np.nan if trial["value"] is None else 100 * trial["value"]
            text = "diverged" if trial["value"] is None else f"{table[y, x]:.1f}"
            ax.text(x, y, text, ha="center", va="center")
        image = ax.imshow(table, origin="lower", aspect="auto", cmap="YlGn", alpha=0.7)
        ax.figure.colorbar(image, label="All jets right, validation [%]")
        ax.set_xticks(range(len(across)), [f"{value:g}" for value in across])
        ax.set_yticks(range(len(up)), [f"{value:g}" for value in up])
        ax.set(xlabel=names[0], ylabel=names[1])


def plot_trials(trials: list[dict[str, Any]], measure: str, path: Path) -> None:
    with figure(path, height=4.4) as (ax,):
        for trial in trials:
            colour = "lightgrey" if trial["value"] is None else None
            ax.plot(range(1, len(trial["curve"]) + 1), trial["curve"], ".-", color=colour)
        ax.set(
            xlabel="Epoch", ylabel=f"Validation {measure}", title="Grey trials were stopped early"
        )
