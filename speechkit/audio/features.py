"""Spectra and log-mel features, always in fp32."""

import math
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from speechkit.audio.reading import SAMPLE_RATE

HOP = 160
FFT_SIZE = 400


def power_spectrum(samples: Tensor) -> Tensor:
    """[n] -> [n // HOP + 1, FFT_SIZE // 2 + 1]; n must exceed FFT_SIZE // 2."""
    return _power(
        F.pad(samples[None], (FFT_SIZE // 2,) * 2, "reflect")[0], _hann(FFT_SIZE, FFT_SIZE, True), HOP
    )


@cache
def _hann(size: int, fft_size: int, periodic: bool) -> NDArray[np.float32]:
    window = torch.hann_window(size, periodic).numpy()
    return np.pad(window, ((fft_size - size) // 2, (fft_size - size + 1) // 2))


def _power(samples: Tensor, window: NDArray[np.float32], hop: int) -> Tensor:
    """[frames, bins] of the frames that lie whole within `samples`."""
    if torch.compiler.is_exporting():  # Core ML has no FFT
        return _convolved_power(samples, np.diag(window.astype(np.float64)), len(window), hop)
    taper = torch.from_numpy(window).to(samples.device)
    spectrum = torch.stft(samples, len(window), hop, window=taper, center=False, return_complex=True).T
    return spectrum.real.square() + spectrum.imag.square()


def _convolved_power(samples: Tensor, impulses: NDArray[np.float64], fft_size: int, hop: int) -> Tensor:
    """The same, where row i of `impulses` is what a frame's sample i becomes before the transform."""
    spectra = np.fft.rfft(impulses, fft_size).T
    basis = torch.from_numpy(np.concatenate([spectra.real, spectra.imag])[:, None].astype(np.float32))
    real, imaginary = F.conv1d(samples[None, None], basis.to(samples.device), stride=hop)[0].square().chunk(2)
    return (real + imaginary).T


def standardise(
    x: Tensor,
    length: Tensor | None,
    correction: int = 1,
    variance_floor: float = 0.0,
    deviation_floor: float = 0.0,
) -> Tensor:
    """Each column of `x` [T, F] over its first `length` [1] frames, with zeros after them."""
    count = len(x) if length is None else length.float()
    real = 1.0 if length is None else (torch.arange(len(x), dtype=torch.int32)[:, None] < length).float()
    centred = (x - (x * real).sum(0) / count) * real
    return centred / (
        (centred.square().sum(0) / (count - correction) + variance_floor).sqrt() + deviation_floor
    )


def mel_filters(bands: int, fft_size: int = FFT_SIZE) -> Tensor:
    """Triangles of equal area [fft_size // 2 + 1, bands] on Slaney's scale: linear to 1 kHz, then log."""
    knee, log_step = 15.0, math.log(6.4) / 27
    mels = torch.linspace(0, knee + math.log(SAMPLE_RATE / 2000) / log_step, bands + 2, dtype=torch.float64)
    edges = 1000 * torch.where(mels < knee, mels / knee, ((mels - knee) * log_step).exp())
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = torch.linspace(0, SAMPLE_RATE / 2, fft_size // 2 + 1, dtype=torch.float64)[:, None]
    triangles = torch.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre)).clamp(min=0)
    return (triangles * 2 / (high - low)).float()


def whisper_features(samples: Tensor, filters: Tensor, frames: int) -> Tensor:
    """Log-mel features [frames, bands] of `samples` [n] padded with zeros to `frames` hops."""
    # Frames that see only padding have no power, so they need no transform.
    padded = F.pad(samples, (0, min(FFT_SIZE, frames * HOP - len(samples))))
    mel = power_spectrum(padded)[:frames] @ filters
    log_mel = F.pad(mel, (0, 0, 0, frames - len(mel))).clamp(min=1e-10).log10()
    return (log_mel.maximum(log_mel.amax((0, 1)) - 8) + 4) / 4


class NormalisedLogMel:
    """NeMo's features: pre-emphasis, log-mel, and each band normalised over the utterance."""

    def __init__(
        self, bands: int, fft_size: int, window_size: int, hop: int, preemphasis: float, device: torch.device
    ) -> None:
        self.fft_size, self.hop, self.preemphasis = fft_size, hop, preemphasis
        self.window = _hann(window_size, fft_size, False)
        self.filters = mel_filters(bands, fft_size).to(device)

    def __call__(self, samples: Tensor, length: Tensor | None = None, frames: Tensor | None = None) -> Tensor:
        """[n] -> [n // hop, bands], and at least the two frames that a deviation needs.

        Given the `length` [1] and the `frames` [1] that are not padding, there is one frame more, as in NeMo.
        """
        samples = F.pad(samples, (0, max(0, 2 * self.hop - len(samples))))
        samples = samples - self.preemphasis * F.pad(samples[:-1], (1, 0))
        if length is not None:
            samples = samples * (torch.arange(len(samples), dtype=torch.int32) < length).float()
        power = _power(F.pad(samples, (self.fft_size // 2,) * 2), self.window, self.hop)
        power = power[: len(samples) // self.hop + (frames is not None)]
        return standardise((power @ self.filters).add_(2**-24).log_(), frames, deviation_floor=1e-5)


class KaldiFilterbank:
    """Kaldi's log-mel features, as SeamlessM4T takes them."""

    WINDOW, _FFT_SIZE, _PREEMPHASIS = 400, 512, 0.97

    def __init__(self, bands: int) -> None:
        frames = (np.eye(self.WINDOW) - 1 / self.WINDOW) * 2**15
        frames -= self._PREEMPHASIS * np.concatenate([frames[:, :1], frames[:, :-1]], axis=1)
        self._impulses = frames * np.hanning(self.WINDOW) ** 0.85
        mels = np.log1p(np.linspace(0, SAMPLE_RATE / 2, self._FFT_SIZE // 2 + 1) / 700)[:, None]
        centres, step = np.linspace(math.log1p(20 / 700), mels[-1, 0], bands + 2, retstep=True)
        self._filters = torch.from_numpy((1 - abs(mels - centres[1:-1]) / step).clip(0)).float()

    def __call__(self, samples: Tensor) -> Tensor:
        """[n] -> [frames, bands]"""
        power = _convolved_power(samples, self._impulses, self._FFT_SIZE, HOP)
        return (power @ self._filters).clamp(min=torch.finfo().eps).log()
