"""Sound that a model gave no words for, and how to put it to the model again. Positions are in samples."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from statistics import fmean

from speechkit.audio.features import HOP
from speechkit.audio.pauses import find_pause
from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.windows import Window
from speechkit.recognizer.passages import Passage
from speechkit.recognizer.pipeline import Piece
from speechkit.transcript import Word

MOST_RETRIES = 2

_SHORTEST_SPEECH = SAMPLE_RATE // 4
_SHORTEST_GAP = 3 * SAMPLE_RATE // 2  # of sound; breaths and clicks between two words make less
_MARGIN = SAMPLE_RATE // 5
_SHORTEST_HALVED = 3 * SAMPLE_RATE
_BRIEFEST_WORD = 0.06  # seconds
_CREDIBLE_WORDS, _CREDIBLE_CONFIDENCE = 3, 0.5


def is_worth_a_warning(piece: Piece) -> bool:
    """Within a recording, short sounds that have no words are common."""
    return piece.window.sound_after(0) >= (_SHORTEST_GAP if piece.window.start else _SHORTEST_SPEECH)


def find_gaps(window: Window, words: Sequence[Word]) -> Iterator[Window]:
    edges = (round(time * SAMPLE_RATE) - window.start for word in words for time in (word.start, word.end))
    bounds = [0, *edges, len(window.samples) - window.overlap]
    for start, stop in zip(bounds[::2], bounds[1::2], strict=True):
        if (
            stop - start >= _SHORTEST_GAP
            and (gap := window.part(start, stop)).sound_after(0) >= _SHORTEST_GAP
        ):
            yield gap


def without_invention(passage: Passage) -> Passage:
    """Whisper may finish a sentence that its window cuts short. Those words take no time, and come again."""
    crammed = list(takewhile(lambda word: word.end - word.start < _BRIEFEST_WORD, reversed(passage.words)))
    return passage.between(0, crammed[-1].start) if crammed[1:] else passage


def is_credible(passage: Passage) -> bool:
    """Whisper writes a few words for music or a cough, when it is given nothing else."""
    words = passage.words
    is_sound = not any(segment.looped for segment in passage.segments.values())
    return (
        is_sound
        and len(words) >= _CREDIBLE_WORDS
        and fmean(it.confidence for it in words) >= _CREDIBLE_CONFIDENCE
    )


def other_ways(piece: Piece) -> list[Piece]:
    """For a window that came back empty: the same without its silence, or else its halves."""
    window = piece.window
    if piece.retries > MOST_RETRIES or window.sound_after(0) < _SHORTEST_SPEECH:
        return []
    sounding, size = window.sound.nonzero()[:, 0], len(window.samples)
    trimmed = window.part(int(sounding[0]) * HOP - _MARGIN, int(sounding[-1]) * HOP + _MARGIN)
    windows = [trimmed] * (len(trimmed.samples) < size - HOP)
    if not windows and size >= _SHORTEST_HALVED:
        pause, _ = find_pause(window.samples, size // 3, size * 2 // 3)
        windows = [window.part(0, pause), window.part(pause, size)]
    return [Piece(piece.recording, own, piece.retries + 1) for own in windows]
