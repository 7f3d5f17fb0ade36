"""Manifests with a record a line: JSON Lines, CSV and TSV."""

import csv
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from speechkit.errors import DataError
from speechkit.experiments.data.items import field_named
from speechkit.experiments.data.lines import MAX_LINE_LENGTH, keyed_lines, numbered_lines

Records = Iterator[tuple[dict[str, Any], str]]
"""Each with its name for errors."""

_SEPARATORS = "\t,;|"
_TITLE_LINES = 30
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def json_records(path: Path) -> Records:
    for number, line in numbered_lines(path):
        if line.strip():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise DataError(f"{path}, line {number}: expected one whole JSON object on each line")
            yield record, f"{path}, line {number}"


def find_header(path: Path) -> tuple[int, str] | None:
    """The line that names the most known columns, and its separator. What stands above it is a title."""
    best, found = 0.0, None
    for number, line in islice(numbered_lines(path), _TITLE_LINES):
        for separator in _SEPARATORS:
            cells = [cell for cell in line[:4096].split(separator) if cell.strip()]
            fields = {known[0] for cell in cells if (known := field_named(cell))}
            is_header = "audio" in fields or ("id" in fields and bool(fields & {"text", "hotwords"}))
            if is_header and len(fields) > best:
                best, found = len(fields), (number, separator)
    return found


def table_records(path: Path) -> Records:
    if not (header := find_header(path)):
        raise DataError(f"{path}: no header names an audio column, such as path, audio or audio_filepath")
    rows = _rows(path, *header)
    _, names = next(rows)
    known = [field_named(name) for name in names]
    if twice := next(
        (name for name, it in zip(names, known, strict=True) if it and known.count(it) > 1), None
    ):
        raise DataError(f"{path}, line {header[0]}: the column {twice.strip()!r} stands twice")
    needed = max(place for place, it in enumerate(known) if it and it[0] in ("id", "audio"))
    for number, cells in rows:
        if cells == names or not "".join(cells).strip():
            continue
        is_broken = len(cells) < len(names) and cells[-1].startswith('"')
        if len(cells) <= needed or is_broken or "".join(cells[len(names) :]).strip():
            advice = (
                "a cell cannot hold a tab or a line break"
                if header[1] == "\t"
                else f"put text that holds {header[1]!r} in quotes"
            )
            raise DataError(
                f"{path}, line {number}: it has {len(cells)} cells and the header {len(names)}; {advice}"
            )
        yield dict(zip(names, chain(cells, [""] * len(names)), strict=False)), f"{path}, line {number}"


def list_records(path: Path) -> Records:
    """Lines of an id and its phrases, without a header. Of several cells, the last JSON list counts."""
    opening = "".join(line[:200] for _, line in islice(numbered_lines(path), _TITLE_LINES))
    after_id = re.findall(r'(?m)^"?[^\s,;|"]+"?([,;|])', opening)
    if "\t" not in opening and not after_id:
        yield from (({"id": key, "hotwords": rest}, where) for key, rest, where in keyed_lines(path))
        return
    for number, cells in _rows(path, 1, "\t" if "\t" in opening else after_id[-1]):
        key, *rest = [cell.strip() for cell in cells if cell.strip()] or [""]
        lists = [cell for cell in rest if cell.startswith(("[", "{"))][-1:] or rest
        if len(lists) > 1:
            raise DataError(
                f"{path}, line {number}: it has several cells; add a header that names id and hotwords"
            )
        if key:
            yield {"id": key, "hotwords": "".join(lists)}, f"{path}, line {number}"


def _rows(path: Path, first: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    lines = islice(numbered_lines(path), first - 1, None)
    if separator == "\t":  # Common Voice leaves quotation marks as they are, even one that never closes
        yield from (
            (number, [_unquote(cell) for cell in line.rstrip("\n").split("\t")]) for number, line in lines
        )
        return
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    reader = csv.reader((line for _, line in lines), delimiter=separator, skipinitialspace=True)
    number = first
    for cells in reader:
        if first + reader.line_num > number + 1 and any(
            separator in it and it.endswith("\n") for it in cells
        ):
            raise DataError(f"{path}, line {number}: a quotation mark opens and never closes")
        yield number, cells
        number = first + reader.line_num


def _unquote(cell: str) -> str:
    return match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell.strip())) else cell
