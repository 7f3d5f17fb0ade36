"""Which of the segments that Whisper wrote for a window to keep. Positions are in samples."""

from typing import NamedTuple

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.windows import Window
from speechkit.recognizer.passages import shorten
from speechkit.recognizer.whisper.fallback import Attempt
from speechkit.text.whisper import WhisperVocabulary
from speechkit.transcript import Hypothesis, Segment

_SHORTEST_ADVANCE = SAMPLE_RATE
_UNHEARD_SOUND = SAMPLE_RATE // 2  # this much after the last timestamp is decoded again


class _Span(NamedTuple):
    """A segment within its window."""

    start: int
    end: int | None  # None where no timestamp closes it
    tokens: slice


class Settled(NamedTuple):
    window: Window  # the part that the text accounts for
    nbest: list[Hypothesis]
    segments: dict[int, Segment]


def settle(window: Window, heard: Attempt, vocabulary: WhisperVocabulary) -> Settled:
    best = heard.nbest[0]
    spans = _split(best.tokens, vocabulary)
    kept, advance = _keep(spans, window, best.cut_off)
    segments = {
        span.tokens.start: Segment(
            start=(window.start + min(span.start, advance)) / SAMPLE_RATE,
            end=(window.start + min(advance if span.end is None else span.end, advance)) / SAMPLE_RATE,
            text=vocabulary.decode(best.tokens[span.tokens]),
            temperature=heard.temperature,
            looped=heard.looped,
        )
        for span in kept
    }
    if kept == spans and not (best.cut_off and advance < len(window.samples)):
        return Settled(window.part(0, advance), heard.nbest, segments)
    shortened = shorten(best, 0, kept[-1].tokens.stop if kept else 0, vocabulary)
    return Settled(window.part(0, advance), [shortened], segments)


def _split(tokens: list[int], vocabulary: WhisperVocabulary) -> list[_Span]:
    """The segments that hold text."""
    spans = []
    start = first = 0
    has_text = False
    for index, token in enumerate(tokens):
        if token < vocabulary.first_timestamp:
            has_text = True
            continue
        time = round(vocabulary.seconds(token) * SAMPLE_RATE)
        if has_text:
            spans.append(_Span(start, time, slice(first, index + 1)))
        start, first, has_text = time, index, False
    return [*spans, _Span(start, None, slice(first, len(tokens)))] if has_text else spans


def _keep(spans: list[_Span], window: Window, cut_off: bool) -> tuple[list[_Span], int]:
    """The segments to keep, and how far into the window they account for the audio."""
    size = len(window.samples)
    # Whisper invents text for the silence after the last sound. Its times can be a second late.
    kept = [span for span in spans if window.sound_after(max(0, span.start - SAMPLE_RATE))]
    closed = [span for span in kept if span.end is not None]
    if not closed or closed[-1].end is None:
        return kept, size
    resume = max(closed[-1].end, _SHORTEST_ADVANCE)
    unheard = window.sound_after(resume) - window.sound_after(size - window.overlap)
    if resume < size - window.overlap and (unheard >= _UNHEARD_SOUND or (cut_off and closed != kept)):
        return closed, resume
    return kept, size
