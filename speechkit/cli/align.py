"""Find when each word of a given text is said."""

import argparse
from collections.abc import Sequence
from os.path import isfile
from pathlib import Path

from speechkit.cli.loading import check_options, load_recognizer
from speechkit.cli.output import Output
from speechkit.cli.overrides import read_arguments
from speechkit.errors import AudioError, OptionError
from speechkit.experiments.data.lines import numbered_lines

_MODEL = "facebook/wav2vec2-base-960h"
_EPILOG = f"""\
options, written key=value:
  text="the words"     in place of TEXT_FILE; or the file's path
  model={_MODEL}   any CTC model; this one is for English
  language=en          in which numbers are read out
  format=ctm           or jsonl, srt, vtt
  out=DIR              writes a file there, not to stdout
"""


def run(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="speechkit align",
        usage="%(prog)s AUDIO TEXT_FILE [key=value ...]",
        description="Force-aligns a text with its recording.",
        epilog=_EPILOG,
    )
    files, changes = read_arguments(parser, arguments, "a recording, and then a file of what is said in it")
    text = changes.pop("text", None)
    if text is not None and isfile(str(text)):  # noqa: PTH113 (Path raises on a long name)
        files, text = [*files, text], None
    if len(files) != (2 if text is None else 1):
        raise OptionError(
            'give a recording and its text: speechkit align AUDIO TEXT_FILE, or AUDIO text="..."'
        )
    output, changes = (
        Output(changes, {files[0]: Path(Path(files[0]).name)}, default="ctm"),
        {"model": _MODEL} | changes,
    )
    check_options(changes, ("text", "format", "out"))
    if not Path(files[0]).exists():
        raise AudioError(f"{files[0]}: No such file or directory")
    text = " ".join(line for _, line in numbered_lines(Path(files[1]))) if text is None else str(text)
    output.write(load_recognizer(changes).align(files[0], text), files[0])
    return 0
