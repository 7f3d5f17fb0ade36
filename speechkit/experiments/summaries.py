"""A table of a sweep's runs."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from speechkit.experiments.runs import Run
from speechkit.experiments.settings import RESOURCE_OPTIONS
from speechkit.files import write_whole

SUMMARY = "summary.csv"
METRICS = ("wer", "cer", "rare_wer", "other_wer", "oracle_wer", "bleu", "chrf", "rtfx", "failed")


def sweep_runs(folder: Path) -> list[Run]:
    """The finished runs in `folder`, in the order of their points."""
    runs = [Run(path) for path in sorted(folder.glob("*")) if Run.is_at(path)]

    def order(run: Run) -> list[Any]:
        point = run.info["point"] or {}
        return [
            (name, (0, it) if isinstance(it, int | float) else (1, str(it))) for name, it in point.items()
        ]

    return sorted((run for run in runs if run.is_finished), key=order)


def summarise(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """A row a run: its point, whatever else sets it apart, its metrics and its folder's name."""
    points = [run.info["point"] or {} for run in runs]
    swept = dict.fromkeys(name for point in points for name in point)
    settings = [
        _flatten(run.options | {"data": run.info["data"], "utterances": run.metrics["utterances"]})
        for run in runs
    ]
    others = dict.fromkeys(name for own in settings for name in own if name not in RESOURCE_OPTIONS)
    names = swept | {name: None for name in others if len({str(own.get(name)) for own in settings}) > 1}
    shown = [name for name in METRICS if any(run.metrics.get(name) is not None for run in runs)]
    return [
        {name: (own | point).get(name) for name in names}
        | {name: run.metrics.get(name) for name in shown}
        | {"run": run.folder.name}
        for run, point, own in zip(runs, points, settings, strict=True)
    ]


def _flatten(options: Mapping[str, Any]) -> dict[str, Any]:
    weights = {f"weights.{name}": weight for name, weight in options["weights"].items()}
    return {name: value for name, value in options.items() if not isinstance(value, dict)} | weights


def write_summary(folder: Path) -> None:
    if rows := summarise(sweep_runs(folder)):
        text = io.StringIO()
        csv.writer(text).writerows([list(map(_inert, rows[0])), *(map(_inert, row.values()) for row in rows)])
        write_whole(folder / SUMMARY, text.getvalue())


def as_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Markdown, aligned for a terminal."""
    cells = [
        list(rows[0]),
        *([show(name, value).replace("|", "\\|") for name, value in row.items()] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def show(name: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.2f}" if name in METRICS else f"{value:g}"
    return "" if value is None else " ".join(str(value).split())


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return (
        f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
    )
