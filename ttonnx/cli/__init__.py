"""The command line. Commands import what they need when they run, so that --help is instant."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from ttonnx import __version__
from ttonnx.cli import inference, training
from ttonnx.cli.options import respelled
from ttonnx.core.errors import public

_EXTRAS = dict.fromkeys(("keras", "onnx", "optuna", "tensorflow", "tf2onnx", "tomli_w"), "train")
_EXTRAS |= dict.fromkeys(("cryptography", "dask", "distributed"), "dask")


class _Interrupted(click.ClickException):
    exit_code = 128 + signal.SIGINT


@contextmanager
def _insistent_signals() -> Iterator[None]:
    """Python drops what a signal raises inside a finaliser, such as uproot's; so send it again."""

    def resend(lost: Any) -> None:
        stop = lost.exc_value
        code: Any = _Interrupted.exit_code if isinstance(stop, KeyboardInterrupt) else None
        code = stop.code if isinstance(stop, SystemExit) else code
        if code in [128 + number for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]:
            threading.Timer(0.01, os.kill, (os.getpid(), code - 128)).start()
        else:
            usual(lost)

    usual, sys.unraisablehook = sys.unraisablehook, resend
    try:
        yield
    finally:
        sys.unraisablehook = usual


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> object:
        try:
            with _insistent_signals():
                return super().invoke(context)
        except ModuleNotFoundError as error:
            extra = _EXTRAS.get(str(error.name).partition(".")[0])
            if extra is None:
                raise click.ClickException(public(error)) from error
            raise click.ClickException(
                f"this needs {error.name}: install ttonnx with its extra [{extra}], "
                f"as in `pip install '.[{extra}]'` in a clone"
            ) from error
        except (ValueError, OSError) as error:
            command = self.commands[str(context.invoked_subcommand)]
            raise click.ClickException(respelled(public(error), command)) from error
        except MemoryError as error:
            raise click.ClickException("out of memory") from error
        except KeyboardInterrupt:
            raise _Interrupted("interrupted; nothing is half-written") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Reconstruct top-quark pairs."""
    from ttonnx.core.progress import ConsoleHandler

    log = logging.getLogger("ttonnx")
    log.handlers, log.propagate = [ConsoleHandler()], False
    log.setLevel(logging.INFO)
    # A batch system stops a job with these; exiting in order removes unfinished output.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))


for command in (*inference.COMMANDS, *training.COMMANDS):
    main.add_command(command)
