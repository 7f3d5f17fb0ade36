"""Results as pandas tables."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from speechkit.errors import DataError, import_extra
from speechkit.experiments.runs import Run
from speechkit.experiments.summaries import summarise, sweep_runs
from speechkit.transcript import Hypothesis, Segment, Transcript, Word

Runs = Iterable[Run | str | os.PathLike[str]] | str | os.PathLike[str]
"""Runs or their folders, or the folder of a sweep."""


def read_runs(runs: Runs) -> list[Run]:
    if not isinstance(runs, str | os.PathLike):
        return [run if isinstance(run, Run) else Run(run) for run in runs]
    if found := sweep_runs(Path(runs).expanduser()):
        return found
    raise DataError(f"{os.fspath(runs)}: it holds no finished runs")


def to_pandas(
    results: Transcript | Sequence[Hypothesis] | Sequence[Word] | Sequence[Segment] | Run | Runs,
) -> Any:
    """A row for each hypothesis of a transcript, utterance of a run, or item of a list or a sweep."""
    pandas = import_extra("pandas", "notebook")
    items: Any = results.nbest if isinstance(results, Transcript) else results
    if isinstance(items, str | os.PathLike):
        items = Run(items) if Run.is_at(Path(items).expanduser()) else read_runs(items)
    if isinstance(items, Run):
        return pandas.json_normalize(list(items.rows()), max_level=1).set_index("id")
    items = list(items)
    if all(isinstance(item, Hypothesis | Word | Segment) for item in items):
        lists = ("token_scores", "spans")
        return pandas.json_normalize(
            [{name: it for name, it in vars(item).items() if name not in lists} for item in items]
        )
    return pandas.DataFrame(summarise(read_runs(items))).set_index("run")
