"""A toy language that is spoken in tones: each letter has a pitch."""

import random

import torch

from speechkit import CTCModel, PieceVocabulary
from speechkit.models.frames import pad_frames

LETTERS = "abcdef "
WORDS = ["abc", "bad", "cafe", "deed", "face", "fed", "ace", "beef"]


def sentence(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(1, 3)))


def speak(text, seed, noise=0.3):
    rng, parts = random.Random(seed), [torch.zeros(1600)]
    for letter in text:
        pitch = 400 + 300 * LETTERS.index(letter) + rng.gauss(0, 50)
        parts += [
            (torch.arange(rng.randint(1200, 1900)) * (2 * torch.pi * pitch / 16_000)).sin(),
            torch.zeros(500),
        ]
    samples = torch.cat([*parts, torch.zeros(1600)])
    return (samples + noise * torch.randn(len(samples), generator=torch.Generator().manual_seed(seed))) / 4


class Ear:
    """A perfect CTC encoder of tones, frame by frame, except on waveforms for which it `is_deaf`."""

    frame_duration = 0.02

    def __init__(self, is_deaf=lambda waveform: False):
        self.is_deaf, self.heard = is_deaf, []

    def __call__(self, waveforms):
        self.heard += map(len, waveforms)
        return pad_frames(list(map(self._logits, waveforms)))

    def _logits(self, waveform):
        frames = torch.nn.functional.pad(waveform, (0, -len(waveform) % 320)).view(-1, 320)
        peaks, bins = torch.fft.rfft(frames)[:, 5:48].abs().max(1)
        labels = (((bins + 5) * 50 - 400) / 300).round().long().clamp(0, len(LETTERS) - 1) + 1
        return 8 * torch.eye(len(LETTERS) + 1)[labels * (peaks > 24) * (not self.is_deaf(waveform))]


def tone_model(ear=None):
    return CTCModel(encoder=ear or Ear(), vocabulary=PieceVocabulary(["", *LETTERS]), blank=0)
