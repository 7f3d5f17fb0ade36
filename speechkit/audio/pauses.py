"""Where to cut speech. Cuts within a sentence cost words, and so do two voices in one window.

Frames are 10 ms apart.
"""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from speechkit.audio.features import FFT_SIZE, HOP, mel_filters, power_spectrum
from speechkit.audio.silence import DIGITAL_SILENCE, runs_of, smooth, spread

_FILTERS = mel_filters(16)
_QUIET = 0.01  # 20 dB under the loudest frame within a second
_SHORTEST, _LONGEST = 25, 120  # frames; a weak consonant is shorter
_VOICE_FRAMES, _FEWEST_VOICE_FRAMES = 300, 20
_DECIBELS_A_FRAME = 0.07  # what a pause's length is worth, beside the change of timbre across it
_CHANGE = 9.0  # a merit that few pauses within a sentence reach


class _Pause(NamedTuple):
    merit: float
    middle: int


def quiet_frames(samples: Tensor) -> Tensor:
    """[n // HOP + 1], of `samples` [n]."""
    padded = F.pad(samples, (0, max(0, FFT_SIZE - len(samples))))
    return _quiet(power_spectrum(padded)[None, :, 3:].sum(2))[: len(samples) // HOP + 1]


def pause_ends(is_quiet: Tensor) -> list[int]:
    """A frame shortly before the end of each pause."""
    pauses = ((start, stop) for start, stop in runs_of(is_quiet) if stop - start >= _SHORTEST)
    return [max((start + stop) // 2, stop - _SHORTEST) for start, stop in pauses]


def _quiet(loudness: Tensor) -> Tensor:
    level = smooth(loudness, 5)
    return (level <= (_QUIET * spread(level, 201)).clamp(min=DIGITAL_SILENCE))[0]


def find_pause(samples: Tensor, earliest: int, latest: int, stop_at_change: bool = False) -> tuple[int, bool]:
    """The best sample to cut at, and whether that is surely between words.

    With `stop_at_change`, a pause that seems to end a speaker's turn is taken even before `earliest`.
    """
    power, first, last = power_spectrum(samples), earliest // HOP, latest // HOP
    loudness = power[None, :, 3:].sum(2)
    is_quiet = _quiet(loudness)
    decibels = (power @ _FILTERS + 1e-10).log10() * 10  # [frames, bands]

    def timbre(start: int, stop: int) -> Tensor | None:
        voiced = decibels[max(0, start) : stop][~is_quiet[max(0, start) : stop]]
        return voiced.mean(0) if len(voiced) >= _FEWEST_VOICE_FRAMES else None

    pauses = []
    for start, stop in runs_of(is_quiet):
        if stop - start < _SHORTEST or start >= last:
            continue
        before, after = timbre(start - _VOICE_FRAMES, start), timbre(stop, stop + _VOICE_FRAMES)
        change = 0.0 if before is None or after is None else float((before - after).std())
        pause = _Pause(
            change + _DECIBELS_A_FRAME * min(stop - start, _LONGEST), min((start + stop) // 2, last)
        )
        if stop_at_change and change and pause.merit >= _CHANGE:
            return pause.middle * HOP, True
        pauses += [pause._replace(middle=max(first, pause.middle))] if stop > first else []
    if pauses:
        return max(pauses).middle * HOP, True
    return (last - 1 - int(smooth(loudness)[0, first:last].flip(0).argmin())) * HOP, False
