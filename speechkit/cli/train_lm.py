"""Train an RNN language model on text."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import fields

from speechkit.cli.overrides import read_arguments
from speechkit.cli.progress import show_progress
from speechkit.errors import OptionError
from speechkit.experiments.lm_options import LMOptions

_EPILOG = """\
options, written key=value:
  out=DIR          where the model goes; the same command again resumes its run
  model=NAME       use this recogniser's vocabulary
  vocab_size=N     or train a SentencePiece vocabulary

the others and their defaults, as docs/language-models.md explains:
{others}

example:
  speechkit train-lm books.txt.gz out=lm model=facebook/wav2vec2-base-960h minutes=10
"""


def run(arguments: Sequence[str]) -> int:
    others = [
        f"  {option.name}={option.default}" for option in fields(LMOptions) if option.default is not None
    ]
    parser = argparse.ArgumentParser(
        prog="speechkit train-lm",
        usage="%(prog)s FILE... out=DIR (model=NAME | vocab_size=N) [key=value ...] [--config YAML]",
        description="Trains an LSTM or GRU language model, and prints its held-out perplexity.",
        epilog=_EPILOG.format(others="\n".join(others)),
    )
    files, options = read_arguments(parser, arguments, "UTF-8 text, a sentence a line; gzipped if named .gz")
    if not files or not (out := options.pop("out", None)):
        raise OptionError("give the text and a folder: speechkit train-lm FILE... out=DIR model=NAME")
    LMOptions.checked(options)

    from speechkit.experiments.lm_training import Progress, train_lm

    with show_progress(1, "trained") as progress:
        best = float("inf")

        def report(now: Progress) -> None:
            nonlocal best
            if now.perplexity < best:
                best = now.perplexity
                print(f"step {now.step}: held-out perplexity {best:.2f}", file=sys.stderr, flush=True)
            progress(now.done)

        end = train_lm(files, str(out), report=report, **options)
    print(f"{out}: held-out perplexity {end.perplexity:.2f} a token, {end.word_perplexity:.0f} a word")
    return 0
