"""A stretch of a long recording."""

from functools import lru_cache
from itertools import chain, takewhile
from pathlib import Path

import av
import torch
from torch import Tensor

from speechkit.audio.reading import SAMPLE_RATE, join_samples, mono_pieces, opening, read_audio
from speechkit.errors import AudioError
from speechkit.transcript import Seconds

_SEEKABLE = ("wav", "flac", "nistsphere")  # in others, the time after a seek can be an estimate
_CONTEXT: Seconds = 0.1  # for the resampler


def read_excerpt(path: Path, start: Seconds, end: Seconds | None) -> Tensor:
    """Samples [n] from `start` to `end`, or to the recording's end if that comes first."""
    with opening(path) as container:
        if container.format.name in _SEEKABLE:
            samples, offset = _read_near(container, start, end)
        else:
            samples, offset = _read_whole(path, path.stat().st_mtime_ns), 0.0
    first = round((start - offset) * SAMPLE_RATE)
    if start and first >= len(samples):
        raise AudioError(f"the segment starts at {start:g} s, past the recording's end")
    return samples[first : None if end is None else round((end - offset) * SAMPLE_RATE)].clone()


def _read_near(
    container: av.container.InputContainer, start: Seconds, end: Seconds | None
) -> tuple[Tensor, Seconds]:
    """Samples that cover the stretch, and the time of the first."""
    stream = container.streams.audio[0]
    tick = float(stream.time_base or 1)
    if stream.duration and start >= stream.duration * tick:
        return torch.zeros(0), start
    container.seek(int(max(0.0, start - _CONTEXT) / tick), stream=stream)
    frames = takewhile(
        lambda frame: end is None or (frame.time or 0) < end + _CONTEXT, container.decode(stream)
    )
    if (first := next(frames, None)) is None:
        return torch.zeros(0), start
    offset = first.time or 0.0
    return torch.from_numpy(join_samples(mono_pieces(chain([first], frames)))), offset


@lru_cache(maxsize=1)  # a recording's segments usually follow each other
def _read_whole(path: Path, _: int) -> Tensor:
    return read_audio(path)
