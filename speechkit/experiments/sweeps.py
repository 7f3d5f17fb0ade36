"""One run for each point of a grid, and their summary."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from speechkit.errors import DataError, OptionError
from speechkit.experiments.data.datasets import Data
from speechkit.experiments.decoding import Report, decode_with, read_settings
from speechkit.experiments.engines import start_engine
from speechkit.experiments.runs import Run
from speechkit.experiments.summaries import write_summary
from speechkit.recognizer.recognizer import Recognizer

_LONGEST_NAME = 100
_CLUSTER_OPTIONS = ("workers", "devices", "scheduler")


def sweep(
    data: Data,
    out: str | os.PathLike[str],
    grid: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]],
    model: str | os.PathLike[str] | Recognizer | None = None,
    *,
    progress: Report = lambda now: None,
    **options: Any,
) -> list[Run]:
    """Decodes every combination of `grid`, as in {"weights.lm": [0.3, 0.5]}, or each of a list of points.

    Each gets a folder in `out`, beside summary.csv. Encoder output is cached unless `cache=False`.
    """
    folder, data = Path(out).expanduser(), rereadable(data)
    if isinstance(grid, Mapping):
        for name, values in grid.items():
            if isinstance(values, str) or not hasattr(values, "__iter__"):
                raise OptionError(f"the grid's {name} must be a list of values, not {values!r}")
        grid = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    points = [json.loads(json.dumps(dict(point), default=_plain)) for point in grid]
    options = {"cache": True} | options
    loaded = model if isinstance(model, Recognizer) else None
    options |= {"model": model} if model and not loaded else {}
    plans = [read_settings(loaded, with_point(options, point)) for point in points]
    try:
        with start_engine(
            *read_settings(model, {name: options.get(name) for name in _CLUSTER_OPTIONS})
        ) as engine:
            return [
                decode_with(engine, data, point_folder(folder, point), settings, progress, point)
                for point, (settings, _) in zip(points, plans, strict=True)
            ]
    finally:
        write_summary(folder)


def rereadable(data: Data) -> Data:
    return list(data) if isinstance(data, Iterator) else data


def with_point(options: Mapping[str, Any], point: Mapping[str, Any]) -> dict[str, Any]:
    """`options` with the values of `point`, whose names may have dots."""
    merged = dict(options)
    for name, value in point.items():
        head, _, rest = name.partition(".")
        merged[head] = with_point(merged.get(head) or {}, {rest: value}) if rest else value
    return merged


def point_folder(folder: Path, point: Mapping[str, Any]) -> Path:
    if Run.is_at(folder):
        raise DataError(f"{folder}: it holds a single run, not a sweep; choose another out")
    name = (
        ",".join(f"{key}={'null' if value is None else value}" for key, value in point.items()) or "defaults"
    )
    # Some file systems take no notice of case, so the digest also tells such names apart.
    short = re.sub(r"[^a-z0-9.,=_-]+", "_", re.sub(r"=[^=]*/", "=", name).lower())[:_LONGEST_NAME].lstrip(".")
    return folder / (
        name if short == name else f"{short}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:6]}"
    )


def _plain(value: Any) -> Any:
    if not (hasattr(value, "tolist") or isinstance(value, os.PathLike)):
        raise OptionError(f"a grid holds numbers, text, lists and mappings, not {type(value).__name__}")
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)
