"""What ttonnx needs of Parquet files beyond their columns."""

import json
from pathlib import Path
from typing import Any

import fsspec

ATTRIBUTES = b"AWKWARD_ATTRS"


def is_parquet(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".parquet", ".pq")


def stored_metadata(path: str | Path) -> dict[str, Any]:
    """What `ak.from_parquet` would give as `attrs`, without reading any rows."""
    import pyarrow.parquet

    with fsspec.open(path) if "://" in str(path) else open(path, "rb") as file:
        return json.loads(
            (pyarrow.parquet.read_metadata(file).metadata or {}).get(ATTRIBUTES, "{}")
        )
