"""Any dataset or file of transcripts, as items."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from speechkit.errors import DataError
from speechkit.experiments.data.folders import AUDIO_SUFFIXES, read_kaldi, read_tree
from speechkit.experiments.data.items import Item, as_item, from_fields, read_list
from speechkit.experiments.data.lines import keyed_lines, numbered_lines, suffix_of
from speechkit.experiments.data.tables import Records, find_header, json_records, list_records, table_records

Data = str | os.PathLike[str] | Iterable[Any]

_JSON = (".jsonl", ".json", ".ndjson")
_TRN = re.compile(r"(.*)\(([^()]+)\)\s*")
_LISTS = re.compile(r"\t\s*(?=[\[{])")


@dataclass(frozen=True)
class Dataset:
    """Reads `source` anew each time that it is iterated. Ids are checked to be distinct."""

    source: Data
    limit: int | None = None
    hotword_lists: str | None = None

    @property
    def path(self) -> Path | None:
        return Path(self.source).expanduser() if isinstance(self.source, str | os.PathLike) else None

    def __iter__(self) -> Iterator[Item]:
        name = self.path or "the data"
        given = read_lists(Path(self.hotword_lists).expanduser()) if self.hotword_lists else ()
        lists = {item.id: item.hotwords for item in given if item.hotwords is not None}
        count = listed = 0
        for item in islice(distinct(self._items(), str(name)), self.limit):
            if item.audio is None:
                raise DataError(
                    f"{name}: {item.id} names no audio; the field is audio_filepath, audio or path"
                )
            count, listed = count + 1, listed + (item.id in lists)
            yield replace(item, hotwords=lists[item.id]) if item.id in lists else item
        if not count:
            raise DataError(f"{name}: it holds no utterances")
        if self.hotword_lists and not listed:
            raise DataError(f"{self.hotword_lists}: it has a list for no id of {name}")

    def count(self) -> int | None:
        """None for an iterable without a length. A file is read through, so that any fault shows at once."""
        if self.path:
            return sum(1 for _ in self)
        return (
            min(len(self.source), self.limit or len(self.source)) if isinstance(self.source, Sized) else None
        )

    def _items(self) -> Iterator[Item]:
        if self.path:
            return read_dataset(self.path)
        if isinstance(self.source, Mapping) or not isinstance(self.source, Iterable):
            raise DataError("data must be a path or an iterable of items; of a DatasetDict, give one split")
        return (as_item(value, position) for position, value in enumerate(self.source))


def read_dataset(path: Path) -> Iterator[Item]:
    if path.name == "wav.scp" or (path / "wav.scp").is_file():
        return read_kaldi(path if path.is_dir() else path.parent)
    if path.is_dir():
        return read_tree(path)
    if path.suffix.lower() in AUDIO_SUFFIXES and path.exists():
        return iter([Item(path.stem, path.absolute())])
    return _items(json_records(path) if suffix_of(path) in _JSON else table_records(path), path)


def read_transcripts(path: Path) -> Iterator[Item]:
    """A dataset; sclite's trn; or lines of an id, a text and, after a tab, perhaps a JSON list of words."""
    if path.is_dir() or suffix_of(path) in _JSON or find_header(path):
        return distinct(read_dataset(path), str(path))
    return distinct(_read_trn(path) if suffix_of(path) == ".trn" else _read_keyed(path), str(path))


def read_lists(path: Path) -> Iterator[Item]:
    """Ids with their `hotwords`, from a manifest or from lines of the two."""
    read = json_records if suffix_of(path) in _JSON else table_records if find_header(path) else list_records
    return _items(read(path), path)


def distinct(items: Iterable[Item], name: str) -> Iterator[Item]:
    seen = set()
    for item in items:
        if item.id in seen:
            raise DataError(f"{name}: the id {item.id} stands twice")
        seen.add(item.id)
        yield item


def _items(records: Records, path: Path) -> Iterator[Item]:
    return (from_fields(record, where, path.parent, place) for place, (record, where) in enumerate(records))


def _read_keyed(path: Path) -> Iterator[Item]:
    for key, rest, where in keyed_lines(path):
        if suffix_of(path) == ".csv":
            raise DataError(f"{path}: no header names its columns, such as id and text")
        text, *lists = _LISTS.split(f"\t{rest}" if rest.startswith(('["', "[]")) else rest)
        yield Item(key, text=text.strip(), hotwords=read_list(lists[0], where) if lists else None)


def _read_trn(path: Path) -> Iterator[Item]:
    for number, line in numbered_lines(path):
        if match := _TRN.fullmatch(line):
            yield Item(match[2].strip(), text=match[1].strip())
        elif line.strip() and not line.startswith(";;"):
            raise DataError(f"{path}, line {number}: expected a text and then its (id)")
