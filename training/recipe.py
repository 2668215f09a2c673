"""Everything that decides a training, read from and written to TOML."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import Field, field_validator, model_validator

from ttonnx.core.errors import naming
from ttonnx.core.settings import Settings, read_toml
from ttonnx.methods.registry import DEFAULT_MODEL, NETWORKS, PERMUTATION_NETWORKS
from ttonnx.selection.cuts import Selection, as_dict, given_cuts, with_cuts

RECIPES = Path(__file__).with_name("recipes")
FINE_TUNING_RATE = 0.1

Count = Annotated[int, Field(ge=1, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Fraction = Annotated[float, Field(ge=0, lt=1, strict=True)]


_TRIPLETS = ("triplet", "triplet-floating")
_ASSIGNERS = (*_TRIPLETS, "hadronic", "dilepton")
# Keys, and entries of `inputs` and `heads`, that not every model has
_ONLY_FOR: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("features", "inputs", "heads", "partial_weight", "plain_relu"), _ASSIGNERS),
    "teacher": (*_TRIPLETS, *PERMUTATION_NETWORKS),
    **dict.fromkeys(("permutations", "dropout", "l2"), PERMUTATION_NETWORKS),
    **dict.fromkeys(("few_jets", "down"), _TRIPLETS),
    "neutrino": (*_TRIPLETS, "dilepton"),
    "spin_correlations": ("dilepton",),
    "activations": ("blstm",),
}
_LAYERS = dict.fromkeys((*_TRIPLETS, "hadronic"), "jet, pair, triplet, split, then two or more")
_LAYERS["dilepton"] = "jet, pair, then two or more"


class FileUse(Settings):
    """How the files whose names fit `pattern` are used."""

    pattern: str
    share: Annotated[float, Field(ge=0, le=100)] = 1.0
    calibrate: list[Literal["confidence", "spectrum"]] = ["confidence", "spectrum"]
    confidence_weight: Share = 1.0
    redraw_btag: Share | None = None
    spin_correlations: Share | None = None
    jet_pt_scale: Positive = 1.0
    jet_mass_scale: Positive = 1.0


class Recipe(Settings):
    """docs/training.md explains each key."""

    model: str
    layers: Annotated[
        list[Annotated[int, Field(ge=0, le=16384, strict=True)]], Field(min_length=1, max_length=32)
    ]
    activations: list[Literal["relu", "elu", "tanh"]] = []
    features: list[str] = []
    inputs: list[Literal["btag_levels", "jet_pt_cut", "few_jets"]] = []
    heads: list[Literal["confidences", "uncertainty", "neutrino", "down"]] = []
    plain_relu: Annotated[bool, Field(strict=True)] = False
    dropout: Fraction = 0.0
    l2: Fraction = 0.0

    seed: Annotated[int, Field(ge=0, lt=2**31, strict=True)] = 0
    init: str | None = None
    folds: Annotated[Count, Field(le=20)] = 1
    epochs: Count
    patience: Count = 20
    keep: Literal["loss", "efficiency", "last"] = "loss"
    batch_size: Count
    optimizer: Literal["adam", "muon"] = "muon"
    learning_rate: Positive
    schedule: Literal["cosine", "constant"] = "cosine"

    loss: Literal["share", "cross-entropy"] = "share"
    teacher: str | None = None
    permutations: Annotated[Count, Field(ge=2)] | None = None
    partial_weight: Annotated[float, Field(ge=0)] = 0.0
    parton_weight: Positive = 1.0

    max_events: Count | None = None
    validation_fraction: Annotated[Fraction, Field(gt=0)] = 0.1
    test_fraction: Fraction = 0.1
    jet_pt_scale: Positive = 1.0
    jet_mass_scale: Positive = 1.0
    vary_scale: Fraction = 0.0
    vary_mass: Fraction = 0.0
    vary_resolution: Fraction = 0.0
    vary_btag: Fraction = 0.0
    vary_jet_pt: Annotated[float, Field(ge=0)] = 0.0
    redraw_btag: Share = 0.0
    spin_correlations: Share = 0.0
    files: list[FileUse] = []
    selection: Selection = Selection()

    @field_validator("selection", mode="plain")
    @classmethod
    def _known_cuts(cls, value: Any) -> Selection:
        if not isinstance(value, dict):
            raise ValueError("must be a table of cuts")
        if unknown := set(value) - {field.name for field in fields(Selection)}:
            raise ValueError(f"unknown key {', '.join(sorted(unknown))}")
        try:
            return Selection(**value)
        except TypeError as error:
            raise ValueError(str(error).replace("`", "")) from None

    @model_validator(mode="after")
    def _fits_the_model(self) -> Self:
        require_network(self.model)
        for key, models in _ONLY_FOR.items():
            used = getattr(self, key, None) or key in (*self.inputs, *self.heads)
            if used and self.model not in models:
                raise ValueError(f"{key} applies to {', '.join(models)} only")
        if self.model == "blstm" and (len(self.layers), len(self.activations)) != (7, 4):
            raise ValueError("blstm takes 7 layers and 4 activations")
        if self.model == "blstm" and self.keep == "efficiency":
            raise ValueError('blstm assigns no jets, so keep must be "loss"')
        if len(self.layers) <= _LAYERS.get(self.model, "").count(",") + (self.model in _LAYERS):
            raise ValueError(
                f"{self.model}'s layers are: {_LAYERS[self.model]} for the second stage"
            )
        if self.validation_fraction + self.test_fraction >= 1:
            raise ValueError("validation_fraction and test_fraction leave no events to train on")
        return self

    def as_dict(self) -> dict[str, Any]:
        values = self.model_dump(exclude_none=True, exclude={"selection"})
        return values | {"selection": as_dict(self.selection)}

    def as_toml(self) -> str:
        return tomli_w.dumps(self.as_dict())

    def changed(self, **changes: Any) -> "Recipe":
        return Recipe.checked(self.as_dict() | changes)


def require_network(model: str) -> None:
    if model not in NETWORKS:
        raise ValueError(f"unknown model {model!r}; choose from {', '.join(NETWORKS)}")


def load_recipe(
    source: str | Path | None = None, inherited: dict[str, Any] | None = None, **options: Any
) -> Recipe:
    """The model's defaults, then `inherited`, then a file or built-in recipe, then `options`."""
    options = {key: value for key, value in options.items() if value is not None}
    inherited = inherited or {}
    wanted = options.get("model", inherited.get("model", DEFAULT_MODEL))
    given: dict[str, Any] = {}
    if source is not None:
        built_in = RECIPES / f"{source}-{wanted}.toml"
        if source in ("paper", "shipped") and not built_in.exists():
            raise ValueError(f"there is no {source} recipe for {wanted}")
        given = read_toml(built_in if source in ("paper", "shipped") else Path(source))
    with naming(source or "recipe"):
        model = given.get("model", wanted)
        if options.get("model", model) != model:
            raise ValueError(f"this is a recipe for {model}, not for {options['model']}")
        require_network(model)
        settings = read_toml(RECIPES / f"{model}.toml")
        if inherited.get("model") == model:
            settings |= inherited
        if given.get("init") or options.get("init"):
            settings["learning_rate"] *= FINE_TUNING_RATE
        cuts = options.pop("selection", {})
        if "selection" in given:
            given["selection"] = Recipe.checked(settings | given).selection
            cuts = given_cuts(given.pop("selection")) | cuts
        recipe = Recipe.checked(settings | given | options)
    return recipe.changed(selection=as_dict(with_cuts(recipe.selection, cuts)))
