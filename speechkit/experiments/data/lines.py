"""The lines of a text file."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from speechkit.errors import DataError, first_line

MAX_LINE_LENGTH = 2**24


def numbered_lines(path: Path, longest: int = MAX_LINE_LENGTH) -> Iterator[tuple[int, str]]:
    """Of a UTF-8 file that is plain or, if named .gz, gzipped. Each keeps its line break."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(longest + 1), ""), 1):
                if "\0" in line:
                    raise UnicodeError
                if len(line) > longest:
                    raise DataError(f"{path}, line {number}: it has over {longest:,} characters")
                yield number, line
    except UnicodeError as error:
        raise DataError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path}: {getattr(error, 'strerror', None) or first_line(error)}") from error


def keyed_lines(path: Path) -> Iterator[tuple[str, str, str]]:
    """Each line's first word, its rest, and its name for errors, as in Kaldi's files."""
    for number, line in numbered_lines(path):
        if parts := line.split(maxsplit=1):
            yield parts[0], "".join(parts[1:]).strip(), f"{path}, line {number}"


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
