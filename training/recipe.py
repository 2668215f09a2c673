"""Everything that decides a training, read from and written to TOML."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import Field, field_validator, model_validator

from ttonnx.catalog import DEFAULT_MODEL, NETWORKS, PERMUTATION_NETWORKS
from ttonnx.files import blaming
from ttonnx.selection import Selection
from ttonnx.settings import Settings, read_toml

RECIPES = Path(__file__).with_name("recipes")
FINE_TUNING_RATE = 0.1

Count = Annotated[int, Field(ge=1, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
Fraction = Annotated[float, Field(ge=0, lt=1, strict=True)]


class Recipe(Settings):
    """docs/training.md explains each key."""

    model: Literal["triplet", "4jet", "5jet", "6jet", "blstm"]
    layers: Annotated[list[Annotated[Count, Field(le=16384)]], Field(min_length=1, max_length=32)]
    activations: list[Literal["relu", "elu", "tanh"]] = []
    features: list[str] = []
    dropout: Fraction = 0.0
    l2: Fraction = 0.0

    seed: Annotated[int, Field(ge=0, lt=2**31, strict=True)] = 0
    init: str | None = None
    folds: Annotated[Count, Field(le=20)] = 1
    epochs: Count
    patience: Count = 20
    keep: Literal["loss", "efficiency"] = "loss"
    batch_size: Count
    optimizer: Literal["adam", "muon"] = "muon"
    learning_rate: Positive
    schedule: Literal["cosine", "constant"] = "cosine"

    loss: Literal["share", "cross-entropy"] = "share"
    teacher: str | None = None
    permutations: Annotated[Count, Field(ge=2)] | None = None

    max_events: Count | None = None
    validation_fraction: Annotated[Fraction, Field(gt=0)] = 0.1
    test_fraction: Fraction = 0.1
    jet_pt_scale: Positive = 1.0
    jet_mass_scale: Positive = 1.0
    vary_scale: Fraction = 0.0
    vary_resolution: Fraction = 0.0
    vary_btag: Fraction = 0.0
    selection: Selection = Selection()

    @field_validator("selection", mode="before")
    @classmethod
    def _known_cuts(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if unknown := set(value) - {field.name for field in fields(Selection)}:
            raise ValueError(f"unknown key {', '.join(sorted(unknown))}")
        return value | {"era": str(value["era"])} if value.get("era") else value

    @model_validator(mode="after")
    def _fits_the_model(self) -> Self:
        only_for: dict[str, tuple[str, ...]] = {"features": ("triplet",), "activations": ("blstm",)}
        only_for |= dict.fromkeys(
            ["teacher", "permutations", "dropout", "l2"], PERMUTATION_NETWORKS
        )
        for key, models in only_for.items():
            if getattr(self, key) and self.model not in models:
                raise ValueError(f"{key} applies to {', '.join(models)} only")
        if self.model == "blstm" and (len(self.layers), len(self.activations)) != (7, 4):
            raise ValueError("blstm takes 7 layers and 4 activations")
        if self.model == "blstm" and self.keep == "efficiency":
            raise ValueError('blstm assigns no jets, so keep must be "loss"')
        if self.model == "triplet" and len(self.layers) != 6:
            raise ValueError(
                "triplet takes 6 layers: jet, pair, triplet, split and two for the head"
            )
        if self.validation_fraction + self.test_fraction >= 1:
            raise ValueError("validation_fraction and test_fraction leave no events to train on")
        return self

    def as_dict(self) -> dict[str, Any]:
        cuts = {k: v for k, v in asdict(self.selection).items() if v is not None}
        return self.model_dump(exclude_none=True) | {"selection": cuts}

    def as_toml(self) -> str:
        return tomli_w.dumps(self.as_dict())

    def changed(self, **changes: Any) -> "Recipe":
        return Recipe.checked(self.as_dict() | changes)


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
    with blaming(source or "recipe"):
        model = given.get("model", wanted)
        if options.get("model", model) != model:
            raise ValueError(f"this is a recipe for {model}, not for {options['model']}")
        if model not in NETWORKS:
            raise ValueError(f"unknown model {model!r}; choose from {', '.join(NETWORKS)}")
        settings = read_toml(RECIPES / f"{model}.toml")
        if inherited.get("model") == model:
            settings |= inherited
        if given.get("init") or options.get("init"):
            settings["learning_rate"] *= FINE_TUNING_RATE
        if isinstance(given.get("selection"), dict):
            options["selection"] = given["selection"] | options.get("selection", {})
        return Recipe.checked(settings | given | options)
