"""What an exported model says of itself. docs/onnx.md defines the keys."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from ttonnx.core.assignments import MAX_JETS, permutations
from ttonnx.core.blocks import JetRange
from ttonnx.core.topology import LJETS, topology_named
from ttonnx.methods.base import INPUTS, OUTPUTS, Spec
from ttonnx.selection.cuts import Selection, as_dict

FORMAT_VERSION = 2
FORMAT_KEY, CHECKSUM_KEY = "ttonnx_format_version", "sha256"
JET_ORDER = "up to two b-tagged jets, hardest first, then the rest by falling pT"
NO_CHECKSUM = "0" * 64
_LISTS = ("inputs", "outputs", "batch_sizes", "features", "partons", "confidences", "uncertainties")
_MAX_FOLDS, _MAX_BATCH = 20, 2**16


def describe(spec: Spec) -> dict[str, str]:
    """`min_jets` is what a program gets by default: a jet for every role."""
    return {
        FORMAT_KEY: str(FORMAT_VERSION),
        "model": spec.name,
        "topology": spec.topology.name,
        "jet_order": JET_ORDER,
        "any_jet_order": json.dumps(spec.jets.tags_first_above > 0),
        "fewest_jets": str(spec.jets.fewest),
        "min_jets": str(max(spec.jets.fewest, len(spec.topology.roles))),
        "max_jets": str(spec.jets.most),
        "folds": str(spec.folds),
        "batch_step": str(spec.batch_step),
        **{key: json.dumps(getattr(spec, key)) for key in _LISTS},
        "selection": json.dumps(as_dict(spec.selection)),
        CHECKSUM_KEY: NO_CHECKSUM,
    }


def sealed(content: bytes) -> bytes:
    """The file with its checksum, which is that of the file with zeros in its place."""
    before, zeros, after = content.rpartition(NO_CHECKSUM.encode())
    assert zeros
    return before + hashlib.sha256(content).hexdigest().encode() + after


def read_spec(metadata: Mapping[str, str], content: bytes, outputs: list[str]) -> Spec:
    if not metadata.get(FORMAT_KEY, "").isdecimal():
        raise ValueError("an ONNX file, but not a ttonnx model: make one with `ttonnx export`")
    if (version := int(metadata[FORMAT_KEY])) > FORMAT_VERSION:
        raise ValueError(
            f"the model has format version {version}, which is newer than "
            f"version {FORMAT_VERSION} that this ttonnx reads: upgrade ttonnx"
        )
    if version > 1 or CHECKSUM_KEY in metadata:
        stored = metadata.get(CHECKSUM_KEY, "none").encode()
        if (
            hashlib.sha256(content.replace(stored, NO_CHECKSUM.encode())).hexdigest().encode()
            != stored
        ):
            raise ValueError("the model is damaged: its checksum is wrong; copy or export it again")
    try:
        return _spec(_from_version_1(metadata, outputs) if version == 1 else metadata)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"the model's metadata is damaged ({error})") from error


def _spec(metadata: Mapping[str, str]) -> Spec:
    lists: dict[str, Any] = {key: tuple(json.loads(metadata[key])) for key in _LISTS}
    fewest, most, folds = (int(metadata[key]) for key in ("fewest_jets", "max_jets", "folds"))
    if metadata["jet_order"] != JET_ORDER:
        raise ValueError("unknown jet order")
    if not (1 < fewest <= most <= MAX_JETS and 0 < folds <= _MAX_FOLDS):
        raise ValueError("numbers of jets or folds out of range")
    if not 0 < min(lists["batch_sizes"]) <= max(lists["batch_sizes"]) <= _MAX_BATCH:
        raise ValueError("batch sizes out of range")
    if unknown := {*lists["inputs"], *lists["outputs"]} - {*INPUTS, *OUTPUTS}:
        raise ValueError(f"unknown input or output {', '.join(sorted(unknown))}")
    return Spec(
        name=metadata["model"],
        topology=topology_named(metadata["topology"]),
        # Where the order does not matter, tags only decide which jets are left out.
        jets=JetRange(fewest, most, most * json.loads(metadata["any_jet_order"])),
        folds=folds,
        batch_step=max(int(metadata["batch_step"]), 1),
        selection=Selection(**json.loads(metadata["selection"])),
        **lists,
    )


def dense_batch_size(n_jets: int) -> int:
    """For a network that runs on every permutation: about 1,440 rows stay in the cache."""
    return max(1440 // len(permutations(LJETS, n_jets)) // 8 * 8, 8)


def _from_version_1(metadata: Mapping[str, str], outputs: list[str]) -> dict[str, str]:
    sizes, step = [128], 128
    if "confidence" in outputs:
        sizes = [2048, 1024, 512, 256, 64, 32]
    elif "scores" in outputs:
        sizes, step = [dense_batch_size(int(metadata["max_jets"]))], 8
    recipe = json.loads(metadata.get("training", "{}")).get("recipe", {})
    return {
        **metadata,
        "topology": LJETS.name,
        "any_jet_order": "false",
        "fewest_jets": metadata["min_jets"],
        "outputs": json.dumps(outputs),
        "batch_sizes": json.dumps(sizes),
        "batch_step": str(step),
        "selection": json.dumps(recipe.get("selection", {})),
    } | dict.fromkeys(("inputs", "confidences", "uncertainties"), "[]")
