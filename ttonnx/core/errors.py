"""Errors that name their file, and never its secrets.

Messages put options in backticks, as Python spells them; the command line respells those.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]*@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*")
_SECRETS = re.compile(r"://([^/@\s]*)@|://[^\s?]*\?(\S+)")


class FileError(ValueError):
    """A file that cannot be read or written.

    The message names the file and the cause. Nothing was lost or left half-written.
    """


def public(text: object) -> str:
    """Text without the passwords and queries of its URLs, where access tokens travel."""
    return _QUERY.sub(r"\1", _CREDENTIALS.sub("", str(text)))


def refuse_newer(version: int, known: int) -> None:
    if version > known:
        raise ValueError(f"format version {version} is newer than this ttonnx: upgrade")


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Turn whatever a reader raises on a damaged file into one FileError that names the file."""
    try:
        yield
    except (FileError, ModuleNotFoundError, MemoryError):
        raise
    except Exception as error:
        cause = "no such file" if isinstance(error, FileNotFoundError) else public(error)
        secrets = [part for found in _SECRETS.findall(str(path)) for part in found if part]
        # Libraries also quote a URL in pieces.
        for value in (piece for secret in secrets for piece in re.split("[&=:]", secret)):
            cause = cause.replace(value, "…") if len(value) > 5 else cause
        cause = " ".join(cause.split())[:500] or type(error).__name__
        raise FileError(f"{public(path)}: {cause}") from (None if secrets else error)
