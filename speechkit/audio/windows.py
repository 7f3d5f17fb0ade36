"""Cutting a recording into windows that hold sound, at its pauses. Positions are in samples."""

from typing import NamedTuple

from torch import Tensor

from speechkit.audio.features import HOP
from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.silence import find_pause, find_sound

_PAUSE_SEARCH = 4 * SAMPLE_RATE  # a window ends at the best pause this near its limit
_LONGEST_LEAD = 2 * SAMPLE_RATE  # more silence than this before a window's first sound is skipped
_KEPT_LEAD = SAMPLE_RATE // 2


class Window(NamedTuple):
    start: int
    samples: Tensor  # [n]
    sound: Tensor  # [n // HOP + 1]

    @property
    def stop(self) -> int:
        return self.start + len(self.samples)

    def sound_after(self, position: int) -> int:
        """How many samples hold sound, from `position` within the window on."""
        return int(self.sound[position // HOP :].sum()) * HOP


def next_window(recording: Tensor, position: int, size: int) -> Window | None:
    """The first stretch of at most `size` samples from `position` on that holds sound."""
    while position < len(recording):
        samples = recording[position : position + size]
        if position + len(samples) < len(recording):
            earliest = max(len(samples) - _PAUSE_SEARCH, len(samples) // 2)
            samples = samples[: earliest + find_pause(samples[earliest:])]
        sound = find_sound(samples)
        lead = int(sound.byte().argmax()) * HOP
        if not sound.any():
            position += len(samples)
        elif len(recording) > size and lead > _LONGEST_LEAD:
            position += lead - _KEPT_LEAD
        else:
            return Window(position, samples, sound)
    return None
