"""The commands that make events and models."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from ttonnx.cli.options import COUNT, PATH, event_files, take_cuts, with_options
from ttonnx.core.topology import LJETS, TOPOLOGIES
from ttonnx.methods.registry import NETWORKS


def _load_tensorflow() -> None:
    """Its C++ core prints start-up notices before any log level applies."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Off by default without AVX-512, though it makes our small products twice as fast there too.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ["KERAS_BACKEND"] = "tensorflow"  # whatever the user's keras.json says
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as null:
            os.dup2(null.fileno(), 2)
            import keras  # noqa: F401
            import tensorflow as tf

            tf.constant(0)
            tf.get_logger().setLevel("ERROR")
    finally:
        os.dup2(saved, 2)
        os.close(saved)


_recipe_options = with_options(
    click.option(
        "-o", "--output", type=PATH, required=True, help="A new folder, or one to resume."
    ),
    click.option(
        "--model", type=click.Choice(NETWORKS), help="[default: triplet, or that of --init]"
    ),
    click.option("--recipe", "source", help="A TOML file, or 'paper' for the published procedure."),
    click.option("--epochs", type=COUNT),
    click.option("--seed", type=click.IntRange(min=0)),
    click.option("--max-events", type=COUNT, help="Read no more than this many events."),
)


@click.command()
@_recipe_options
@click.option("--init", help="Fine-tune this shipped model or training folder.")
@click.option(
    "--folds", type=COUNT, help="Train this many networks, each blind to the events it scores."
)
@click.option(
    "--feature",
    "features",
    multiple=True,
    help="A further jet field for the network, such as btagDeepFlavB.",
)
@event_files
def train(
    files: tuple[str, ...], tree: str | None, output: Path, source: str | None, **options: Any
) -> None:
    """Train a network on simulated events. Repeat the command to resume."""
    _load_tensorflow()
    from ttonnx.io.inputs import find_files
    from ttonnx.training.fitting.train import recipe_for, train

    options["selection"] = cuts = take_cuts(options)
    options["features"] = list(options["features"]) or None
    train(find_files(files, tree), recipe_for(source, **options), output, cuts)
    click.echo(f"Wrote {output}; `ttonnx export --model` turns it into an ONNX file")


@click.command()
@_recipe_options
@click.option(
    "--minutes",
    type=click.FloatRange(min=0, min_open=True),
    help="Stop after this time; repeat to resume.",
)
@click.option("--space", type=PATH, help="A TOML file of the values to try.")
@event_files
def tune(
    files: tuple[str, ...],
    tree: str | None,
    output: Path,
    source: str | None,
    minutes: float | None,
    space: Path | None,
    **options: Any,
) -> None:
    """Search for hyperparameters as the papers did, and write the winning recipe."""
    _load_tensorflow()
    from ttonnx.io.inputs import find_files
    from ttonnx.training.fitting.train import recipe_for
    from ttonnx.training.fitting.tune import tune

    options["selection"] = cuts = take_cuts(options)
    finished = tune(
        find_files(files, tree), recipe_for(source, **options), output, cuts, space, minutes
    )
    if not finished:
        click.echo("Time is up; repeat the command to go on")
    if (output / "best.toml").exists():
        click.echo(f"Wrote {output / 'best.toml'}, a recipe for `ttonnx train --recipe`")


@click.command()
@click.option("--model", required=True, help="A shipped network, dnn, or a training folder.")
@click.option(
    "-o", "--output", type=PATH, help="The file, or for dnn a folder.  [default: MODEL.onnx]"
)
def export(model: str, output: Path | None) -> None:
    """Write a self-contained ONNX file, checked against Keras."""
    _load_tensorflow()
    from ttonnx.training.export.command import export

    for path in export(model, output):
        click.echo(f"Wrote {path}")


@click.command()
@click.option("--events", type=COUNT, required=True, help="Selected events to write.")
@click.option("-o", "--output", type=PATH, required=True, help="A .root file.")
@click.option(
    "--channel", type=click.Choice(list(TOPOLOGIES)), default=LJETS.name, show_default=True
)
@click.option("--seed", type=click.IntRange(0, 8999), default=1, show_default=True)
@click.option("--top-mass", type=click.FloatRange(100, 1000), help="[default: 173]")
@click.option(
    "--card", help="A Delphes card: a path, or a stock one such as CMS_PileUp.  [default: CMS]"
)
@click.option(
    "--lhe", type=PATH, help="Shower this MadGraph file, with MLM matching if it has extra partons."
)
@click.option("--fast", is_flag=True, help="Turn multi-parton interactions off.")
@click.option("--workers", type=COUNT, default=1, show_default=True)
def simulate(**options: Any) -> None:
    """Make training events with Pythia 8 and Delphes."""
    from ttonnx.training.simulation.command import simulate

    click.echo(f"Wrote {simulate(**options):,} events to {options['output']}")


COMMANDS = (train, tune, export, simulate)
