"""Reconstruction of top-quark pairs, for coffea and awkward."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ttonnx.core.telemetry import turn_telemetry_off

if TYPE_CHECKING:
    from ttonnx.columnar.flat import flatten, unflatten
    from ttonnx.columnar.matching import match
    from ttonnx.columnar.nanoevents import attach
    from ttonnx.columnar.reconstruction import reconstruct
    from ttonnx.core.errors import FileError
    from ttonnx.io.outputs import read
    from ttonnx.io.readers import branches
    from ttonnx.io.sample_files import write_sample
    from ttonnx.jobs.processor import TTbarProcessor
    from ttonnx.methods.base import Method
    from ttonnx.methods.registry import load_model
    from ttonnx.selection.cuts import Selection

__version__ = "0.2.0"
__all__ = [
    "FileError",
    "Method",
    "Selection",
    "TTbarProcessor",
    "attach",
    "branches",
    "flatten",
    "load_model",
    "match",
    "read",
    "reconstruct",
    "unflatten",
    "write_sample",
]

# Imported on first use, so that `ttonnx --help` does not wait for coffea.
_MODULES = {
    "FileError": "core.errors",
    "Method": "methods.base",
    "Selection": "selection.cuts",
    "TTbarProcessor": "jobs.processor",
    "attach": "columnar.nanoevents",
    "branches": "io.readers",
    "flatten": "columnar.flat",
    "load_model": "methods.registry",
    "match": "columnar.matching",
    "read": "io.outputs",
    "reconstruct": "columnar.reconstruction",
    "unflatten": "columnar.flat",
    "write_sample": "io.sample_files",
}

turn_telemetry_off()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ttonnx' has no attribute {name!r}")
    return getattr(import_module(f"ttonnx.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
