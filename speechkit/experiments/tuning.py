"""Searching for all weights at once."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from speechkit.errors import DataError, OptionError, did_you_mean, import_extra
from speechkit.experiments.data.datasets import Data, Dataset
from speechkit.experiments.decoding import decode_with, pinned, read_settings
from speechkit.experiments.engines import start_engine
from speechkit.experiments.runs import Run
from speechkit.experiments.settings import (
    Settings,
    as_yaml,
    changed_options,
    stored_options,
)
from speechkit.experiments.summaries import write_summary
from speechkit.experiments.sweeps import point_folder, rereadable, with_point
from speechkit.files import write_whole
from speechkit.recognizer.recognizer import Recognizer

_REACH = 3  # times a weight's starting value
_RANDOM_TRIALS = 8


class Tuned(NamedTuple):
    options: dict[str, Any]
    """For `speechkit.load(**options)`."""
    config: Path
    best: Run
    start: Run


def tune(
    data: Data,
    out: str | os.PathLike[str],
    model: str | os.PathLike[str] | Recognizer | None = None,
    *,
    trials: int = 30,
    ranges: Mapping[str, Sequence[float]] | None = None,
    report: Callable[[Run], None] = lambda run: None,
    **options: Any,
) -> Tuned:
    """Finds the weights with the lowest WER on `data`, and writes them to `out`/tuned.yaml.

    Each trial is a run in `out`, and the first has the given weights. `ranges` maps a weight to (low, high).
    """
    if type(trials) is not int or trials < 1:
        raise OptionError(f"trials must be a whole number of at least 1, not {trials!r}")
    folder, data, options = Path(out).expanduser(), rereadable(data), {"cache": True} | options
    config = folder / "tuned.yaml"
    if folder.suffix in (".yaml", ".yml"):
        config, folder = folder, folder.with_suffix(".trials")
    if config.exists() and not any(map(Run.is_at, folder.glob("*"))):
        raise DataError(f"{config}: it exists, and no tuning wrote it; choose another out")
    settings, recognizer = read_settings(model, options)
    items = [
        (item.text is not None, bool(item.hotwords))
        for item in Dataset(data, settings.limit, settings.hotword_lists)
    ]
    if not any(has_text for has_text, _ in items):
        raise DataError("tuning needs data with references")
    optuna = import_extra("optuna", "tune")
    optuna.logging.set_verbosity(optuna.logging.WARNING)

    with start_engine(settings, recognizer) as engine:
        fixed = pinned(settings.options, engine.describe(settings.options))
        if not (settings.options.hotwords or any(has_list for _, has_list in items)):
            fixed["weights"].pop("hotwords", None)
        start = dict(fixed["weights"])
        space = _space(start, ranges or {})
        # The sampler is seeded, so the same command proposes the same trials, and finds them done.
        sampler = optuna.samplers.TPESampler(seed=settings.options.seed, n_startup_trials=_RANDOM_TRIALS)
        study = optuna.create_study(sampler=sampler)
        study.enqueue_trial(
            {name: min(max(start.get(name, 0), low), high) for name, (low, high) in space.items()}
        )
        tried: list[tuple[Run, Settings]] = []
        for _ in range(trials):
            trial = study.ask()
            point = {f"weights.{name}": round(trial.suggest_float(name, *space[name]), 3) for name in space}
            settings, _ = read_settings(model, with_point(options | fixed, point))
            tried.append(
                (
                    decode_with(engine, data, point_folder(folder, point), settings, lambda now: None, point),
                    settings,
                )
            )
            study.tell(trial, tried[-1][0].metrics["errors"])
            report(tried[-1][0])
    write_summary(folder)
    best, settings = min(tried, key=lambda pair: pair[0].metrics["errors"])
    kept = changed_options(stored_options(settings.options))
    write_whole(config, as_yaml(kept))
    return Tuned({name: getattr(settings.options, name) for name in kept}, config, best, tried[0][0])


def _space(
    weights: Mapping[str, float], ranges: Mapping[str, Sequence[float]]
) -> dict[str, tuple[float, float]]:
    """Only ratios count, so the model's own weight, which comes first, stays."""
    _, *others = weights
    space = {
        name: (min(0, _REACH * weights[name]), max(0, _REACH * weights[name]))
        for name in others
        if weights[name]
    }
    if "lm" in space:
        space.setdefault("length", (0, 1))
    for name, ends in ranges.items():
        if name not in (known := [*weights, "length", "ilm"]):
            raise OptionError(f"ranges.{name} belongs to no scorer{did_you_mean(name, known)}")
        is_pair = (
            isinstance(ends, list | tuple)
            and len(ends) == 2
            and all(isinstance(it, int | float) for it in ends)
        )
        if not is_pair or not ends[0] <= ends[1]:
            raise OptionError(f"ranges.{name} must be [low,high], not {ends!r}")
        space[name] = ends[0], ends[1]
    if not space:
        raise OptionError("there is no weight to tune: name an lm, a ctc, hotwords or a scorer")
    return space
