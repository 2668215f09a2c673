"""The commands that need no TensorFlow."""

from pathlib import Path
from typing import Any

import click

from ttonnx.catalog import DEFAULT_MODEL, DESCRIPTIONS
from ttonnx.cli.options import (
    COUNT,
    PATH,
    event_files,
    model_options,
    take_cuts,
    take_model_options,
)
from ttonnx.selection import Selection

_MODEL_HELP = "A name from `ttonnx models`, or an exported .onnx file."


@click.command()
@click.option("-o", "--output", type=PATH, required=True, help="A .parquet or .root file.")
@click.option("--model", default=DEFAULT_MODEL, show_default=True, help=_MODEL_HELP)
@click.option("--workers", type=COUNT, help="Start a local dask cluster of this size.")
@click.option("--scheduler", metavar="ADDRESS", help="Join a running dask cluster.")
@click.option("--threads", type=COUNT, default=1, help="Threads for each worker.")
@click.option("--chunk-size", type=COUNT, default=100_000, show_default=True, help="Events a task.")
@click.option("--plots", type=PATH, help="Draw the histograms into this folder.")
@click.option("--skip-bad-files", is_flag=True, help="List and leave out files that fail.")
@model_options
@event_files
def run(
    files: tuple[str, ...],
    tree: str | None,
    output: Path,
    model: str,
    workers: int | None,
    **options: Any,
) -> None:
    """Reconstruct every event, and write one row for each.

    FILES are paths, globs, URLs or coffea filesets in JSON.
    """
    if workers and options["scheduler"]:
        raise click.UsageError("give --workers or --scheduler, not both")
    from ttonnx import job
    from ttonnx.methods import load_model
    from ttonnx.sources import find_files

    selection = Selection(**take_cuts(options))
    method = load_model(model, **take_model_options(options))
    summary = job.run(
        find_files(files, tree), output, method, selection, workers=workers or 1, **options
    )
    for dataset, cutflow in summary.cutflows.items():
        click.echo(f"Cutflow of {dataset}" if len(summary.cutflows) > 1 else "Cutflow")
        for cause, count in cutflow.items():
            click.echo(f"  {cause:<18}{count:>14,}{count / max(cutflow['events'], 1):>9.1%}")
    for problem in summary.skipped:
        click.echo(f"Skipped {problem}")
    click.echo(f"Wrote {output}")


@click.command()
@click.option("-o", "--output", type=PATH, required=True, help="The report's folder.")
@click.option(
    "--model",
    "models",
    multiple=True,
    default=[DEFAULT_MODEL],
    help=f"{_MODEL_HELP} Repeat to compare.",
)
@click.option("--max-events", type=COUNT, help="Read no more than this many events.")
@model_options
@event_files
def evaluate(
    files: tuple[str, ...], tree: str | None, output: Path, models: tuple[str, ...], **options: Any
) -> None:
    """Compare models on simulated events: report.html, metrics.json and plots."""
    from ttonnx import evaluation
    from ttonnx.methods import applicable_options, load_model
    from ttonnx.sources import find_files

    selection, given = Selection(**take_cuts(options)), take_model_options(options)
    for name in given:
        if not any(name in applicable_options(model) for model in models):
            raise ValueError(f"{name} applies to none of the models")
    methods = {
        model: load_model(
            model, **{k: v for k, v in given.items() if k in applicable_options(model)}
        )
        for model in models
    }
    metrics = evaluation.evaluate(find_files(files, tree), methods, output, selection, **options)
    click.echo(evaluation.summary(metrics))
    click.echo(f"Wrote {output / 'report.html'}")


@click.command()
@click.option("--model", default=DEFAULT_MODEL, show_default=True, help=_MODEL_HELP)
@event_files
def branches(files: tuple[str, ...], tree: str | None, model: str, **options: Any) -> None:
    """List the branches that the selection and the model read."""
    from ttonnx import sources

    selection = Selection(**take_cuts(options))
    found = [
        sources.branches(f.path, model, selection, f.tree) for f in sources.find_files(files, tree)
    ]
    click.echo("\n".join(dict.fromkeys(name for names in found for name in names)))


@click.command()
def models() -> None:
    """List the built-in models."""
    for name, description in DESCRIPTIONS.items():
        click.echo(f"{name:<21}{description}")


COMMANDS = (run, evaluate, branches, models)
