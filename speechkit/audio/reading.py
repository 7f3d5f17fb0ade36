"""Any file or array as mono samples at 16 kHz."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from itertools import chain, groupby
from pathlib import Path
from typing import Any, TypeAlias

import av
import numpy as np
import torch
from av.container import InputContainer
from numpy.typing import NDArray
from torch import Tensor

from speechkit.errors import AudioError

SAMPLE_RATE = 16_000
_SAMPLE_RATES = range(1_000, 768_001)
_MAX_CHANNELS = 64
_EXACT_DURATIONS = ("flac", "mov", "wav")  # other containers may only estimate theirs
_DURATION_SLACK = 0.5  # seconds
_PIECE_SAMPLES = 30 * SAMPLE_RATE
_DEAD_CHANNEL = 1e-6  # 60 dB under the loudest
MAX_PEAK = 4.0  # lossy codecs overshoot 1, but not this far

Audio: TypeAlias = str | os.PathLike[str] | NDArray[Any] | Tensor
Samples: TypeAlias = NDArray[np.float32]


def read_audio(audio: Audio | BytesIO, sample_rate: int = SAMPLE_RATE) -> Tensor:
    """Samples [n] of a file, or of an array at `sample_rate`. An `AudioError` gives the cause alone."""
    if isinstance(audio, str | os.PathLike | BytesIO):
        with opening(audio) as container:
            return torch.from_numpy(join_samples(file_pieces(container)))
    with _naming_causes():
        return torch.from_numpy(_read_array(audio, sample_rate))


@contextmanager
def opening(source: str | os.PathLike[str] | BytesIO) -> Iterator[InputContainer]:
    """A container that has an audio stream."""
    with (
        _naming_causes(),
        source if isinstance(source, BytesIO) else Path(source).expanduser().open("rb") as file,
    ):
        if not (file.getbuffer().nbytes if isinstance(file, BytesIO) else file.peek(1)):
            raise AudioError("the file is empty")
        # No protocols, so that a playlist cannot make FFmpeg open other files or the network.
        with av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
            if not container.streams.audio:
                raise AudioError("the file has no audio stream")
            yield container


def file_pieces(container: InputContainer) -> Iterator[Samples]:
    return mono_pieces(_decode_whole(container))


def mono_pieces(frames: Iterable[av.AudioFrame]) -> Iterator[Samples]:
    # Rate and channels can change midway, as in joined MP3s.
    runs = groupby(frames, lambda frame: (frame.sample_rate, frame.layout.name, frame.format.name))
    return (to_mono(piece) for _, alike in runs for piece in _resample(alike))


@contextmanager
def _naming_causes() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise AudioError(f"corrupt, or not audio ({error.strerror})") from error
    except OSError as error:
        raise AudioError(error.strerror) from error


def _decode_whole(container: InputContainer) -> Iterator[av.AudioFrame]:
    """The first audio stream's frames. FFmpeg passes over a lost part without a word, so this counts."""
    stream = container.streams.audio[0]
    kind = container.format.name.split(",")[0]
    tick = float(stream.time_base or 0)
    held = 0.0
    for frame in container.decode(stream):
        if kind == "mov" and frame.pts is not None:  # an intact recording can have gaps in its times
            held = (frame.pts - (stream.start_time or 0)) * tick
        held += frame.samples / frame.sample_rate
        yield frame
    if not held and kind != "wav":  # FFmpeg trusts the name of a file whose contents it does not know
        raise AudioError("corrupt, or not audio (nothing in it decodes)")
    declared = (stream.duration or 0) * tick
    if kind in _EXACT_DURATIONS and held < declared - _DURATION_SLACK:
        raise AudioError(
            f"truncated or corrupt: it holds {held:.1f} s of the {declared:.1f} s that it declares"
        )


def check_sample_rate(sample_rate: int) -> None:
    if sample_rate not in _SAMPLE_RATES:
        raise AudioError(f"sample_rate must be a whole number of Hz from 1000 to 768000, not {sample_rate!r}")


def as_floats(array: object, channels_last: bool = False) -> Samples:
    """An array or tensor as [n, channels]. Unless `channels_last`, the channels are its shorter axis."""
    if isinstance(array, Tensor):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiu":
        kind = f"an array of {array.dtype}" if isinstance(array, np.ndarray) else type(array).__name__
        raise AudioError(
            f"expected {'' if channels_last else 'a path, or '}an array or tensor of samples, not {kind}"
        )
    shaped = array[:, None] if array.ndim == 1 else array
    if array.ndim == 2 and array.size and len(array) < array.shape[1]:
        shaped = array if channels_last and array.shape[1] <= _MAX_CHANNELS else array.T
    if shaped.ndim != 2 or (array.size and shaped.shape[1] > _MAX_CHANNELS):
        raise AudioError(f"expected samples, or samples by up to {_MAX_CHANNELS} channels, not {array.shape}")
    samples = shaped.astype(np.float32) if array.size else np.zeros((0, 1), np.float32)
    if array.dtype.kind != "f":
        # NumPy's default integer holds 16-bit samples in practice; no format has 64.
        samples /= 2.0 ** (15 if array.itemsize == 8 else 8 * array.itemsize - 1)
        samples -= array.dtype.kind == "u"
    return samples


def as_frame(mono: Samples, sample_rate: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(mono[None]), format="flt", layout="mono")
    frame.sample_rate = int(sample_rate)
    return frame


def _read_array(array: object, sample_rate: int) -> Samples:
    mono = to_mono(as_floats(array))
    check_sample_rate(sample_rate)
    if sample_rate == SAMPLE_RATE or not len(mono):
        return mono
    return join_samples(piece[:, 0] for piece in _resample([as_frame(mono, sample_rate)]))


def _resample(frames: Iterable[av.AudioFrame]) -> Iterator[Samples]:
    """Samples [n, channels] at 16 kHz, in pieces, so that only one piece at a time has all its channels."""
    resampler = av.AudioResampler(format="flt", rate=SAMPLE_RATE, frame_size=_PIECE_SAMPLES)
    for frame in chain(frames, [None]):  # None flushes
        for piece in resampler.resample(frame):
            yield np.asarray(piece.to_ndarray(), np.float32).reshape(piece.samples, -1)


def to_mono(samples: Samples) -> Samples:
    """[n, channels] -> [n], checked and within range."""
    peak = max(samples.max(initial=0), -samples.min(initial=0))
    if not np.isfinite(peak):
        raise AudioError("the samples hold NaN or infinity")
    if peak > MAX_PEAK:  # floats on an integer scale
        samples = samples / peak
    if samples.shape[1] == 1:
        return samples[:, 0]
    # A plain mean would let a dead channel lower the level, and one in opposite phase cancel the speech.
    products = np.einsum("nc,nd->cd", samples, samples)
    energies, loudest = products.diagonal(), products.diagonal().argmax()
    alive = energies >= energies[loudest] * _DEAD_CHANNEL
    inverted = products[loudest] < -0.5 * np.sqrt(energies * energies[loudest])
    gains = np.where(inverted, -1, 1) * alive / alive.sum()
    mono: Samples = np.einsum("nc,c->n", samples, gains.astype(np.float32))
    return mono


def join_samples(parts: Iterable[Samples]) -> Samples:
    return np.concatenate([np.zeros(0, np.float32), *parts])
