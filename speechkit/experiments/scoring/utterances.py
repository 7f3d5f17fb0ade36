"""Hypotheses beside their references, from a run or from files."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from speechkit.errors import DataError
from speechkit.experiments.data.datasets import Data, Dataset, read_transcripts
from speechkit.experiments.data.items import Item
from speechkit.experiments.data.lines import suffix_of
from speechkit.experiments.data.tables import json_records
from speechkit.experiments.runs import HYPOTHESES, Row, Run
from speechkit.experiments.scoring.normalizers import check_normalizer, choose_normalizer

Hypotheses = Run | str | os.PathLike[str] | Mapping[str, str]
References = Data | Mapping[str, str]


class Scorable:
    """Rows as in a run's hyps.jsonl, each time that it is iterated.

    An utterance of `ref` that has no hypothesis counts as failed, so that leaving one out never helps.
    """

    def __init__(
        self,
        hypotheses: Hypotheses,
        ref: References | None = None,
        normalizer: str | None = None,
        *,
        unfinished: bool = False,
    ) -> None:
        if isinstance(hypotheses, str | os.PathLike):
            path = Path(hypotheses).expanduser()
            folder = path.parent if path.name == HYPOTHESES and Run.is_at(path.parent) else path
            hypotheses = Run(folder) if folder.is_dir() else path
        self.run = hypotheses if isinstance(hypotheses, Run) else None
        self.name = str(
            self.run.folder if self.run else "hypotheses" if isinstance(hypotheses, Mapping) else hypotheses
        )
        self._hypotheses, self._references = hypotheses, None if ref is None else _read_references(ref)
        self.options: Mapping[str, Any] = self.run.options if self.run else {}
        if self.run and ref is None and not unfinished:
            self.run.check_finished()
        self.normalizer = normalizer or (self.run and self.run.info["normalizer"]) or "auto"
        check_normalizer(self.normalizer)
        if self.normalizer == "auto":
            self.normalizer = choose_normalizer((row.get("reference"), self._language(row)) for row in self)

    def __iter__(self) -> Iterator[Row]:
        if self._references is None:
            yield from self._rows()
            return
        unmatched = dict(self._references)
        for row in self._rows():
            if (item := unmatched.pop(row["id"], None)) is None:
                raise DataError(f"{self.name}: {row['id']} has no reference, or stands twice")
            yield row | _described(item)
        for item in unmatched.values():
            yield {"id": item.id, "text": "", "error": "it has no hypothesis"} | _described(item)

    def _language(self, row: Row) -> str | None:
        if self.options.get("task") == "translate":
            return "en"
        language: str | None = row.get("given_language") or self.options.get("language")
        return language

    def _rows(self) -> Iterator[Row]:
        source = self._hypotheses
        if isinstance(source, Run):
            yield from source.rows()
        elif isinstance(source, Mapping):
            yield from ({"id": str(key), "text": text} for key, text in source.items())
        elif suffix_of(Path(source)) in (".jsonl", ".json"):
            yield from (_as_row(record, where) for record, where in json_records(Path(source)))
        else:
            yield from ({"id": item.id, "text": item.text or ""} for item in read_transcripts(Path(source)))


def _as_row(record: Row, where: str) -> Row:
    record = {key.strip().lower(): value for key, value in record.items()}
    if "pred_text" in record:  # as NeMo writes it, beside the reference
        record |= {"reference": record.get("text"), "text": record["pred_text"]}
    key = next(
        (record[name] for name in ("id", "audio_filepath", "file") if record.get(name) is not None), None
    )
    if key is None or not isinstance(record.get("text"), str):
        raise DataError(f"{where}: a hypothesis needs an id and a text")
    offset = record.get("offset") if "id" not in record else None
    return record | {
        "id": f"{key}@{offset:g}" if isinstance(offset, int | float) and offset else str(key).strip()
    }


def _read_references(ref: References) -> dict[str, Item]:
    if isinstance(ref, Mapping):
        return {str(key): Item(str(key), text=text) for key, text in ref.items()}
    items = read_transcripts(Path(ref).expanduser()) if isinstance(ref, str | os.PathLike) else Dataset(ref)
    return {item.id: replace(item, audio=None) for item in items}


def _described(item: Item) -> Row:
    known = {"speaker": item.speaker, "given_language": item.language, "hotwords": item.hotwords}
    return {"reference": item.text} | {name: value for name, value in known.items() if value is not None}
