"""What the page shows."""

import heapq
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from speechkit.errors import AudioError, DataError, OptionError
from speechkit.experiments.report.media import audio_url, plot_url
from speechkit.experiments.runs import Row, Run
from speechkit.experiments.scoring.comparison import compare
from speechkit.experiments.scoring.edits import align
from speechkit.experiments.scoring.metrics import measure
from speechkit.experiments.scoring.normalizers import normalizer_named
from speechkit.experiments.scoring.utterances import References, Scorable
from speechkit.experiments.settings import changed_options
from speechkit.experiments.summaries import show, summarise, sweep_runs
from speechkit.experiments.worker import item_of, read_samples
from speechkit.files import write_whole

_MOST_UTTERANCES = 500
_MOST_CONFUSIONS = 25

Source = Run | str | os.PathLike[str]


def report(
    run: Source,
    other: Source | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    ref: References | None = None,
    normalizer: str | None = None,
    audio: int = 20,
) -> Path:
    """Writes a page on a run, on a sweep's folder and its best run, or on `other` against `run`.

    It holds the sound of the `audio` utterances that it lists first. `out` is by default in the last run.
    """
    if type(audio) is not int or audio < 0:
        raise OptionError(f"audio must be a number of utterances, not {audio!r}")
    home = _folder(other or run)
    (run, points), other = _best(run), _best(other)[0] if other else None
    first = Scorable(run, ref, normalizer)
    sides = [first, *([Scorable(other, ref, first.normalizer)] if other else [])]
    comparison = compare(run, other, ref, normalizer=first.normalizer) if other else None
    systems = [_System(side) for side in sides]
    if comparison:
        groups = {"B has fewer errors": comparison["won"], "B has more errors": comparison["lost"]}
    else:
        groups = {"Worst utterances" if systems[0].metrics["scored"] else "Utterances": systems[0].worst}
    sections = [
        {"title": title, "cards": list(_cards(listed[:_MOST_UTTERANCES], systems, -(-audio // len(groups))))}
        for title, listed in groups.items()
    ]
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("page.html").render(
        systems=systems,
        comparison=comparison,
        sections=sections,
        sweep=_sweep([] if other else points),
        show=show,
        most=_MOST_UTTERANCES,
    )
    path = Path(out).expanduser() if out else home / ("comparison.html" if other else "report.html")
    if path.suffix.lower() not in (".html", ".htm"):
        raise OptionError(f"out must name an .html file, not {path}")
    write_whole(path, page)
    return path


class _System:
    def __init__(self, rows: Scorable) -> None:
        self.rows, self.name, self.metrics = rows, rows.name, measure(rows)
        self.info = rows.run.info if rows.run else {}
        self.options = changed_options(rows.options)
        self.diagnosis = rows.run and rows.run.diagnosis
        self._findings = {it["id"]: it for it in self.diagnosis["utterances"]} if self.diagnosis else {}
        self._normalize = normalizer_named(rows.normalizer)
        self._confusions: Counter[tuple[str | None, str | None]] = Counter()
        counted = heapq.nlargest(_MOST_UTTERANCES, self._count(), key=lambda entry: entry["errors"])
        self.worst = [entry for entry in counted if entry["errors"] or not self.metrics["scored"]]
        kinds = {"Substitutions": (True, True), "Deletions": (True, False), "Insertions": (False, True)}
        self.confusions = {
            title: [it for it in self._confusions.most_common() if tuple(map(bool, it[0])) == kind][
                :_MOST_CONFUSIONS
            ]
            for title, kind in kinds.items()
        }

    def describe(self, row: Row) -> Row:
        pairs = self._align(row)
        errors = sum(said != heard for said, heard in pairs)
        return {"row": row, "pairs": pairs, "errors": errors, "finding": self._findings.get(row["id"])}

    def _align(self, row: Row) -> list[tuple[str | None, str | None]]:
        if row.get("reference") is None:
            return []
        return align(*(self._normalize(str(row[name])).split() for name in ("reference", "text")))

    def _count(self) -> Iterator[Row]:
        for row in self.rows:
            wrong = [(said, heard) for said, heard in self._align(row) if said != heard]
            self._confusions.update(wrong if "error" not in row else ())
            yield {"id": row["id"], "errors": max(len(wrong), "error" in row)}


def _cards(listed: list[Row], systems: list[_System], with_audio: int) -> Iterator[Row]:
    wanted = {entry["id"] for entry in listed}
    described = [{row["id"]: it.describe(row) for row in it.rows if row["id"] in wanted} for it in systems]
    for place, entry in enumerate(listed):
        sides = [rows[entry["id"]] for rows in described]
        yield {
            "id": entry["id"],
            "sides": sides,
            "audio": _sound(sides[0]["row"]) if place < with_audio else None,
        }


def _sound(row: Row) -> str | None:
    try:
        samples = read_samples(item_of(row)) if isinstance(row.get("audio"), str) else None
    except AudioError:  # the page is still of use where the audio has moved
        return None
    return audio_url(samples) if samples is not None and len(samples) else None


def _folder(source: Source) -> Path:
    path = source.folder if isinstance(source, Run) else Path(source).expanduser()
    return path if path.is_dir() else path.parent


def _best(source: Source) -> tuple[Source, list[Run]]:
    """`source`; or of a sweep, its best run and all of them."""
    if isinstance(source, Run) or not (path := Path(source).expanduser()).is_dir() or Run.is_at(path):
        return source, []
    if not (runs := sweep_runs(path)):
        raise DataError(f"{path}: it is not a run, and holds no finished ones")
    return min(runs, key=lambda run: run.metrics["wer"] or 0), runs


def _sweep(runs: list[Run]) -> dict[str, Any] | None:
    if not runs:
        return None
    rows = summarise(runs)
    names = list(dict.fromkeys(name for run in runs for name in run.info["point"] or ()))
    names = [name for name in names if len({str(row[name]) for row in rows}) > 1]
    scored = [row for row in rows if row.get("wer") is not None]
    plots = {name: plot_url(scored, name, [it for it in names if it != name]) for name in names if scored}
    return {"rows": rows, "plots": plots}
