"""One look for every plot."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
import mplhep
from matplotlib.figure import Figure
from PIL import Image

from ttonnx.io.files import writing

_DPI, _PANEL_WIDTH = 90, 4.8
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
    "axes.titley": 1.0,
}


def plain(text: str) -> str:
    """A user's text as a label: matplotlib reads $...$ as maths, and hides a leading underscore."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def is_plot(path: Path) -> bool:
    """Those of ttonnx 0.1.0 are not signed, but have an unusual resolution."""
    with Image.open(path) as image:
        return image.info.get("Software") == "ttonnx" or round(image.info["dpi"][0]) == _DPI


@contextmanager
def _canvas(path: Path, width: float, height: float, **options: Any) -> Iterator[Figure]:
    """It leaves pyplot's state alone."""
    with matplotlib.style.context([mplhep.style.CMS, _STYLE]):
        yield (canvas := Figure(figsize=(width, height), **options))
        with writing(path) as draft:
            canvas.savefig(
                draft, dpi=_DPI, metadata={"Software": "ttonnx"}, pil_kwargs={"compress_level": 3}
            )


@contextmanager
def figure(
    path: Path, rows: int = 1, columns: int = 1, height: float = 3.9, **options: Any
) -> Iterator[Any]:
    """Yields the axes, flat, and saves the figure."""
    size = max(_PANEL_WIDTH * columns, 6.4), height * rows + 0.4
    with _canvas(path, *size, layout="constrained") as canvas:
        yield canvas.subplots(rows, columns, squeeze=False, **options).ravel()


def draw_panels(
    path: Path, panels: Sequence[Callable[[Any], None]], columns: int, width: float = _PANEL_WIDTH
) -> None:
    """One axes for each function, under one legend; nothing if there are none.

    The margins are fixed, because fitting them would draw everything twice.
    """
    if not panels:
        return
    columns, height = min(columns, len(panels)), 3.5
    rows = -(-len(panels) // columns)
    total = width * columns, height * rows + 0.55
    with _canvas(path, *total) as canvas:
        entries: dict[str, Any] = {}
        for position, draw in enumerate(panels):
            left, bottom = position % columns * width, (rows - 1 - position // columns) * height
            box = (left + 0.95, bottom + 0.65, width - 1.15, height - 1.0)
            x, y, across, up = (inches / total[i % 2] for i, inches in enumerate(box))
            ax = canvas.add_axes((x, y, across, up))
            ax.locator_params(nbins=5)
            ax.xaxis.set_label_coords(1, -0.34 / box[3])
            ax.yaxis.set_label_coords(-0.68 / box[2], 1)
            draw(ax)
            entries |= dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
        if entries:
            columns = int(total[0] / 2.2)
            canvas.legend(handles=entries.values(), loc="upper center", ncols=columns)
