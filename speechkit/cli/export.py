"""Write a Core ML bundle."""

import argparse
import sys
from collections.abc import Sequence

from speechkit.cli.loading import check_options
from speechkit.cli.overrides import parse_arguments, read_options
from speechkit.errors import OptionError

_OWN = ("out", "joint", "windows", "audio")
_EPILOG = """\
options, written key=value, besides those of `speechkit transcribe`, which the bundle keeps:
  out=DIR              the bundle; decode from it with model=DIR
  precision=fp16       or fp32; or int8, for the weights
  windows=[5,15,30]    the seconds that the encoder takes; Whisper's is always 30
  joint=split          of a transducer; or fused, or decision
  audio=FILE           to check it on, in place of a short English sentence

example:
  speechkit export model=nvidia/parakeet-tdt-0.6b-v3 out=parakeet joint=decision windows=15
"""


def run(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="speechkit export",
        usage="%(prog)s model=NAME out=DIR [key=value ...] [--config YAML]",
        description="Exports a model and its scorers, and checks them against PyTorch.",
        epilog=_EPILOG,
    )
    parsed = parse_arguments(parser, arguments)
    options = read_options(parsed.overrides, parsed.config)
    own = {name: options.pop(name) for name in _OWN if name in options}
    options["model"] = check_options(options, _OWN).model
    if not own.get("out"):
        raise OptionError("name the folder to write: speechkit export model=NAME out=DIR")

    from speechkit.exporting.bundle import export

    print(export(**own, **options, progress=lambda step: print(step, file=sys.stderr, flush=True)))
    return 0
