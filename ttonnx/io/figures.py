"""One look for every plot."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib.style
import mplhep
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ttonnx.io.files import writing

Draw = Callable[[Any], None]  # on a matplotlib Axes
_DPI, _PANEL_WIDTH, _PANEL_HEIGHT, _LEGEND_HEIGHT = 90, 4.8, 3.6, 0.6
_STYLE = {
    "font.size": 12,
    "axes.labelsize": 13,
    "axes.titlesize": 13,
    "legend.fontsize": 10,
    "legend.handlelength": 3,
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


def _styled() -> AbstractContextManager[None]:
    """It leaves pyplot's state alone."""
    return matplotlib.style.context([mplhep.style.CMS, _STYLE])


def _pixels(canvas: Figure) -> Image.Image:
    canvas.canvas.draw()
    return Image.fromarray(np.asarray(canvas.canvas.buffer_rgba()))  # type: ignore[attr-defined]


def _canvas(width: float, height: float, **options: Any) -> Figure:
    return FigureCanvasAgg(Figure((width, height), _DPI, **options)).figure


def _save(image: Image.Image, path: Path) -> None:
    signature = PngInfo()
    signature.add_text("Software", "ttonnx")
    with writing(path) as draft:
        image.convert("RGB").save(draft, pnginfo=signature, dpi=(_DPI, _DPI), compress_level=1)


@contextmanager
def figure(
    path: Path, rows: int = 1, columns: int = 1, height: float = 3.9, **options: Any
) -> Iterator[Any]:
    """Yields the axes, flat, and saves the figure."""
    with _styled():
        canvas = _canvas(
            max(_PANEL_WIDTH * columns, 6.4), height * rows + 0.4, layout="constrained"
        )
        yield canvas.subplots(rows, columns, squeeze=False, **options).ravel()
        _save(_pixels(canvas), path)


class _Easel:
    """One axes for many panels, since making axes and their ticks takes longer than drawing them.

    The margins are fixed, because fitting them would draw everything twice.
    """

    def __init__(self, width: float) -> None:
        self._canvas, across, up = _canvas(width, _PANEL_HEIGHT), width - 1.15, _PANEL_HEIGHT - 1
        box = 0.95 / width, 0.65 / _PANEL_HEIGHT, across / width, up / _PANEL_HEIGHT
        self._ax = self._canvas.add_axes(box)
        self._ax.xaxis.set_label_coords(1, -0.34 / up)
        self._ax.yaxis.set_label_coords(-0.68 / across, 1)

    def paint(self, draw: Draw) -> tuple[Image.Image, dict[str, Any]]:
        """The picture, and the entries for a legend."""
        ax = self._ax
        for artist in (*ax.lines, *ax.patches, *ax.collections, *ax.texts):
            artist.remove()
        ax.containers.clear()
        ax.relim()
        ax.set(xscale="linear", yscale="linear", xlabel="", ylabel="", title="", autoscale_on=True)
        ax.locator_params(nbins=5)
        draw(ax)
        if ax.get_yscale() == "log":  # its usual labels would load the parser for maths
            ax.yaxis.set_major_formatter("{x:g}")
            ax.minorticks_off()
        handles, labels = ax.get_legend_handles_labels()
        return _pixels(self._canvas), dict(zip(labels, handles, strict=True))


def draw_pages(pages: Mapping[Path, tuple[Sequence[Draw], int]]) -> None:
    """Each page's panels, so many to a row, under one legend; no file if there are none."""
    easel = cache(_Easel)
    with _styled():
        for path, (panels, columns) in pages.items():
            if panels:
                _draw_page(path, easel(_PANEL_WIDTH * (1 + (columns == 1))), panels, columns)


def _draw_page(path: Path, easel: _Easel, panels: Sequence[Draw], columns: int) -> None:
    page, entries, columns = None, dict[str, Any](), min(columns, len(panels))
    for position, draw in enumerate(panels):
        picture, labelled = easel.paint(draw)
        (width, height), top = picture.size, round(_LEGEND_HEIGHT * _DPI)
        size = width * columns, top + height * -(-len(panels) // columns)
        page = page or Image.new("RGB", size, "white")
        page.paste(picture, (position % columns * width, top + position // columns * height))
        entries |= labelled
    assert page
    if entries:
        strip = _canvas(inches := page.width / _DPI, _LEGEND_HEIGHT)
        strip.legend(handles=entries.values(), loc="upper center", ncols=int(inches / 2.2))
        page.paste(_pixels(strip))
    _save(page, path)
