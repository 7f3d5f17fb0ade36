"""A toy language that is spoken in tones: each letter has a pitch."""

import random

import torch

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
