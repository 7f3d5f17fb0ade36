"""Fit word confidence to a dev run."""

import argparse
from collections.abc import Sequence

from speechkit.cli.formats import as_confidence_line
from speechkit.cli.overrides import read_command
from speechkit.errors import OptionError

_EPILOG = """\
options, written key=value:
  out=FILE             the calibration, for the option calibration=FILE
  ref=PATH             references, for a run that has none
  normalizer=auto      english, basic or none
"""


def run(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="speechkit calibrate",
        usage="%(prog)s RUN out=FILE [key=value ...]",
        description="Makes a word's confidence the probability that it is right.",
        epilog=_EPILOG,
    )
    (source,), options = read_command(parser, arguments, (1,), ("out", "ref", "normalizer"))
    if not options.get("out"):
        raise OptionError("name the file to write: speechkit calibrate RUN out=FILE")

    from speechkit.experiments.scoring.confidence import calibrate

    result = calibrate(source, **options)
    print(f"before: {as_confidence_line(result['before'])}\nafter:  {as_confidence_line(result['after'])}")
    print(f"fitted on {result['words']} words; use it with calibration={options['out']}")
    return 0
