"""Cutting a recording into windows that hold sound, at its pauses. Positions are in samples."""

from typing import NamedTuple, Self

from torch import Tensor

from speechkit.audio.features import HOP
from speechkit.audio.pauses import find_pause
from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.silence import find_sound
from speechkit.audio.tape import Tape

_LONGEST_LEAD = 2 * SAMPLE_RATE  # more silence than this before a window's first sound is skipped
_KEPT_LEAD = SAMPLE_RATE // 2
_LOOKAHEAD = 2 * SAMPLE_RATE  # to judge a pause near the limit


class WindowSizes(NamedTuple):
    whole: int  # a recording up to this long is one window
    shortest: int  # the windows of a longer one end at the best pause between these two
    longest: int
    overlap: int = 0  # on either side of a cut, where even the best pause may lie in a word
    one_voice: bool = False  # whether a window ends early where the speaker seems to change


class Window(NamedTuple):
    start: int
    samples: Tensor  # [n]
    sound: Tensor  # [n // HOP + 1]
    overlap: int = 0  # its last samples, which lie past the cut

    @property
    def stop(self) -> int:
        return self.start + len(self.samples)

    @property
    def resume(self) -> int:
        """Where the next window starts."""
        return self.stop - 2 * self.overlap

    def sound_after(self, position: int) -> int:
        """How many samples hold sound, from `position` within the window on."""
        return int(self.sound[position // HOP :].sum()) * HOP

    def part(self, start: int, stop: int) -> Self:
        """From `start` to `stop` within the window."""
        start, stop = max(0, start - start % HOP), min(stop, len(self.samples))
        return type(self)(
            self.start + start,
            self.samples[start:stop],
            self.sound[start // HOP : stop // HOP + 1],
            max(0, stop - len(self.samples) + self.overlap),
        )


def is_longer(tape: Tape, size: int) -> bool:
    """To be asked before the tape has moved on."""
    return len(tape.read(0, size + 1)) > size


def next_window(tape: Tape, position: int, sizes: WindowSizes, is_long: bool) -> Window | None:
    """The first stretch from `position` on that holds sound."""
    size = sizes.longest if is_long else sizes.whole
    while len(samples := tape.read(position, position + size + _LOOKAHEAD)):
        overlap = 0
        if len(samples) > size:
            pause, is_clear = find_pause(samples, sizes.shortest, size - sizes.overlap, sizes.one_voice)
            overlap = 0 if is_clear else sizes.overlap
            samples = samples[: pause + overlap]
        sound = find_sound(samples)
        lead = int(sound.byte().argmax()) * HOP
        if not sound.any():
            position += len(samples) - overlap
        elif is_long and lead > _LONGEST_LEAD:
            position += lead - _KEPT_LEAD
        else:
            return Window(position, samples.clone() if is_long else samples, sound, overlap)  # frees the rest
    return None
