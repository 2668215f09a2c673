"""TOML files that users write, checked against a schema."""

import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from ttonnx.core.errors import naming

MAX_BYTES = 2**20


def read_toml(path: Path) -> dict[str, Any]:
    with naming(path):
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("larger than 1 MiB, so not a settings file")
        try:
            # Windows editors put a byte-order mark first.
            values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except UnicodeDecodeError:
            raise ValueError("not UTF-8 text, which TOML requires: save it as UTF-8") from None
        except tomllib.TOMLDecodeError as error:
            raise ValueError(f"not valid TOML: {error}") from None
        if not values:
            raise ValueError("it holds no settings")
        return values


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def checked(cls, values: dict[str, Any]) -> Self:
        """Raises one ValueError that names each wrong key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = []
            for problem in error.errors():
                key = ".".join(map(str, problem["loc"]))
                text = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
                problems.append(f"{key}: {text}".removeprefix(": ").replace("Value error, ", ""))
            raise ValueError("; ".join(problems)) from None
