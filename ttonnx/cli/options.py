"""Arguments that several commands share."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from ttonnx.btagging import MEDIUM, TAGGERS
from ttonnx.selection import Selection

PATH = click.Path(path_type=Path)
COUNT = click.IntRange(min=1)

_HELP = {
    "era": f"Sets the medium b-tag working point: {', '.join(MEDIUM)}.",
    "tagger": f"{', '.join(TAGGERS)}, or any jet field with --threshold.",
    "threshold": "A jet is tagged above this score.",
    "lepton_pt": "Lowest lepton pT.",
    "muon_eta": "Largest muon |eta|.",
    "electron_eta": "Largest electron |eta|.",
    "muon_isolation": "Largest pfRelIso04_all.",
    "lepton_id": "Require tight leptons.",
    "jet_pt": "Lowest jet pT.",
    "jet_eta": "Largest jet |eta|.",
    "jet_lepton_dr": "Jets nearer to the lepton are dropped.",
    "jet_id": "Require tight jetId, where there is one.",
    "jets": "Jet collection.",
    "muons": "Muon collection, or '' for none.",
    "electrons": "Electron collection, or '' for none.",
    "met": "Missing-momentum collection.",
}


def event_files(command: Callable[..., Any]) -> Callable[..., Any]:
    """FILES, --tree and one option for each field of Selection."""
    for field in reversed(fields(Selection)):
        flag = field.name.replace("_", "-")
        text = _HELP[field.name] + (
            "" if field.default is None else f"  [default: {field.default}]"
        )
        if field.type is bool:
            command = click.option(f"--{flag}/--no-{flag}", default=None, help=text)(command)
        else:
            kind = float if field.type in (float, float | None) else str
            command = click.option(f"--{flag}", type=kind, help=text)(command)
    command = click.option("--tree", help="Tree name.  [default: Events or Delphes]")(command)
    return click.argument("files", nargs=-1, required=True)(command)


def take_cuts(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the Selection's options from `options`, and return those that were given."""
    cuts = {field.name: options.pop(field.name) for field in fields(Selection)}
    return {name: value for name, value in cuts.items() if value is not None}


def model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option(
            "--transfer-functions", type=PATH, help="TOML resolutions for the likelihoods."
        ),
        click.option(
            "--top-mass", type=float, help="Fixed top mass for likelihood.  [default: 173]"
        ),
        click.option(
            "--provider", "providers", multiple=True, help="onnxruntime execution provider."
        ),
    ):
        command = option(command)
    return command


def take_model_options(options: dict[str, Any]) -> dict[str, Any]:
    given = {name: options.pop(name) for name in ("providers", "top_mass", "transfer_functions")}
    return {name: value for name, value in given.items() if value not in (None, ())}
