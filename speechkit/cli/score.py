"""Score a run or a file of hypotheses."""

import argparse
from collections.abc import Sequence

from speechkit.cli.formats import as_score_lines, print_json
from speechkit.cli.overrides import read_command
from speechkit.experiments.summaries import as_table

_EPILOG = """\
options, written key=value:
  ref=PATH             a dataset, or lines of an id and a text; a run has its own references
  normalizer=auto      english, basic or none
  rare_words=FILE      for rare-word WER; or common_words=FILE, for all other words
  bleu=true            BLEU and chrF; on by default for a translation run
  out=DIR              gets scores.json, and trn, CTM and STM files for sclite
  format=text          or json
"""
_OPTIONS = ("ref", "normalizer", "rare_words", "common_words", "bleu", "out", "format")
_BY_SPEAKER = ("utterances", "words", "wer", "cer", "substitutions", "deletions", "insertions")


def run(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="speechkit score",
        usage="%(prog)s RUN|FILE [key=value ...]",
        description="Prints error rates in percent. docs/scoring.md has the details.",
        epilog=_EPILOG,
    )
    (source,), options = read_command(parser, arguments, (1,), _OPTIONS)
    as_json = options.pop("format", "text") == "json"

    from speechkit.experiments.scoring.metrics import score

    metrics = score(source, **options)
    if as_json:
        print_json(metrics)
    else:
        print(as_score_lines(metrics))
        if speakers := metrics["speakers"]:
            rows = [
                {"speaker": name[:40], **{it: own[it] for it in _BY_SPEAKER}}
                for name, own in speakers.items()
            ]
            print(f"\n{as_table(rows)}")
    return int(metrics["failed"] > 0)
