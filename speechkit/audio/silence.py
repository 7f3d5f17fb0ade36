"""Telling sound from silence by how the level changes, so that quiet speech counts and steady noise does not.

Frames are 10 ms apart.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.audio.features import HOP, power_spectrum

_BAND_EDGES = (3, 13, 28, 55, 100, 201)  # in bins of 40 Hz
_SMOOTHING = 15  # frames; steady noise then varies by under 5 dB in a band
_NEIGHBOURHOOD = 201  # frames in which the background is the lowest level
_RISE = 4.0  # 6 dB over the background is sound
_LEAKAGE = 1e-5  # a steady hum flickers at this level in the other bands
DIGITAL_SILENCE = 1e-9
_ASSUMED_BACKGROUND = 1e-3  # a bin's power in white noise at -52 dBFS
_SHORTEST_SOUND = 800  # samples
_SPEECH_RISE, _SPEECH_RANGE = 8.0, 3e-4  # over the background, and under the loudest frame nearby


def find_sound(samples: Tensor) -> Tensor:
    """Whether each frame [n // HOP + 1] of `samples` [n] stands out from the second on either side."""
    if len(samples) < _SHORTEST_SOUND:
        return torch.zeros(len(samples) // HOP + 1, dtype=torch.bool)
    power = _band_power(samples)
    level = smooth(power)
    # Digital silence says nothing of the background, and a clip under a second may be all speech.
    unknown = spread((power.amax(0, keepdim=True) < DIGITAL_SILENCE).float(), _SMOOTHING + 6) > 0
    background = torch.where(unknown, _ASSUMED_BACKGROUND, level.clamp(min=DIGITAL_SILENCE))
    if power.shape[1] <= _NEIGHBOURHOOD // 2:
        background = background.clamp(max=_ASSUMED_BACKGROUND)
    background = -spread(-background, _NEIGHBOURHOOD)
    return (level > _RISE * background.maximum(background.amax(0) * _LEAKAGE)).any(0)


def runs_of(flags: Tensor) -> list[tuple[int, int]]:
    """Where each run of true `flags` [n] starts and stops."""
    changes = F.pad(flags.byte(), (1, 1)).diff().nonzero()[:, 0].tolist()
    return list(zip(changes[::2], changes[1::2], strict=True))


def find_speech(samples: Tensor) -> Tensor:
    """Whether each frame [n // HOP + 1] is loud for this speech. It is sharper in time than `find_sound`."""
    if len(samples) < _SHORTEST_SOUND:
        return torch.ones(len(samples) // HOP + 1, dtype=torch.bool)
    level = smooth(_band_power(samples), 3).clamp(min=DIGITAL_SILENCE)
    background = -spread(-smooth(level), _NEIGHBOURHOOD)
    loud = (level > _SPEECH_RISE * background) & (level > _SPEECH_RANGE * spread(level.amax(0, True), 101))
    return loud.any(0)


def _band_power(samples: Tensor) -> Tensor:
    """[bands, frames]"""
    power = power_spectrum(samples)
    bands = torch.stack([power[:, low:high].mean(1) for low, high in pairwise(_BAND_EDGES)])
    # The outer frames reach past the samples, and click.
    return F.pad(bands[:, 2:-2], (2, 2), mode="replicate")


def smooth(values: Tensor, frames: int = _SMOOTHING) -> Tensor:
    return F.avg_pool1d(values, frames, 1, frames // 2, count_include_pad=False)


def spread(values: Tensor, frames: int) -> Tensor:
    """The maximum over `frames` around each frame."""
    return F.pad(values, (frames // 2, frames // 2), mode="replicate").unfold(1, frames, 1).amax(2)
