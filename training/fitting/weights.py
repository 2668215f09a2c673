"""Trained Keras weights on disk: plain arrays and JSON in one .npz, so loading runs no code."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ttonnx.core.errors import FileError, naming, refuse_newer
from ttonnx.core.objects import Arrays
from ttonnx.io.files import writing
from ttonnx.methods.registry import NETWORKS, PERMUTATION_NETWORKS, SHIPPED
from ttonnx.training.fitting.migration import checkpoint_from_version_1, model_from_version_1
from ttonnx.training.networks import Network, build_network
from ttonnx.training.networks.layers import Dense
from ttonnx.training.networks.maps import Map
from ttonnx.training.recipe import Recipe

FORMAT_VERSION = 2
WEIGHTS_FILE = "model.weights.npz"


def _checksum(info: dict[str, Any], arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(info).encode())
    for name, values in sorted(arrays.items()):
        digest.update(name.encode() + values.tobytes())
    return digest.hexdigest()


def save_arrays(path: Path, info: dict[str, Any], groups: dict[str, Arrays]) -> None:
    arrays: dict[str, Any] = {
        f"{g}/{name}": np.asarray(a) for g, named in groups.items() for name, a in named.items()
    }
    info = {"format": FORMAT_VERSION} | info
    with writing(path) as draft:
        np.savez(draft, info=json.dumps(info | {"sha256": _checksum(info, arrays)}), **arrays)


def load_arrays(path: Path) -> tuple[dict[str, Any], dict[str, Arrays]]:
    with naming(path), path.open("rb") as stream, np.load(stream, allow_pickle=False) as stored:
        info = json.loads(stored["info"].item())
        refuse_newer(info["format"], FORMAT_VERSION)
        arrays = {key: stored[key] for key in stored.files if key != "info"}
        if info["format"] > 1 and info.pop("sha256", None) != _checksum(info, arrays):
            raise ValueError("damaged: its checksum is wrong, so an array is missing or changed")
    groups: dict[str, Arrays] = {}
    for key, values in arrays.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = values
    return info, groups


def load_checkpoint(path: Path, recipe: Recipe) -> tuple[list[dict[str, float]], dict[str, Arrays]]:
    info, groups = load_arrays(path)
    with naming(path):
        return info["history"], checkpoint_from_version_1(groups) if info["format"] == 1 else groups


def weights_of(network: Network) -> Arrays:
    return {weight.path: weight.numpy() for weight in network.weights}


def set_weights(network: Network, arrays: Arrays) -> None:
    for weight in network.weights:
        if weight.path not in arrays or arrays[weight.path].shape != tuple(weight.shape):
            raise ValueError(f"damaged: the array {weight.path} is missing or has the wrong shape")
        weight.assign(arrays[weight.path])


@dataclass(frozen=True)
class Trained:
    recipe: Recipe
    folds: list[Arrays]
    check_events: (
        Arrays  # the inputs of a few events, as "number of jets/input", to test exports on
    )
    provenance: dict[str, Any]
    path: Path | None = None

    def networks(self) -> list[Network]:
        networks = [build_network(self.recipe) for _ in self.folds]
        with naming(self.path):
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
    folder = Path(model).expanduser()
    path = SHIPPED / f"{model}.weights.npz" if model in NETWORKS else folder / WEIGHTS_FILE
    if not path.exists():
        if path.with_name("recipe.toml").exists():
            raise FileError(
                f"{model}: the training has not finished; run the same command to resume"
            )
        raise FileError(f"{model}: neither a training folder nor one of {', '.join(NETWORKS)}")
    info, groups = load_arrays(path)
    with naming(path):
        try:
            if info["format"] == 1:
                groups = model_from_version_1(groups)
            recipe = Recipe.checked(info["recipe"])
            folds = [groups[f"fold{index}"] for index in range(recipe.folds)]
            return Trained(recipe, folds, groups["check"], info["provenance"], path)
        except KeyError as error:
            raise ValueError(f"damaged: the array {error} is missing") from None


def _refuse_other_shapes(ours: Recipe, theirs: Recipe) -> None:
    if ours.model != theirs.model and not {ours.model, theirs.model} <= {*PERMUTATION_NETWORKS}:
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
    if lost := {*theirs.inputs, *theirs.heads} - {*ours.inputs, *ours.heads}:
        raise FileError(
            f"{ours.init}: its inputs and heads include {', '.join(sorted(lost))}; keep them"
        )
    if theirs.folds not in (1, ours.folds):
        raise FileError(f"{ours.init}: it has {theirs.folds} folds; train with as many")


def _shared_positions(
    ours: tuple[tuple[str, int], ...], theirs: tuple[tuple[str, int], ...]
) -> tuple[list[int], list[int]]:
    """Where the channels that two layers have in common lie in each."""
    labels = [[(name, i) for name, size in runs for i in range(size)] for runs in (ours, theirs)]
    shared = [label for label in labels[0] if label in labels[1]]
    return [labels[0].index(each) for each in shared], [labels[1].index(each) for each in shared]


def start_from(network: Network, init: Trained, fold: int) -> None:
    """Copy `init`'s weights. Inputs that it lacks, such as a fifth jet, start with zero weight."""
    _refuse_other_shapes(network.recipe, init.recipe)
    source = init.networks()[fold % init.recipe.folds]
    theirs, fresh = weights_of(source), weights_of(network)
    # For each axis of a weight: where the shared entries lie in ours and in theirs
    places: dict[str, list[tuple[list[int], list[int]]]] = {}
    layers = {layer.name: layer for layer in source.all_layers() if isinstance(layer, Dense)}
    for layer in (each for each in network.all_layers() if each.name in layers):
        rows = _shared_positions(layer.rows, layers[layer.name].rows)
        columns = _shared_positions(layer.columns, layers[layer.name].columns)
        places |= {layer.kernel.path: [rows, columns], layer.bias.path: [rows]}
        for weight in layer.scaler.weights if layer.scaler else ():
            count = sum(position < weight.shape[0] for position in columns[0])
            places[weight.path] = [(columns[0][:count], columns[1][:count])]
    maps = {
        w.path for layer in network.all_layers() if isinstance(layer, Map) for w in layer.weights
    }
    for weight in (weight for weight in network.weights if weight.path in theirs):
        old = theirs[weight.path]
        if weight.path in maps and old.shape != tuple(weight.shape):
            continue  # it is fitted anew after training
        leading = [
            ([*range(min(sizes))],) * 2 for sizes in zip(old.shape, weight.shape, strict=True)
        ]
        axes = places.get(weight.path, leading)
        values = np.array(fresh[weight.path] * (not weight.trainable))
        values[np.ix_(*(axis[0] for axis in axes))] = old[np.ix_(*(axis[1] for axis in axes))]
        weight.assign(values)
