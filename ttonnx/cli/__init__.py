"""The command line. Commands import what they need when they run, so that --help is instant."""

import logging
import signal
import sys

import click

from ttonnx import __version__
from ttonnx.cli import inference, training

_EXTRAS = dict.fromkeys(("keras", "onnx", "optuna", "tensorflow", "tf2onnx", "tomli_w"), "train")
_EXTRAS |= dict.fromkeys(("dask", "distributed"), "dask")


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> object:
        try:
            return super().invoke(context)
        except ModuleNotFoundError as error:
            extra = _EXTRAS.get(str(error.name).partition(".")[0])
            if extra is None:
                raise
            raise click.ClickException(
                f"this needs {error.name}: install ttonnx with its extra [{extra}], "
                f"as in `pip install '.[{extra}]'` in a clone"
            ) from error
        except (ValueError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Reconstruct lepton+jets top-quark pairs."""
    from ttonnx.progress import ConsoleHandler

    log = logging.getLogger("ttonnx")
    log.handlers, log.propagate = [ConsoleHandler()], False
    log.setLevel(logging.INFO)
    # A batch system stops a job with these; exiting in order removes unfinished output.
    for name in ("SIGTERM", "SIGHUP"):
        if signal.getsignal(number := getattr(signal, name, signal.SIGTERM)) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))


for command in (*inference.COMMANDS, *training.COMMANDS):
    main.add_command(command)
