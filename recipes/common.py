"""What the LibriSpeech recipes share: their arguments, and the table that each ends with."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import speechkit
from speechkit.experiments.summaries import as_table
from speechkit.files import write_whole

WHISPER, WAV2VEC2 = "openai/whisper-base", "facebook/wav2vec2-base-960h"


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("librispeech", type=Path, help="the folder that holds the splits")
    parser.add_argument("out", type=Path, help="gets a run a system, and results.md; running again resumes")
    parser.add_argument("--dev", default="dev-other")
    parser.add_argument("--test", default="test-other")
    parser.add_argument("--limit", type=int, help="utterances of each split")
    parser.add_argument("--trials", type=int, default=20, help="of each tuning")
    return parser


def tuned(arguments: argparse.Namespace, name: str, **options: Any) -> dict[str, Any]:
    """`options` with the weights that do best on the dev split."""
    data, out = arguments.librispeech / arguments.dev, arguments.out / "tuning" / name
    return speechkit.tune(data, out, trials=arguments.trials, limit=arguments.limit, **options).options


def evaluate(arguments: argparse.Namespace, systems: Mapping[str, Mapping[str, Any]], **scoring: Any) -> None:
    """Decodes the test split with each system's options, and tests each against the first."""
    rows, runs = [], []
    for name, options in systems.items():
        data, out = arguments.librispeech / arguments.test, arguments.out / name.replace(" ", "_")
        runs.append(speechkit.decode(data, out, limit=arguments.limit, **options))
        metrics = speechkit.score(runs[-1], **scoring)
        shown = ("wer", "cer", *["rare_wer", "other_wer"] * bool(scoring), "rtfx", "failed")
        p_value = round(speechkit.compare(runs[0], runs[-1])["p_value"], 4) if rows else None
        rows.append({"system": name, **{it: metrics.get(it) for it in shown}, "p against the first": p_value})
    write_whole(arguments.out / "results.md", f"{as_table(rows)}\n")
    print(as_table(rows))
    if any(run.metrics["failed"] for run in runs):
        raise SystemExit("some utterances failed, and count as empty")
