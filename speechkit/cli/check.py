"""Check a Core ML bundle against PyTorch, and time it."""

import argparse
from collections.abc import Sequence

from speechkit.cli.overrides import read_command

_EPILOG = """\
options, written key=value:
  audio=FILE           in place of a short English sentence
  compute_units=all    on macOS; or cpu, cpu_gpu, cpu_ne
  model=NAME           what the bundle was made of, if that has moved; also predictor, ctc and lm
"""


def run(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="speechkit check",
        usage="%(prog)s BUNDLE [key=value ...]",
        description="Prints each package's error, size and latency, and both transcripts.",
        epilog=_EPILOG,
    )
    known = ("audio", "compute_units", "model", "predictor", "ctc", "lm")
    (bundle,), options = read_command(
        parser, arguments, (1,), known, "a folder that `speechkit export` wrote"
    )

    from speechkit.exporting.check import check_bundle

    print(report := check_bundle(bundle, **options))
    report.raise_if_off()
    return 0
