"""Decoding a dataset into a run, and resuming one."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from speechkit.errors import DataError, OptionError
from speechkit.experiments.data.datasets import Data, Dataset
from speechkit.experiments.data.items import Item
from speechkit.experiments.engines import Engine, start_engine
from speechkit.experiments.runs import METRICS, Row, Run, RunWriter, locked
from speechkit.experiments.scoring.edits import count_edits
from speechkit.experiments.scoring.metrics import measure, rate
from speechkit.experiments.scoring.normalizers import choose_normalizer, normalizer_named
from speechkit.experiments.scoring.utterances import Scorable
from speechkit.experiments.settings import RESOURCE_OPTIONS, Settings, as_yaml, stored_options
from speechkit.files import json_line, write_whole
from speechkit.recognizer.options import LOADING_OPTIONS, Options
from speechkit.recognizer.recognizer import Recognizer

# A chunk is sorted by length, decoded and saved as one. Its limits depend on the data alone, so that any
# number of workers forms the same batches.
_CHUNK_ITEMS = 64
_CHUNK_BYTES = 2**25
_BYTES_A_SECOND = 32_000
_RETRIES_A_REWRITE = 16  # chunks
_RESOLVED = ("revisions", "precision", "weights", "beam_size")


class Progress(NamedTuple):
    done: float
    total: int | None
    """None for an iterable that has no length."""
    wer: float | None


Report = Callable[[Progress], None]


def decode(
    data: Data,
    out: str | os.PathLike[str],
    model: str | os.PathLike[str] | Recognizer | None = None,
    *,
    progress: Report = lambda now: None,
    **options: Any,
) -> Run:
    """Decodes a dataset's path, or any iterable of items, into the folder `out`; or resumes what is there.

    `model` is a name or a loaded recogniser. Items that fail are logged, and counted in `metrics["failed"]`.
    """
    settings, recognizer = read_settings(model, options)
    with start_engine(settings, recognizer) as engine:
        return decode_with(engine, data, Path(out).expanduser(), settings, progress)


def read_settings(model: Any, options: Mapping[str, Any]) -> tuple[Settings, Recognizer | None]:
    if not isinstance(model, Recognizer):
        return Settings.checked({**options, "model": model} if model else options), None
    for name in LOADING_OPTIONS:
        if name in options and options[name] != getattr(model.options, name):
            raise OptionError(f"{name} cannot change for a loaded recogniser; give the model's name")
    return Settings.checked(options, model.options), model


def decode_with(
    engine: Engine,
    data: Data,
    folder: Path,
    settings: Settings,
    progress: Report,
    point: Mapping[str, Any] | None = None,
) -> Run:
    """`point` is the values that set this run apart in a sweep."""
    dataset = Dataset(data, settings.limit, settings.hotword_lists)
    total = dataset.count()
    given = {"normalizer": settings.normalizer, "options": stored_options(settings.options)}
    if Run.is_at(folder):
        _refuse_another(Run(folder), given)
    resolved = engine.describe(settings.options)
    info = {
        "data": dataset.path and str(dataset.path.absolute()),
        "point": point,
        "seed": settings.options.seed,
    }
    config = _config(dataset, settings, resolved)
    with locked(folder):
        if Run.is_at(folder):
            _refuse_another(run := RunWriter(folder), given | {name: resolved[name] for name in _RESOLVED})
            run.reopen(config)
        else:
            run = RunWriter.create(folder, info | resolved | given, config)
        _fill(run, engine, iter(dataset), _Counter(settings, total, progress))
        if not run.is_finished:
            write_whole(folder / METRICS, json_line(measure(Scorable(run, unfinished=True)), indent=2))
    return Run(folder)


def _config(dataset: Dataset, settings: Settings, resolved: Mapping[str, Any]) -> str:
    """A config that repeats the run."""
    return as_yaml(
        {
            "data": dataset.path and str(dataset.path.absolute()),
            **{name: getattr(settings, name) for name in ("limit", "hotword_lists", "normalizer")},
            **stored_options(settings.options),
            **pinned(settings.options, resolved),
        }
    )


def pinned(options: Options, resolved: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that a model filled in, as options."""
    weights = {"weights": resolved["weights"] | options.weights, "beam_size": resolved["beam_size"]}
    return weights | ({"adaptive": True} if resolved["adaptive"] else {})


def _refuse_another(run: Run, wanted: Mapping[str, Any]) -> None:
    """`wanted` is all or some of what run.json would hold."""

    def flatten(info: Mapping[str, Any]) -> dict[str, Any]:
        options = stored_options(Options()) | info["options"]  # a run lacks the options of later releases
        flat = {name: value for name, value in options.items() if name not in RESOURCE_OPTIONS}
        flat |= {f"resolved {name}": info[name] for name in _RESOLVED if name in wanted}
        return dict(json.loads(json.dumps(flat | {"normalizer": info["normalizer"]})))

    old, new = flatten(run.info), flatten(wanted)
    # With its defaults written out, as in its own config.yaml, it is the same run.
    if new == old | pinned(Options(weights=run.options["weights"]), run.info):
        return
    for name in new:
        if old.get(name) != new[name]:
            raise DataError(
                f"{run.folder}: it holds a run with {name}={str(old.get(name))[:80]}, "
                f"not {str(new[name])[:80]}; choose another out"
            )


class _Counter:
    """The running WER, and the failures."""

    def __init__(self, settings: Settings, total: int | None, report: Report) -> None:
        self._settings, self._total, self._report = settings, total, report
        self._normalizer = settings.normalizer
        self._done = self._errors = self._words = 0

    def add(self, rows: Iterable[Row]) -> None:
        scored = []
        for row in rows:
            self._done += 1
            scored += [row] * ("reference" in row)
            if "error" in row:
                logging.getLogger("speechkit").warning("%s: %s", row["id"], row["error"])
        if scored and self._normalizer == "auto":
            self._normalizer = choose_normalizer(
                (row["reference"], self._settings.options.language) for row in scored
            )
        for row in scored:
            edits = count_edits(
                *(normalizer_named(self._normalizer)(row[it]).split() for it in ("reference", "text"))
            )
            self._errors, self._words = self._errors + edits.errors, self._words + edits.length
        self.show(0)

    def show(self, more: float) -> None:
        self._report(Progress(self._done + more, self._total, rate(self._errors, self._words)))


def _fill(run: RunWriter, engine: Engine, items: Iterator[Item], counter: _Counter) -> None:
    """Checks the rows that the run has against the data, tries its failed items again, and adds the rest."""
    failed = []
    for rows in _groups(run.rows(), _CHUNK_ITEMS):
        for row in rows:
            item = next(items, None)
            if (
                item is None
                or item.id != row["id"]
                or ("error" not in row and item.fingerprint() != row["fingerprint"])
            ):
                fault = "has changed" if item and item.id == row["id"] else "is not at its place in the data"
                raise DataError(
                    f"{run.folder}: it is a run of other data ({row['id']} {fault}); choose another out"
                )
            failed += [item] * ("error" in row)
        counter.add(row for row in rows if "error" not in row)
    for chunks in _groups(_decode(engine, failed, counter), _RETRIES_A_REWRITE):
        run.amend(list(chain.from_iterable(chunks)))
    for rows in _decode(engine, items, counter):
        run.append(rows)


def _decode(engine: Engine, items: Iterable[Item], counter: _Counter) -> Iterator[list[Row]]:
    started = perf_counter()
    for rows in engine.decode(_chunks(items), counter.show):
        decoded, now = [row for row in rows if "error" not in row], perf_counter()
        duration = sum(row["duration"] for row in decoded) or 1.0
        for row in decoded:
            row["seconds"] = (now - started) * row["duration"] / duration
        started = now
        yield rows
        counter.add(rows)


def _chunks(items: Iterable[Item]) -> Iterator[list[Item]]:
    chunk: list[Item] = []
    held = 0.0
    for item in items:
        chunk.append(item)
        held += item.size if item.end is None else (item.end - (item.start or 0)) * _BYTES_A_SECOND
        if len(chunk) == _CHUNK_ITEMS or held >= _CHUNK_BYTES:
            yield chunk
            chunk, held = [], 0.0
    if chunk:
        yield chunk


def _groups(values: Iterator[Any], size: int) -> Iterator[list[Any]]:
    return iter(lambda: list(islice(values, size)), [])
