"""Trained Keras weights on disk: plain arrays and JSON in one .npz, so loading runs no code."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ttonnx.catalog import NETWORKS, SHIPPED
from ttonnx.files import FileError, blaming, writing
from ttonnx.training.networks import Network, build_network
from ttonnx.training.recipe import Recipe

FORMAT_VERSION = 1
WEIGHTS_FILE = "model.weights.npz"

Arrays = dict[str, np.ndarray]


def save_arrays(path: Path, info: dict[str, Any], groups: dict[str, Arrays]) -> None:
    arrays: dict[str, Any] = {
        f"{g}/{name}": a for g, named in groups.items() for name, a in named.items()
    }
    with writing(path) as draft:
        np.savez(draft, info=json.dumps({"format": FORMAT_VERSION} | info), **arrays)


def load_arrays(path: Path) -> tuple[dict[str, Any], dict[str, Arrays]]:
    groups: dict[str, Arrays] = {}
    with blaming(path), np.load(path, allow_pickle=False) as stored:
        info = json.loads(stored["info"].item())
        if info["format"] > FORMAT_VERSION:
            raise ValueError(f"format version {info['format']} is newer than this ttonnx: upgrade")
        for key in stored.files:
            group, _, name = key.partition("/")
            if name:
                groups.setdefault(group, {})[name] = stored[key]
    return info, groups


def weights_of(network: Network) -> Arrays:
    return {weight.path: weight.numpy() for weight in network.weights}


def set_weights(network: Network, arrays: Arrays) -> None:
    for weight in network.weights:
        weight.assign(arrays[weight.path])


@dataclass(frozen=True)
class Trained:
    recipe: Recipe
    folds: list[Arrays]
    check_events: Arrays  # a few of a Sample's events for each multiplicity, to test exports on
    provenance: dict[str, Any]

    def networks(self) -> list[Network]:
        networks = [build_network(self.recipe) for _ in self.folds]
        for network, arrays in zip(networks, self.folds, strict=True):
            set_weights(network, arrays)
        return networks

    def save(self, path: Path) -> None:
        info = {"recipe": self.recipe.as_dict(), "provenance": self.provenance}
        groups = {f"fold{index}": arrays for index, arrays in enumerate(self.folds)}
        save_arrays(path, info, groups | {"check": self.check_events})


def load_trained(model: str) -> Trained:
    """A shipped model by name, or a training folder."""
    if model in NETWORKS and (Path(model) / WEIGHTS_FILE).exists():
        raise FileError(
            f"{model}: both a shipped model and a training folder here; "
            f"write ./{model} for the folder, or work elsewhere for the shipped model"
        )
    path = SHIPPED / f"{model}.weights.npz" if model in NETWORKS else Path(model) / WEIGHTS_FILE
    if not path.exists():
        if path.with_name("recipe.toml").exists():
            raise FileError(
                f"{model}: the training has not finished; run the same command to resume"
            )
        raise FileError(f"{model}: neither a training folder nor one of {', '.join(NETWORKS)}")
    info, groups = load_arrays(path)
    with blaming(path):
        recipe = Recipe.checked(info["recipe"])
        folds = [groups[f"fold{index}"] for index in range(recipe.folds)]
        return Trained(recipe, folds, groups["check"], info["provenance"])


def start_from(network: Network, init: Trained, fold: int) -> None:
    """Copy `init`'s weights. Inputs that it lacks, such as a fifth jet, start with zero weight."""
    ours, theirs = network.recipe, init.recipe
    if ours.model != theirs.model and not ours.model[1:] == theirs.model[1:] == "jet":
        raise FileError(f"{ours.init}: a {theirs.model} network cannot start a {ours.model} one")
    if ours.model == theirs.model and (ours.layers, ours.dropout) != (
        theirs.layers,
        theirs.dropout,
    ):
        raise FileError(
            f"{ours.init}: it has layers {theirs.layers} and dropout {theirs.dropout}; set the same"
        )
    if ours.features[: len(theirs.features)] != theirs.features:
        raise FileError(f"{ours.init}: the features must begin with its own, {theirs.features}")
    if theirs.folds not in (1, ours.folds):
        raise FileError(f"{ours.init}: it has {theirs.folds} folds; train with as many")
    arrays = init.folds[fold % theirs.folds]
    for weight in (weight for weight in network.weights if weight.path in arrays):
        source = arrays[weight.path]
        values = (
            np.zeros(weight.shape, np.float32) if weight.trainable else np.array(weight.numpy())
        )
        shared = tuple(slice(min(sizes)) for sizes in zip(source.shape, values.shape, strict=True))
        values[shared] = source[shared]
        weight.assign(values)
