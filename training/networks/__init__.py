"""The Keras networks. Features and scalers live inside them, and so inside their ONNX graphs."""

from importlib import import_module

from ttonnx.methods.registry import METHODS
from ttonnx.training.networks.base import Network
from ttonnx.training.recipe import Recipe


def build_network(recipe: Recipe) -> Network:
    module, _, kind = str(METHODS[recipe.model].network).partition(":")
    return getattr(import_module(f"{__name__}.{module}"), kind)(recipe)
