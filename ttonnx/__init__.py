"""Reconstruction of lepton+jets top-quark pairs, for coffea and awkward."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ttonnx.methods import load_model
    from ttonnx.nanoevents import attach
    from ttonnx.processor import TTbarProcessor
    from ttonnx.reconstruction import reconstruct
    from ttonnx.selection import Selection
    from ttonnx.sources import branches

__version__ = "0.1.0"
__all__ = ["Selection", "TTbarProcessor", "attach", "branches", "load_model", "reconstruct"]

# Imported on first use, so that `ttonnx --help` does not wait for coffea.
_MODULES = {
    "Selection": "selection",
    "TTbarProcessor": "processor",
    "attach": "nanoevents",
    "branches": "sources",
    "load_model": "methods",
    "reconstruct": "reconstruction",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ttonnx' has no attribute {name!r}")
    return getattr(import_module(f"ttonnx.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
