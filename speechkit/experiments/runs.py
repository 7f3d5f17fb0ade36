"""The folder of a decoded dataset."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from speechkit.errors import DataError
from speechkit.files import json_line, naming_errors, replacing, write_whole

FORMAT_VERSION = 1
INFO, CONFIG, HYPOTHESES, METRICS = "run.json", "config.yaml", "hyps.jsonl", "metrics.json"
DIAGNOSIS = "diagnosis.json"

Row = dict[str, Any]
"""A line of hyps.jsonl."""


class Run:
    """What `speechkit.decode` wrote. docs/experiments.md has the format."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        if not self.is_at(self.folder):
            raise DataError(f"{self.folder}: not a run; it has no {INFO}")
        self.info = self._read(INFO)
        """Its options, resolved weights, model revisions and library versions."""
        if (found := self.info.get("format_version")) != FORMAT_VERSION:
            raise DataError(
                f"{self.folder}: its format version is {found}, and this release reads "
                f"{FORMAT_VERSION}; upgrade speechkit"
            )
        self.options: dict[str, Any] = self.info["options"]

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @staticmethod
    def is_at(folder: Path) -> bool:
        return (folder / INFO).is_file()

    @property
    def is_finished(self) -> bool:
        return (self.folder / METRICS).is_file()

    @cached_property
    def metrics(self) -> dict[str, Any]:
        self.check_finished()
        return self._read(METRICS)

    @property
    def diagnosis(self) -> dict[str, Any] | None:
        return self._read(DIAGNOSIS) if (self.folder / DIAGNOSIS).is_file() else None

    def check_finished(self) -> None:
        if not self.is_finished:
            raise DataError(f"{self.folder}: the run is unfinished; the command that started it resumes it")

    def rows(self) -> Iterator[Row]:
        """In the dataset's order. A last line that a kill cut short is left out."""
        path = self.folder / HYPOTHESES
        with naming_errors(path), path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.endswith(b"\n"):
                    yield _parse(line, f"{path}, line {number}")

    def to_pandas(self) -> Any:
        """A row an utterance."""
        return import_module("speechkit.display").to_pandas(self)

    def _read(self, name: str) -> dict[str, Any]:
        with naming_errors(self.folder / name):
            return _parse((self.folder / name).read_bytes(), str(self.folder / name))


class RunWriter(Run):
    """For the one process that holds the folder's lock."""

    @classmethod
    def create(cls, folder: Path, info: Mapping[str, Any], config: str) -> "RunWriter":
        write_whole(folder / INFO, json_line({"format_version": FORMAT_VERSION, **info}, indent=2))
        return cls(folder).reopen(config)

    def reopen(self, config: str) -> "RunWriter":
        """Mends what a kill may have left."""
        if not (self.folder / CONFIG).exists():
            write_whole(self.folder / CONFIG, config)
        with naming_errors(self.folder), (self.folder / HYPOTHESES).open("a+b") as file:
            file.seek(0)
            whole = sum(len(line) for line in file if line.endswith(b"\n"))
            if whole < file.tell():
                file.truncate(whole)
        return self

    def append(self, rows: Sequence[Row]) -> None:
        self._unfinish()
        with naming_errors(self.folder / HYPOTHESES), (self.folder / HYPOTHESES).open("ab") as file:
            file.write(b"".join(map(json_line, rows)))
            file.flush()
            os.fsync(file.fileno())

    def amend(self, rows: Sequence[Row]) -> None:
        """Puts `rows` in the place of those with their ids."""
        self._unfinish()
        by_id = {row["id"]: row for row in rows}
        with replacing(self.folder / HYPOTHESES) as file:
            file.writelines(json_line(by_id.get(row["id"], row)) for row in self.rows())

    def _unfinish(self) -> None:
        for name in (METRICS, DIAGNOSIS):
            (self.folder / name).unlink(missing_ok=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Claims a folder that holds a run, or none of a run's files."""
    with naming_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise DataError(f"{folder}: another process is decoding into it") from None
    try:
        for name in (CONFIG, HYPOTHESES, METRICS):
            if (folder / name).exists() and not Run.is_at(folder):
                raise DataError(f"{folder}: it holds a {name} that is not a run's; choose another out")
        yield
    finally:
        lock.release()


def _parse(contents: bytes, where: str) -> dict[str, Any]:
    try:
        return dict(json.loads(contents))
    except (ValueError, TypeError) as error:
        raise DataError(f"{where}: it is damaged, and not a JSON object") from error
