"""Write an HTML page on a run, a sweep or a comparison."""

import argparse
from collections.abc import Sequence

from speechkit.cli.overrides import read_command

_EPILOG = """\
options, written key=value:
  out=FILE.html      by default report.html, or comparison.html, in the last run
  audio=20           how many utterances can be played; the page holds their sound
  ref=PATH           references, for files of hypotheses
  normalizer=auto    english, basic or none
"""


def run(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="speechkit report",
        usage="%(prog)s RUN [OTHER] [key=value ...]",
        description="Writes one self-contained page, and prints its path.",
        epilog=_EPILOG,
    )
    runs, options = read_command(parser, arguments, (1, 2), ("out", "audio", "ref", "normalizer"))

    from speechkit.experiments.report.page import report

    print(report(*runs, **options))
    return 0
