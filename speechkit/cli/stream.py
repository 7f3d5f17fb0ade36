"""Transcribe audio as it arrives."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from speechkit.cli.loading import check_options, load_recognizer
from speechkit.cli.overrides import read_arguments
from speechkit.errors import AudioError, OptionError
from speechkit.transcript import Update

_MODEL = "nvidia/parakeet-tdt-0.6b-v3"
_READ_BYTES = 2**16
_EPILOG = f"""\
options, written key=value, besides those of `speechkit transcribe`:
  model={_MODEL}   a CTC or transducer model
  sample_rate=16000    of the PCM on stdin: mono, signed 16-bit, little-endian
  latency=normal       or low, which is less accurate
  endpoint=0.6         the seconds without a token that end an utterance
  format=text          a line an utterance; or jsonl, with every update and its words

example:
  arecord -q -f S16_LE -r 16000 -t raw | speechkit stream -
"""


def run(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="speechkit stream",
        usage="%(prog)s FILE|- [key=value ...] [--config YAML]",
        description="Prints words as they are committed.",
        epilog=_EPILOG,
    )
    files, changes = read_arguments(parser, arguments, "a recording; or - for PCM on stdin")
    output, rate = changes.pop("format", "text"), changes.pop("sample_rate", None)
    source, changes = files[0] if files else "-", {"model": _MODEL} | changes
    if files[1:] or (not files and sys.stdin.isatty()):
        raise OptionError("give one file, or pipe PCM in: speechkit stream FILE|- [key=value ...]")
    if output not in ("text", "jsonl"):
        raise OptionError(f"format must be text or jsonl, not {output!r}")
    if rate is not None and source != "-":
        raise OptionError("sample_rate is for PCM on stdin; a file tells its own")
    check_options(changes, ("format", "sample_rate"))
    if source != "-" and not Path(source).exists():
        raise AudioError(f"{source}: No such file or directory")

    stream = load_recognizer(changes).stream(sample_rate=16_000 if rate is None else rate)
    show = _show_json if output == "jsonl" else _Lines()
    try:
        for samples in _read_stdin() if source == "-" else _read_file(source):
            for update in stream.feed(samples):
                show(update)
    except AudioError as error:
        raise AudioError(f"{'stdin' if source == '-' else source}: {error}") from error
    finally:  # Ctrl-C is how a live stream ends
        for update in stream.finish():
            show(update)
    return 0


def _read_stdin() -> Iterator[Any]:
    import numpy as np

    held, is_first = b"", True
    while data := sys.stdin.buffer.read1(_READ_BYTES):  # type: ignore[union-attr]
        if is_first and data.startswith((b"RIFF", b"fLaC", b"OggS", b"ID3")):
            raise AudioError("it holds an audio file, not raw PCM; name it as /dev/stdin")
        held, is_first = held + data, False
        yield np.frombuffer(held, "<i2", len(held) // 2)
        held = held[len(held) // 2 * 2 :]


def _read_file(path: str) -> Iterator[Any]:
    from speechkit.audio.reading import SAMPLE_RATE, file_pieces, opening

    with opening(path) as container:
        for piece in file_pieces(container):
            yield from (piece[start : start + SAMPLE_RATE] for start in range(0, len(piece), SAMPLE_RATE))


def _show_json(update: Update) -> None:
    print(json.dumps(asdict(update), ensure_ascii=False), flush=True)


class _Lines:
    """Committed text only grows, so it is printed as it comes."""

    def __init__(self) -> None:
        self._printed = 0

    def __call__(self, update: Update) -> None:
        print(update.text[self._printed :], end="\n" * bool(update.is_final and update.text), flush=True)
        self._printed = 0 if update.is_final else len(update.text)
