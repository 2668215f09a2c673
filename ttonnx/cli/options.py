"""Arguments that several commands share."""

import gc
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from ttonnx.selection.cuts import Selection, kind_of
from ttonnx.selection.working_points import POINTS

Command = Callable[..., Any]
COUNT = click.IntRange(min=1)
_MODEL_OPTIONS = ("min_jets", "providers", "top_mass", "transfer_functions")


class _UserPath(click.Path):
    def convert(self, value: Any, *context: Any) -> Any:
        return Path(str(super().convert(value, *context))).expanduser()


PATH = _UserPath()


@contextmanager
def quick_imports() -> Iterator[None]:
    """Modules make no garbage, so the collector need not search them, now or at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def with_options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _cut_option(name: str, default: Any) -> Callable[[Command], Command]:
    """Its help is the field's line in Selection's docstring."""
    line = re.search(rf"^ +{name}: (.*)", Selection.__doc__ or "", re.M)
    text = re.sub(r"`(\w+)`", r"--\1", line[1]) if line else ""
    text += f" One of {', '.join(POINTS)}." * (name == "era")
    text += "" if default is None else f"  [default: the model's; {default}]"
    flag = name.replace("_", "-")
    if kind_of(name) is bool:
        return click.option(f"--{flag}/--no-{flag}", default=None, help=text)
    return click.option(f"--{flag}", type=kind_of(name), help=text)


event_files = with_options(
    click.argument("files", nargs=-1, required=True),
    click.option("--tree", help="Tree name.  [default: Events or Delphes]"),
    *(_cut_option(field.name, field.default) for field in fields(Selection)),
)
model_options = with_options(
    click.option("--min-jets", type=COUNT, help="Also answer events with so few jets."),
    click.option("--provider", "providers", multiple=True, help="onnxruntime execution provider."),
    click.option("--top-mass", type=float, help="Fixed top mass for likelihood.  [default: 173]"),
    click.option("--transfer-functions", type=PATH, help="TOML resolutions for the likelihoods."),
)


def respelled(message: str, command: click.Command) -> str:
    """With each `python_name` or `python_name=False` as the command's option."""
    options = {option.name: option for option in command.params if isinstance(option, click.Option)}

    def spelling(found: re.Match[str]) -> str:
        if found[1] not in options:
            return found[0]
        option = options[found[1]]
        return option.secondary_opts[0] if found[2] else max(option.opts, key=len)

    return re.sub(r"`(\w+)(=False)?`", spelling, message)


def _take(options: dict[str, Any], names: Any) -> dict[str, Any]:
    taken = {name: options.pop(name) for name in names}
    return {name: value for name, value in taken.items() if value not in (None, ())}


def take_cuts(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the Selection's options from `options`, and return those that were given."""
    return _take(options, [field.name for field in fields(Selection)])


def take_model_options(options: dict[str, Any]) -> dict[str, Any]:
    return _take(options, _MODEL_OPTIONS)
