"""The Keras networks. Features and scalers live inside them, and so inside their ONNX graphs."""

from ttonnx.training.networks.base import Network
from ttonnx.training.networks.blstm import BLSTM
from ttonnx.training.networks.permutation import PermutationNetwork
from ttonnx.training.networks.triplet import Triplet
from ttonnx.training.recipe import Recipe


def build_network(recipe: Recipe) -> Network:
    kinds: dict[str, type[Network]] = {"triplet": Triplet, "blstm": BLSTM}
    return kinds.get(recipe.model, PermutationNetwork)(recipe)
