"""The plots in a training folder."""

from pathlib import Path
from typing import Any

import hist
import mplhep
import numpy as np
from scipy.special import log_expit, softmax

from ttonnx.permutations import row_of
from ttonnx.style import figure
from ttonnx.training.batches import Batches
from ttonnx.training.fit import predictions
from ttonnx.training.networks import Network, PermutationNetwork

_EVENTS = 20_000


def plot_learning_curves(
    history: list[dict[str, float]], kept: dict[str, float], path: Path
) -> None:
    panels = [{"training_loss": "training, varied", "loss": "validation"}]
    panels += [{"efficiency": "validation"}] if "efficiency" in kept else []
    with figure(path, columns=len(panels)) as axes:
        for ax, curves, name in zip(axes, panels, ("Loss", "All four jets right"), strict=False):
            for key, label in curves.items():
                rows = [row for row in history if key in row]
                ax.plot(
                    [row["epoch"] for row in rows], [row[key] for row in rows], ".-", label=label
                )
            ax.axvline(kept["epoch"], color="grey", linestyle=":", label="kept")
            ax.set(xlabel="Epoch", ylabel=name)
            ax.legend()


def _distributions(network: Network, batches: Batches) -> dict[str, hist.Hist]:
    if not network.assigns_jets:
        errors = hist.Hist.new.Reg(
            30, -5, 0, label="log$_{10}$ of the scaled squared error"
        ).Weight()
        for batch, outputs in predictions(network, batches, _EVENTS):
            losses = np.asarray(network.event_losses(batch.inputs, batch.targets, outputs))
            errors.fill(np.log10(losses), weight=batch.weight)
        return {"all events": errors}
    empty = hist.Hist.new.Reg(20, 0, 1 + 1e-6, label="Permutation probability").Weight()
    right, wrong = empty.copy(), empty.copy()
    for batch, outputs in predictions(network, batches, _EVENTS):
        label = row_of(batch.true_jets, batch.block.n_jets)
        scores, weight = outputs["scores"][label >= 0], batch.weight[label >= 0]
        shares = softmax(
            log_expit(scores) if isinstance(network, PermutationNetwork) else scores, axis=1
        )
        is_right = np.arange(shares.shape[1]) == label[label >= 0, None]
        right.fill(shares[is_right], weight=weight)
        wrong.fill(shares[~is_right], weight=np.repeat(weight, shares.shape[1] - 1))
    return {"right permutation": right, "wrong permutations": wrong}


def plot_overtraining(network: Network, train: Batches, test: Batches, path: Path) -> None:
    """Training against test events, as in arXiv:1907.11181."""
    trained, tested = _distributions(network, train), _distributions(network, test)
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
        ax.figure.colorbar(image, label="All four jets right, validation [%]")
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
