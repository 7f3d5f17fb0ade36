"""Writing files so that a killed process leaves the old contents or the new."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

from speechkit.errors import DataError


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{path}: {error.strerror or error}") from error


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole."""
    partial = path.with_name(f".{uuid4().hex}.partial")
    with naming_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_whole(path: Path, contents: bytes | str) -> None:
    with replacing(path) as file:
        file.write(contents if isinstance(contents, bytes) else contents.encode(errors="replace"))


def json_line(value: Any, indent: int | None = None) -> bytes:
    # A file name that is not UTF-8 becomes an escape that JSON reads back.
    return f"{json.dumps(value, ensure_ascii=False, indent=indent)}\n".encode(errors="backslashreplace")
