"""Samples that arrive in pieces of any size, as mono at 16 kHz."""

import av
import numpy as np
import torch
from torch import Tensor

from speechkit.audio.reading import (
    MAX_PEAK,
    SAMPLE_RATE,
    Samples,
    as_floats,
    as_frame,
    check_sample_rate,
    join_samples,
    to_mono,
)
from speechkit.errors import AudioError

_BLOCKS_A_SECOND = 50


class LiveAudio:
    """Works in blocks of a fixed size, so that what comes out does not depend on the pieces."""

    def __init__(self, sample_rate: int) -> None:
        check_sample_rate(sample_rate)
        self._rate, self._block = int(sample_rate), int(sample_rate) // _BLOCKS_A_SECOND
        self._resampler = av.AudioResampler(format="flt", rate=SAMPLE_RATE)
        self._waiting: Samples | None = None  # [n, channels]

    def push(self, samples: object) -> Tensor:
        """Takes [n] or [n, channels], and returns the samples that are ready. It takes none of bad ones."""
        new = as_floats(samples, channels_last=True)
        if not len(new):
            return torch.zeros(0)
        if not np.isfinite(new).all():
            raise AudioError("the samples hold NaN or infinity")
        if np.abs(new).max() > MAX_PEAK:  # a piece does not tell the scale of the whole
            raise AudioError("a stream's floats must lie in [-1, 1]; give integer PCM as integers")
        if self._waiting is not None and self._waiting.shape[1] != new.shape[1]:
            raise AudioError(f"the stream has {self._waiting.shape[1]} channels, not {new.shape[1]}")
        held = new if self._waiting is None else np.concatenate([self._waiting, new])
        whole = len(held) - len(held) % self._block
        self._waiting = held[whole:]
        blocks = (held[start : start + self._block] for start in range(0, whole, self._block))
        return torch.from_numpy(join_samples(map(self._convert, blocks)))

    def flush(self) -> Tensor:
        rest = [] if self._waiting is None or not len(self._waiting) else [self._convert(self._waiting)]
        return torch.from_numpy(join_samples([*rest, self._resample(None)]))

    def _convert(self, block: Samples) -> Samples:
        mono = to_mono(block)
        return mono if self._rate == SAMPLE_RATE else self._resample(as_frame(mono, self._rate))

    def _resample(self, frame: av.AudioFrame | None) -> Samples:
        return join_samples(
            np.asarray(it.to_ndarray()[0], np.float32) for it in self._resampler.resample(frame)
        )
