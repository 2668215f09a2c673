"""One look for every plot."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
import mplhep
from matplotlib.figure import Figure

from ttonnx.files import writing

_STYLE = {
    "font.size": 12,
    "axes.labelsize": 13,
    "axes.titlesize": 13,
    "legend.fontsize": 10,
    "xtick.labelsize": 11,
    "ytick.labelsize": 11,
    "xtick.major.size": 6,
    "ytick.major.size": 6,
    # Minor ticks take most of the time to draw a page of panels.
    "xtick.minor.visible": False,
    "ytick.minor.visible": False,
    "axes.linewidth": 1,
}


def plain(text: str) -> str:
    """A user's text as a label: matplotlib reads $...$ as maths, and hides a leading underscore."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


@contextmanager
def figure(
    path: Path, rows: int = 1, columns: int = 1, height: float = 3.9, **options: Any
) -> Iterator[Any]:
    """Yields the axes, flat, and saves the figure. It leaves pyplot's state alone."""
    with matplotlib.style.context([mplhep.style.CMS, _STYLE]):
        canvas = Figure(
            figsize=(max(4.8 * columns, 6.4), height * rows + 0.4), layout="constrained"
        )
        yield canvas.subplots(rows, columns, squeeze=False, **options).ravel()
        with writing(path) as draft:
            canvas.savefig(draft, dpi=90)
