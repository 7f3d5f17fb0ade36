"""Decode a dataset into a run, or with -m into a sweep of runs."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from speechkit.cli.formats import as_score_lines
from speechkit.cli.overrides import parse_arguments, read_options, take_data_and_out
from speechkit.cli.progress import show_run
from speechkit.experiments.runs import Run
from speechkit.experiments.settings import Settings
from speechkit.experiments.summaries import as_table, summarise, sweep_runs, write_summary

_EPILOG = """\
options, written key=value, besides those of `speechkit transcribe`:
  data=PATH             a LibriSpeech tree, a folder of audio, NeMo JSONL, a Kaldi directory, CSV or TSV
  out=DIR               gets hyps.jsonl, metrics.json and config.yaml; the same command resumes it
  limit=100             only the first utterances
  hotword_lists=FILE    an id and its phrases on each line
  normalizer=auto       english, basic or none
  cache=true            keep encoder output; on by default with -m
  workers=4             processes here; or devices=[cuda:0,cuda:1], or scheduler=tcp://host:8786

examples:
  speechkit decode data=LibriSpeech/dev-other out=runs/base model=openai/whisper-base beam_size=5
  speechkit decode -m data=dev.jsonl out=runs/lm lm=4gram.arpa.gz weights.lm=0.2,0.4,0.6
"""


def run(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="speechkit decode",
        usage="%(prog)s data=PATH out=DIR [key=value ...] [-m] [--config YAML]",
        description="Decodes and scores a dataset. docs/experiments.md has the details.",
        epilog=_EPILOG,
    )
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="sweep over values between commas, with Hydra"
    )
    parsed = parse_arguments(parser, arguments)
    sys.path.append(str(Path.cwd()))  # where a `_target_` in the user's own module is found
    if parsed.multirun:
        return _sweep(parsed.overrides, parsed.config)
    options = read_options(parsed.overrides, parsed.config)
    data, out = take_data_and_out(options, "decode")
    Settings.checked(options)

    from speechkit.experiments.decoding import decode

    with show_run("decoded") as progress:
        metrics = decode(data, out, progress=progress, **options).metrics
    print(f"{out}: {as_score_lines(metrics)}")
    return int(metrics["failed"] > 0)


def _sweep(overrides: Sequence[str], config: Path | None) -> int:
    from speechkit.cli.multirun import Multirun

    multirun = Multirun(overrides, config)
    try:
        multirun.launch(_decode_point)
    finally:
        write_summary(multirun.out)
    runs = sweep_runs(multirun.out)
    print(as_table(summarise(runs)))
    return int(any(run.metrics["failed"] for run in runs))


def _decode_point(options: dict[str, Any], point: Mapping[str, Any]) -> float | None:
    """Returns the WER, for Hydra's sweepers that search."""
    data, out = take_data_and_out(options, "decode")
    settings = Settings.checked({"cache": True} | options)

    from speechkit.experiments.decoding import decode_with
    from speechkit.experiments.engines import start_engine
    from speechkit.experiments.sweeps import point_folder

    folder = point_folder(Path(out).expanduser(), point)
    with start_engine(settings, None) as engine, show_run("decoded") as progress:
        done: Run = decode_with(engine, data, folder, settings, progress, point)
    print(f"{folder}: {as_score_lines(done.metrics).splitlines()[0]}", file=sys.stderr)
    wer: float | None = done.metrics["wer"]
    return wer
