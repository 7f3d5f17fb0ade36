"""Spectra and log-mel features, always in fp32."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.audio.reading import SAMPLE_RATE

HOP = 160
FFT_SIZE = 400


def power_spectrum(samples: Tensor) -> Tensor:
    """[n] -> [n // HOP + 1, FFT_SIZE // 2 + 1]; n must exceed FFT_SIZE // 2."""
    window = torch.hann_window(FFT_SIZE, device=samples.device)
    spectrum = torch.stft(samples, FFT_SIZE, HOP, window=window, return_complex=True).T
    return spectrum.real.square() + spectrum.imag.square()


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
    return (log_mel.maximum(log_mel.max() - 8) + 4) / 4


class NormalisedLogMel:
    """NeMo's features: pre-emphasis, log-mel, and each band normalised over the utterance."""

    def __init__(
        self, bands: int, fft_size: int, window_size: int, hop: int, preemphasis: float, device: torch.device
    ) -> None:
        self.fft_size, self.hop, self.preemphasis = fft_size, hop, preemphasis
        self.window = torch.hann_window(window_size, periodic=False, device=device)
        self.filters = mel_filters(bands, fft_size).to(device)

    def __call__(self, samples: Tensor) -> Tensor:
        """[n] -> [n // hop, bands], and at least the two frames that a deviation needs."""
        samples = F.pad(samples, (0, max(0, 2 * self.hop - len(samples))))
        samples = samples - self.preemphasis * F.pad(samples[:-1], (1, 0))
        spectrum = torch.stft(
            samples,
            self.fft_size,
            self.hop,
            len(self.window),
            self.window,
            pad_mode="constant",
            return_complex=True,
        ).T[: len(samples) // self.hop]
        log_mel = ((spectrum.real.square() + spectrum.imag.square()) @ self.filters).add_(2**-24).log_()
        log_mel -= log_mel.mean(0)
        return log_mel / (log_mel.square().sum(0).div_(len(log_mel) - 1).sqrt_() + 1e-5)
