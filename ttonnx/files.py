"""Errors that name their file, and writes that are whole or absent."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class FileError(ValueError):
    """A file that cannot be used; the message names it and the cause."""


@contextmanager
def blaming(path: object) -> Iterator[None]:
    """Turn whatever a reader raises on a damaged file into one error that names the file."""
    try:
        yield
    except (FileError, ImportError):
        raise
    except FileNotFoundError as error:
        raise FileError(f"{path}: no such file") from error
    except Exception as error:
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        raise FileError(f"{path}: {cause}") from error


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A temporary folder on the same file system as `target`, so that a move is atomic."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=".ttonnx-", dir=target.parent))
    except OSError as error:
        raise FileError(f"{target}: cannot be written ({error.strerror})") from error
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def writing(target: Path) -> Iterator[Path]:
    """A path to write to, which replaces `target` only if the block finishes."""
    if target.exists() and not target.is_file():
        raise FileError(f"{target}: exists, and is not a file")
    with scratch_beside(target) as folder:
        yield folder / target.name
        os.replace(folder / target.name, target)


@contextmanager
def writing_into(target: Path) -> Iterator[Path]:
    """A folder to write to, whose files move into `target` only if the block finishes."""
    if target.exists() and not target.is_dir():
        raise FileError(f"{target}: exists, and is not a folder")
    with scratch_beside(target / "files" if target.exists() else target) as folder:
        yield folder
        target.mkdir(exist_ok=True)
        for path in folder.iterdir():
            os.replace(path, target / path.name)


def refuse_to_replace(target: Path, inputs: Iterable[str | Path]) -> None:
    for name in inputs:
        path = Path(str(name).removeprefix("file://"))
        if target.exists() and path.exists() and target.samefile(path):
            raise FileError(f"{target}: is also an input; choose another output")
