"""Walking through a recording one Whisper window at a time, and joining what was heard.

Positions are in samples.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.windows import Window, next_window
from speechkit.recognizer.pipeline import Clip, distinct_texts, join_hypotheses
from speechkit.recognizer.whisper.fallback import Attempt
from speechkit.text.whisper import WhisperVocabulary
from speechkit.transcript import Hypothesis, Seconds, Segment, Transcript

_SHORTEST_ADVANCE = SAMPLE_RATE
_UNHEARD_SOUND = SAMPLE_RATE // 2  # this much after the last timestamp is decoded again
_HOTTEST_PROMPT = 0.5  # text sampled above this temperature would mislead the next window


class _Span(NamedTuple):
    """A segment within its window."""

    start: int
    end: int | None  # None where no timestamp closes it
    tokens: slice


@dataclass
class Recording:
    """One recording on its way to a transcript: call `next_window` and `accept` until there is no window."""

    clip: Clip
    vocabulary: WhisperVocabulary
    window_size: int
    language: str | None
    earlier_tokens: list[int] = field(default_factory=list)
    """The text so far, back to the last window that cannot be trusted."""
    language_scores: dict[str, float] = field(default_factory=dict)
    timings: dict[str, Seconds] = field(default_factory=lambda: {"encoder": 0.0, "search": 0.0})
    refusal: str | None = None
    """Why the scorers cannot serve this recording, which then has no more windows."""
    _position: int = 0
    _parts: list[Hypothesis] = field(default_factory=list)  # what was kept of each window
    _nbest: list[Hypothesis] | None = None  # while one window holds all the text
    _segments: list[Segment] = field(default_factory=list)

    @property
    def is_long(self) -> bool:
        return len(self.clip.samples) > self.window_size

    @property
    def share_done(self) -> float:
        return self._position / len(self.clip.samples) if len(self.clip.samples) else 1.0

    def next_window(self) -> Window | None:
        """The next stretch that holds sound."""
        window = None if self.refusal else next_window(self.clip.samples, self._position, self.window_size)
        self._position = window.start if window else len(self.clip.samples)
        return window

    def accept(self, window: Window, heard: Attempt | None, remember_text: bool) -> None:
        """Takes what was heard in `window` (None for no speech), and moves past the part that it covers."""
        if heard is None:
            self._position += len(window.samples)
            return
        best = heard.nbest[0]
        spans = self._split(best.tokens)
        kept, advance = self._settle(spans, window, best.cut_off)
        for span in kept:
            start, end = (min(at, advance) for at in (span.start, advance if span.end is None else span.end))
            self._segments.append(
                Segment(
                    start=(self._position + start) / SAMPLE_RATE,
                    end=(self._position + end) / SAMPLE_RATE,
                    text=self.vocabulary.decode(best.tokens[span.tokens]),
                    temperature=heard.temperature,
                    looped=heard.looped,
                )
            )
        self._position += advance

        whole = kept == spans and not (best.cut_off and advance < len(window.samples))
        length = kept[-1].tokens.stop if kept else 0
        self._nbest = heard.nbest if whole and not self._parts else None
        self._parts.append(best if whole else _shorten(best, length))
        if heard.looped or heard.temperature > _HOTTEST_PROMPT:
            self.earlier_tokens = []
        elif remember_text:
            self.earlier_tokens += best.tokens[:length]

    def _split(self, tokens: list[int]) -> list[_Span]:
        """The segments that hold text."""
        spans = []
        start = first = 0
        has_text = False
        for index, token in enumerate(tokens):
            if token < self.vocabulary.first_timestamp:
                has_text = True
                continue
            time = round(self.vocabulary.seconds(token) * SAMPLE_RATE)
            if has_text:
                spans.append(_Span(start, time, slice(first, index + 1)))
            start, first, has_text = time, index, False
        return [*spans, _Span(start, None, slice(first, len(tokens)))] if has_text else spans

    def _settle(self, spans: list[_Span], window: Window, cut_off: bool) -> tuple[list[_Span], int]:
        """The segments to keep, and how far into the window they account for the audio."""
        size = len(window.samples)
        # Whisper invents text for the silence after the last sound. Its times can be a second late.
        kept = [span for span in spans if window.sound_after(max(0, span.start - SAMPLE_RATE))]
        closed = [span for span in kept if span.end is not None]
        if not closed or closed[-1].end is None:
            return kept, size
        resume = max(closed[-1].end, _SHORTEST_ADVANCE)
        if resume < size and (window.sound_after(resume) >= _UNHEARD_SOUND or (cut_off and closed != kept)):
            return closed, resume
        return kept, size

    def transcript(self, weights: Mapping[str, float], nbest: int | None) -> Transcript:
        text = self.vocabulary.decode([token for part in self._parts for token in part.tokens])
        return Transcript(
            nbest=distinct_texts(self._nbest or [join_hypotheses(self._parts, weights, text, None)], nbest),
            words=[],
            segments=self._segments,
            duration=len(self.clip.samples) / SAMPLE_RATE,
            language=self.language,
            language_scores=self.language_scores,
            timings=self.timings,
        )


def _shorten(hypothesis: Hypothesis, length: int) -> Hypothesis:
    """The first `length` tokens and their shares, for `join_hypotheses`, which adds up the totals anew."""
    shares = {name: per_token[:length] for name, per_token in hypothesis.token_scores.items()}
    return replace(hypothesis, tokens=hypothesis.tokens[:length], token_scores=shares, cut_off=False)
