"""Progress bars and messages, on standard error."""

import logging

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class ConsoleHandler(logging.Handler):
    """Prints above a running progress bar, without wrapping file names."""

    def emit(self, record: logging.LogRecord) -> None:
        console.print(self.format(record))


def progress_bar() -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    return Progress(*columns, TimeRemainingColumn(elapsed_when_finished=True), console=console)
