"""What was heard in one window, and the joining of windows. Times count from the recording's start."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.windows import Window
from speechkit.recognizer.word_edges import fit_to_speech
from speechkit.search.ranking import rank_score
from speechkit.text.vocabulary import Vocabulary
from speechkit.text.words import WordTokens, join_texts, split_tokens, time_words
from speechkit.transcript import Hypothesis, Seconds, Segment, TokenSpan, Word


@dataclass(frozen=True)
class Passage:
    vocabulary: Vocabulary
    start: Seconds
    stop: Seconds
    nbest: list[Hypothesis]
    words: list[Word]
    segments: dict[int, Segment]
    """By the place of each one's first token."""

    @classmethod
    def heard(
        cls,
        vocabulary: Vocabulary,
        window: Window,
        nbest: Sequence[Hypothesis],
        frame_duration: Seconds,
        segments: dict[int, Segment] | None = None,
    ) -> Self:
        """The spans of `nbest` count from the window's start. By default the text is one segment."""
        start, stop = window.start / SAMPLE_RATE, window.stop / SAMPLE_RATE
        best, *_ = placed = [
            _place(hypothesis, start, len(window.samples) / SAMPLE_RATE) for hypothesis in nbest
        ]
        words = (
            time_words(_word_tokens(vocabulary, best), best.spans, frame_duration, stop) if best.spans else []
        )
        words = fit_to_speech(words, window.samples, start)
        if segments is None:
            first, last = (words[0].start, words[-1].end) if words else (start, stop)
            segments = {0: Segment(start=first, end=last, text=best.text)} if best.text else {}
        return cls(vocabulary, start, stop, placed, words, segments)

    @property
    def best(self) -> Hypothesis:
        return self.nbest[0]

    def between(self, start: Seconds, stop: Seconds) -> Self:
        """Just the words whose middle lies between these times."""
        first, last = (sum(word.start + word.end < 2 * time for word in self.words) for time in (start, stop))
        start, stop = max(start, self.start), min(stop, self.stop)
        if (first, last) == (0, len(self.words)):
            return replace(self, start=start, stop=stop)
        tokens, words = self.best.tokens, self.words[first:last]
        ends = [
            0,
            *(word.places[-1] + 1 for word in _word_tokens(self.vocabulary, self.best)[:-1]),
            len(tokens),
        ]
        low, high = ends[first], ends[last]
        segments = {
            max(0, begin - low): replace(
                self.segments[begin],
                start=words[0].start if begin <= low and first else self.segments[begin].start,
                end=words[-1].end if end >= high and last < len(self.words) else self.segments[begin].end,
                text=text,
            )
            for begin, end in pairwise([*self.segments, len(tokens)])
            if words and (text := self.vocabulary.decode(tokens[max(begin, low) : min(end, high)]))
        }
        return type(self)(
            self.vocabulary, start, stop, [shorten(self.best, low, high, self.vocabulary)], words, segments
        )


def shorten(hypothesis: Hypothesis, low: int, high: int, vocabulary: Vocabulary) -> Hypothesis:
    """The tokens from `low` to `high` and their shares, for `join_hypotheses`, which adds up the totals."""
    return replace(
        hypothesis,
        text=vocabulary.decode(hypothesis.tokens[low:high]),
        tokens=hypothesis.tokens[low:high],
        token_scores={name: shares[low:high] for name, shares in hypothesis.token_scores.items()},
        spans=hypothesis.spans[low:high],
        cut_off=hypothesis.cut_off and high == len(hypothesis.tokens),
    )


def in_order(passages: Sequence[Passage]) -> Iterator[Passage]:
    """Where two overlap, the later one goes on after the earlier one's last word."""
    spoken = 0.0
    for passage in sorted(passages, key=lambda passage: (passage.start, passage.stop)):
        if passage.words and passage.words[0].start < spoken:
            passage = passage.between(spoken, passage.stop + 1)
            words = [
                replace(it, start=max(it.start, spoken), end=max(it.end, spoken)) for it in passage.words
            ]
            passage = replace(passage, words=words)
        spoken = passage.words[-1].end if passage.words else spoken
        yield passage


def join_segments(passages: Sequence[Passage]) -> list[Segment]:
    joined: list[Segment] = []
    for segment in (segment for passage in passages for segment in passage.segments.values()):
        start = max(segment.start, joined[-1].end if joined else 0.0)
        joined.append(replace(segment, start=start, end=max(start, segment.end)))
    return joined


def join_hypotheses(
    parts: Sequence[Hypothesis], weights: Mapping[str, float], length_penalty: float | None
) -> Hypothesis:
    """One hypothesis from each window's. The scores of the windows' ends add up to that of its end."""
    tokens = [token for part in parts for token in part.tokens]
    shares = {
        name: [share for part in parts for share in part.token_scores[name][: len(part.tokens)]]
        + [sum((sum(part.token_scores[name][len(part.tokens) :]) for part in parts), 0.0)]
        for name, weight in weights.items()
        if weight
    }
    score = sum(weights[name] * sum(per_token) for name, per_token in shares.items())
    return Hypothesis(
        text=join_texts(part.text for part in parts),
        tokens=tokens,
        score=score,
        rank_score=rank_score(score, len(tokens) + 1, length_penalty),
        scores={name: sum(per_token) for name, per_token in shares.items()},
        token_scores=shares,
        cut_off=any(part.cut_off for part in parts),
        spans=[span for part in parts for span in part.spans],
    )


def _word_tokens(vocabulary: Vocabulary, hypothesis: Hypothesis) -> list[WordTokens]:
    return list(split_tokens([vocabulary.spellings[token] for token in hypothesis.tokens]))


def _place(hypothesis: Hypothesis, start: Seconds, length: Seconds) -> Hypothesis:
    """The same, `start` later, and with no time past the window's end."""
    last = hypothesis.spans[-1:]
    if not last or (not start and last[0].start + last[0].duration <= length):
        return hypothesis
    spans = [
        TokenSpan(start + min(it.start, length), max(0.0, min(it.duration, length - it.start)), it.confidence)
        for it in hypothesis.spans
    ]
    return replace(hypothesis, spans=spans)
