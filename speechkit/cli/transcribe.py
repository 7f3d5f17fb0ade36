"""Transcribe audio files."""

import argparse
import os
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from speechkit.cli.loading import check_options, load_recognizer
from speechkit.cli.output import Output
from speechkit.cli.overrides import read_arguments
from speechkit.cli.progress import show_progress
from speechkit.errors import AudioError, OptionError
from speechkit.recognizer.options import OPTION_NAMES, Options

_EPILOG = f"""\
options, written key=value:
  model={Options.model}   a hub id, a folder or a .nemo file
  format=text                  or srt, vtt, ctm; or jsonl, with scores, words and n-best lists
  out=DIR                      writes a file each there, not to stdout
  language=de                  detected when unset
  task=transcribe              or translate, into English
  prompt="Names, spelling."    text that seems to come before the audio
  beam_size=5 nbest=5          beam search, and a table of its best; unset is greedy
  ctc=NAME                     a CTC model to decode jointly with, such as facebook/wav2vec2-base-960h
  lm=4gram.arpa.gz             an ARPA file, a folder from `speechkit train-lm`, or a causal LM
  hotwords=names.txt           a phrase a line; or phrases between commas
  temperature=0.7 best_of=5    sampling; seed=0 fixes it
  device=auto precision=auto   cpu, cuda, mps; fp32, bf16, fp16, int8
  +scorers.NAME._target_=my_module.MyScorer +weights.NAME=0.5

all of them, as docs/options.md explains:
{{names}}

example:
  speechkit transcribe talk.mp3 model=openai/whisper-base beam_size=5 language=en
"""


def run(arguments: Sequence[str]) -> int:
    named, changes = _parse(arguments)
    files = {file: place for name in named for file, place in _expand(name).items()}
    output = Output(changes, files, names_files=len(named) > 1 or named[0] not in files)
    check_options(changes, ("format", "out"))
    if not any(map(os.path.exists, files)):  # not worth loading, or downloading, a model
        print(*(f"speechkit: {file}: No such file or directory" for file in files), sep="\n", file=sys.stderr)
        return 1

    recognizer = load_recognizer(changes)
    failed = False
    with show_progress(len(files)) as progress:
        for file, result in zip(files, recognizer.transcribe_each(files, progress=progress), strict=True):
            if isinstance(result, AudioError):
                print(f"speechkit: {result}", file=sys.stderr)
                failed = True
            else:
                output.write(result, file)
    return int(failed)


def _expand(name: str) -> dict[str, Path]:
    """The file, or those of a folder; each with its place under `out`."""
    if not os.path.isdir(name):  # noqa: PTH112 (Path raises on a long name)
        return {name: Path(Path(name).name)}

    from speechkit.experiments.data.folders import audio_files

    if found := {str(path): path.relative_to(name) for path in audio_files(Path(name))}:
        return found
    raise AudioError(f"{name}: the folder holds no audio files")


def _parse(arguments: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    parser = argparse.ArgumentParser(
        prog="speechkit transcribe",
        usage="%(prog)s FILE... [key=value ...] [--config YAML]",
        description="Transcribes audio files. Results go to stdout, progress and errors to stderr.",
        epilog=_EPILOG.format(names=textwrap.indent(textwrap.fill(", ".join(OPTION_NAMES), 90), "  ")),
    )
    files, options = read_arguments(parser, arguments, "audio or video that FFmpeg reads, or a folder of it")
    if not files:
        raise OptionError("give at least one audio file: speechkit transcribe FILE... [key=value ...]")
    return files, options
