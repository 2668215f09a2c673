"""The commands that need no TensorFlow."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ttonnx.cli.options import (
    COUNT,
    PATH,
    event_files,
    model_options,
    quick_imports,
    respelled,
    take_cuts,
    take_model_options,
)
from ttonnx.methods.registry import DEFAULT_MODEL, METHODS, applicable_options, load_model
from ttonnx.selection.cuts import with_cuts

if TYPE_CHECKING:
    from ttonnx.jobs.work import Summary

_MODEL_HELP = "A name from `ttonnx models`, or an exported .onnx file."
_SHOWN_FAILURES = 20
_model = click.option("--model", default=DEFAULT_MODEL, show_default=True, help=_MODEL_HELP)


@click.command()
@click.option(
    "-o",
    "--output",
    required=True,
    help="A .parquet or .root file, or FOLDER/ for one output for each input.",
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["parquet", "root"]),
    help="In a folder.  [default: parquet]",
)
@_model
@click.option("--workers", type=COUNT, help="Start a local dask cluster of this size.")
@click.option("--scheduler", metavar="ADDRESS", help="Join a running dask cluster.")
@click.option("--threads", type=COUNT, default=1, help="Threads for each worker.")
@click.option(
    "--chunk-size", type=COUNT, default=100_000, show_default=True, help="Events at a time."
)
@click.option("--plots", type=PATH, help="Draw the histograms into this folder.")
@click.option(
    "--skip-bad-files", is_flag=True, help="List files that fail, and succeed all the same."
)
@click.option(
    "--variation",
    "suffixes",
    multiple=True,
    metavar="SUFFIX",
    help="Also reconstruct from Jet_pt_SUFFIX.",
)
@click.option("--jec", type=PATH, help="A correctionlib file of jet energy corrections.")
@click.option("--jec-correction", metavar="NAME", help="Its entry that corrects raw jets.")
@click.option(
    "--jec-uncertainty",
    multiple=True,
    metavar="NAME",
    help="Its entry for an Up and a Down variation.",
)
@model_options
@event_files
def run(
    files: tuple[str, ...],
    tree: str | None,
    output: str,
    kind: str | None,
    model: str,
    **options: Any,
) -> None:
    """Reconstruct every event, and write one row for each.

    FILES are paths, globs, URLs, text files that list them, or coffea filesets in JSON. With a
    folder as the output, repeat the command to resume.
    """
    if options["workers"] and options["scheduler"]:
        raise click.UsageError("give --workers or --scheduler, not both")
    target = Path(output).expanduser()
    is_folder = output.endswith(("/", os.sep)) or target.is_dir()
    if kind and not is_folder and target.suffix.lower() != f".{kind}":
        raise click.UsageError(f"--format {kind} does not fit {output}; end a folder's name in /")
    with quick_imports():
        from ttonnx.io.inputs import find_files
        from ttonnx.jobs.cluster import Place
        from ttonnx.jobs.variations import Variations
        from ttonnx.jobs.work import Work

    method, plots = load_model(model, **take_model_options(options)), options["plots"]
    variations = Variations.load(
        *map(options.pop, ("suffixes", "jec", "jec_correction", "jec_uncertainty"))
    )
    cuts = with_cuts(method.spec.selection, take_cuts(options))
    work = Work(method, cuts, variations, options["threads"], options["chunk_size"], bool(plots))
    inputs, place = find_files(files, tree), Place(options["workers"], options["scheduler"])
    with ExitStack() as stack:
        if plots:
            from ttonnx.io.figures import is_plot
            from ttonnx.io.files import writing_into
            from ttonnx.jobs.histograms import PLOTS, draw

            drafts = stack.enter_context(writing_into(plots, PLOTS, is_plot, "a plot"))
        if is_folder:
            from ttonnx.jobs.campaign import run_campaign

            summary = run_campaign(inputs, target, kind or "parquet", work, place)
        else:
            from ttonnx.jobs.run import run as run_single

            summary = run_single(inputs, target, work, place, options["skip_bad_files"])
        if plots:
            draw(
                method.spec,
                {name: tally.histograms for name, tally in summary.tallies.items()},
                drafts,
            )
    _print(summary, "Skipped" if options["skip_bad_files"] else "Failed")
    if summary.failures and (not options["skip_bad_files"] or not summary.tallies):
        raise click.ClickException(
            f"{len(summary.failures):,} of {len(inputs):,} files failed, the first being "
            f"{summary.failures[0]}. {target / 'manifest.json'} lists them; "
            "repeat the command to retry"
        )
    click.echo(f"Wrote {output}")


def _print(summary: "Summary", failed: str) -> None:
    for dataset, tally in summary.tallies.items():
        click.echo(f"Cutflow of {dataset}" if len(summary.tallies) > 1 else "Cutflow")
        for cause, count in tally.cutflow.items():
            click.echo(f"  {cause:<18}{count:>14,}{count / max(tally.cutflow['events'], 1):>9.1%}")
    for problem in summary.failures[:_SHOWN_FAILURES]:
        click.echo(f"{failed} {respelled(problem, run)}")
    if len(summary.failures) > _SHOWN_FAILURES:
        click.echo(f"{failed} {len(summary.failures) - _SHOWN_FAILURES:,} more files")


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
    with quick_imports():
        from ttonnx.evaluation.command import evaluate as evaluate_models
        from ttonnx.evaluation.report import summary
        from ttonnx.io.inputs import find_files

    cuts, given = take_cuts(options), take_model_options(options)
    for name in given:
        if not any(name in applicable_options(model) for model in models):
            raise ValueError(f"`{name}` applies to none of the models")
    methods = {
        model: load_model(
            model, **{k: v for k, v in given.items() if k in applicable_options(model)}
        )
        for model in models
    }
    click.echo(summary(evaluate_models(find_files(files, tree), methods, output, cuts, **options)))
    click.echo(f"Wrote {output / 'report.html'}")


@click.command()
@_model
@event_files
def branches(files: tuple[str, ...], tree: str | None, model: str, **options: Any) -> None:
    """List the branches that the selection and the model read."""
    from ttonnx.io.inputs import find_files
    from ttonnx.io.readers import branches_of

    spec, cuts = load_model(model).spec, take_cuts(options)
    found = [branches_of(file, spec, cuts) for file in find_files(files, tree)]
    click.echo("\n".join(dict.fromkeys(name for names in found for name in names)))


@click.command()
def models() -> None:
    """List the built-in models."""
    for name, entry in METHODS.items():
        click.echo(f"{name:<21}{entry.channel:<10}{entry.description}")


COMMANDS = (run, evaluate, branches, models)
