"""Bounded reads; and writes that are whole or absent, and replace only what ttonnx wrote."""

import contextlib
import errno
import gzip
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ttonnx.core.errors import FileError

SCRATCH_PREFIX = ".ttonnx-"
IsOurs = Callable[[Path], object]
_MAX_TEXT_BYTES = 2**28
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def read_text(path: Path, kind: str) -> str:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        content = stream.read(_MAX_TEXT_BYTES + 1)
    if len(content) > _MAX_TEXT_BYTES:
        raise ValueError(f"larger than 256 MiB, so not {kind}")
    try:
        return content.decode(json.detect_encoding(content))  # PowerShell writes UTF-16
    except UnicodeDecodeError:
        raise ValueError("not UTF-8 text: save it as UTF-8") from None


def anything(_: Path) -> bool:
    """For the files of a folder that is known to be ours."""
    return True


def refuse_foreign(target: Path, is_ours: IsOurs, kind: str) -> None:
    if not target.exists():
        return
    if not target.is_file():
        raise FileError(f"{target}: exists, and is not a file")
    with contextlib.suppress(Exception):  # whatever cannot be read is not known to be ours
        if target.stat().st_size == 0 or is_ours(target):
            return
    raise FileError(
        f"{target}: exists, and is not {kind} that ttonnx wrote, so it is left as it is; "
        "choose another name"
    )


def refuse_inputs(target: Path, inputs: Iterable[str | Path]) -> None:
    if target.exists() and any(os.path.exists(path) and target.samefile(path) for path in inputs):
        raise FileError(f"{target}: is also an input; choose another output")


@contextmanager
def _scratch_beside(target: Path, shown: Path) -> Iterator[Path]:
    """A temporary folder on the same file system as `target`, so that a move is atomic."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=target.parent))
    except OSError as error:
        raise FileError(f"{shown}: cannot be written ({error.strerror})") from error
    try:
        yield folder
    except Exception as error:
        if full := _lack_of_room(error):
            raise FileError(f"{shown}: cannot be written ({os.strerror(full)})") from error
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _lack_of_room(error: BaseException | None) -> int | None:
    """Writers fail again while they close, which buries the first cause."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            return error.errno
        error = error.__cause__ or error.__context__
    return None


def _replace(draft: Path, target: Path) -> None:
    """Through a link, and with the permissions and group of what was there."""
    target = target.resolve()
    if target.exists():
        shutil.copymode(target, draft)
        with contextlib.suppress(PermissionError, AttributeError):
            os.chown(draft, -1, target.stat().st_gid)
    shutil.move(draft, target)


@contextmanager
def writing(
    target: Path, is_ours: IsOurs = anything, kind: str = "a file", suffix: str = ""
) -> Iterator[Path]:
    """A path to write to, which replaces `target` only if the block finishes."""
    refuse_foreign(target, is_ours, kind)
    with _scratch_beside(target.resolve(), target) as folder:
        yield (draft := folder / f"{target.name}{suffix}")
        refuse_foreign(target, is_ours, kind)  # a long job gives others time to put one there
        _replace(draft, target)


@contextmanager
def writing_into(target: Path, names: Iterable[str], is_ours: IsOurs, kind: str) -> Iterator[Path]:
    """A folder to write to, whose files move into `target` only if the block finishes.

    `names` are all that such a job can write: those that an earlier one left are removed.
    """
    if target.exists() and not target.is_dir():
        raise FileError(f"{target}: exists, and is not a folder")
    earlier = [target / name for name in names]
    for path in earlier:
        refuse_foreign(path, is_ours, kind)
    with _scratch_beside(target / "files" if target.exists() else target, target) as folder:
        yield folder
        target.mkdir(exist_ok=True)
        for path in earlier:
            if not (folder / path.name).exists():
                path.unlink(missing_ok=True)
        for path in folder.iterdir():
            _replace(path, target / path.name)


def write_text(path: Path, content: str | dict[str, Any]) -> None:
    with writing(path) as draft:
        text = content if isinstance(content, str) else json.dumps(content, indent=1) + "\n"
        draft.write_text(text, encoding="utf-8")
