"""Tune all weights on a dev set."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from speechkit.cli.overrides import parse_arguments, read_options, take_data_and_out
from speechkit.cli.progress import show_run
from speechkit.experiments.runs import Run
from speechkit.experiments.settings import Settings

_EPILOG = """\
options, written key=value, besides those of `speechkit decode`:
  out=DIR             gets tuned.yaml and a run a trial; or name the .yaml file itself
  trials=30           the same command resumes, and a higher number goes on
  ranges.lm=[0.2,1]   by default 0 to three times the weight's starting value

example:
  speechkit tune data=dev.jsonl out=runs/tune model=facebook/wav2vec2-base-960h lm=4gram.arpa.gz
  speechkit decode data=test.jsonl out=runs/test --config runs/tune/tuned.yaml
"""


def run(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="speechkit tune",
        usage="%(prog)s data=PATH out=DIR [key=value ...] [--config YAML]",
        description="Searches the weights with Optuna, and writes the best as a config.",
        epilog=_EPILOG,
    )
    parsed = parse_arguments(parser, arguments)
    options = read_options(parsed.overrides, parsed.config)
    data, out = take_data_and_out(options, "tune")
    Settings.checked({name: value for name, value in options.items() if name not in ("trials", "ranges")})
    sys.path.append(str(Path.cwd()))  # where a `_target_` in the user's own module is found

    from speechkit.experiments.tuning import tune

    with show_run("tuned"):
        tuned = tune(
            data, out, report=lambda trial: print(_describe(trial), file=sys.stderr, flush=True), **options
        )
    print(f"start: {_describe(tuned.start)}\nbest:  {_describe(tuned.best)}\nconfig: {tuned.config}")
    return int(tuned.best.metrics["failed"] > 0)


def _describe(trial: Run) -> str:
    weights = " ".join(f"{name}={value:g}" for name, value in trial.info["point"].items())
    return f"WER {trial.metrics['wer'] or 0:.2f} at {weights}"
