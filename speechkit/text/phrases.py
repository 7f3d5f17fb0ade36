"""Hotword lists, as people type them and as they save them."""

import csv
import math
import os
import re
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from speechkit.errors import OptionError

MAX_PHRASES = 200_000
MAX_PHRASE_LENGTH = 200
_MAX_FILE_BYTES = 2**25
_MAX_WEIGHT = 1000

_FILE_NAME = re.compile(r"\.(txt|csv|tsv|lst|list|json|ya?ml|xlsx?)$|^(/|\./|\.\./|~)", re.IGNORECASE)
_NUMBER = r"[+-]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][+-]?\d+)?"
# "10:30" and "1,000" are phrases, not phrases with weights.
_WEIGHTED = re.compile(rf"(.*?\S) *(?:[\t;|]|(?<!\d)[,:]|: |,(?!\d{{3}}$))\s*\"?({_NUMBER})\"?")
_EMPTY_CELLS = re.compile(r'^(""|[\s,;|])+|([\s,;|]|(?<=[\s,;|])"")+$')
_LOOSE_COMMA = re.compile(r"(?<!\d),|,(?!\d)")
_HEADER = re.compile(
    r"\"?(hot ?word|phrase|word|term|keyword)s?\"?(\s*[\t,;|]\s*\"?(weight|boost|score)s?\"?)?", re.IGNORECASE
)


def read_phrases(source: Any) -> dict[str, float]:
    """Each phrase's weight, from a file, a list, a mapping, or one string of phrases between commas."""
    if isinstance(source, os.PathLike) or (isinstance(source, str) and _names_a_file(source)):
        return _checked(_read_file(Path(source).expanduser()), f"hotwords {os.fspath(source)!r}")
    if isinstance(source, str):
        source = re.split("[,\n]", source)
    if not isinstance(source, Iterable):
        raise OptionError(
            f"hotwords must be a file, a list of phrases or a mapping to weights, not {source!r}"
        )
    return _checked(
        source.items() if isinstance(source, Mapping) else ((it, 1.0) for it in source), "hotwords"
    )


def _names_a_file(text: str) -> bool:
    return bool(_FILE_NAME.search(text)) or os.path.isfile(text)  # noqa: PTH113 (Path raises on a long name)


def _checked(entries: Iterable[tuple[Any, Any]], name: str) -> dict[str, float]:
    phrases = {}
    for phrase, weight in entries:
        phrase = str(phrase) if type(phrase) is int else phrase  # as YAML reads 747
        if not isinstance(phrase, str):
            raise OptionError(f"{name}: a phrase must be text, not {phrase!r}")
        if len(phrase) > MAX_PHRASE_LENGTH:
            raise OptionError(f"{name}: {phrase[:30]!r}... has over {MAX_PHRASE_LENGTH} characters")
        if not isinstance(weight, Real) or not math.fabs(weight) <= _MAX_WEIGHT:
            raise OptionError(
                f"{name}: the weight of {phrase!r} must be a number within ±{_MAX_WEIGHT}, not {weight!r}"
            )
        if phrase.strip():
            phrases[" ".join(phrase.split())] = float(weight)
        if len(phrases) > MAX_PHRASES:
            raise OptionError(f"{name}: a list can hold up to {MAX_PHRASES} phrases")
    return phrases


def _read_file(path: Path) -> list[tuple[str, float]]:
    """A phrase a line, with an optional weight. Lines that start with # and a space are comments."""
    name = f"hotwords {str(path)!r}"
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_BYTES)
    except UnicodeDecodeError as error:
        raise OptionError(f"{name}: not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise OptionError(f"{name}: {error.strerror}") from error
    if "\0" in text or len(text) == _MAX_FILE_BYTES:
        raise OptionError(f"{name}: not UTF-8 text of under {_MAX_FILE_BYTES >> 20} MB")
    lines = [
        (number, _EMPTY_CELLS.sub("", line[: 4 * MAX_PHRASE_LENGTH]))
        for number, line in enumerate(text.split("\n"), 1)
    ]
    lines = [(number, line) for number, line in lines if line.strip('"\t ,;') and not line.startswith("# ")]
    # Whatever stands above a header is a title.
    headers = [
        place
        for place, (_, line) in enumerate(lines[:5])
        if _HEADER.fullmatch(line) and (not place or not line.isalpha())
    ]
    return [
        _read_line(line, f"{name}, line {number}")
        for number, line in lines[headers[0] + 1 if headers else 0 :]
    ]


def _read_line(line: str, name: str) -> tuple[str, float]:
    phrase, weight = match.groups() if (match := _WEIGHTED.fullmatch(line)) else (line, "1")
    if phrase.startswith('"') and len(cells := next(csv.reader([phrase[: 2 * MAX_PHRASE_LENGTH]]))) == 1:
        phrase = cells[0]
    elif re.search(r"[\t;|]", phrase) or (_LOOSE_COMMA.search(phrase) and not re.search(r"[\t;|]", line)):
        raise OptionError(
            f"{name}: {line[:40]!r} has several fields; give one phrase a line, then its weight if any, "
            'and put a phrase with a comma in "quotes"'
        )
    return phrase, float(weight.replace(",", "."))
