"""One utterance of a stream: which of its words can no longer change, and when it ends.

The search rests just after the last committed word. Each time that the encoder has heard more, a copy of it
tries the frames from there on; and the search itself moves up through the words that are old enough.
Positions are in encoder frames from the utterance's start.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from torch import Tensor

from speechkit.scorers.interface import Encoded
from speechkit.search.live import LiveSearch
from speechkit.text.letters import is_unspaced
from speechkit.text.words import WordTokens, split_tokens, time_words
from speechkit.transcript import Hypothesis, Seconds, TokenSpan, Word

LONGEST_WAIT: Seconds = 3.6
"""For the words of a sound, after which the search moves on without them."""

_SKIPPED_SPEECH: Seconds = 0.45  # between two words
_EDGE: Seconds = 0.24  # before the end of the audio, where a missing token means nothing
_REST: Seconds = 0.16  # after a word, since its tokens shift a little when the encoder hears more
_MOST_A_FRAME = 6  # tokens
# So that memory stays bounded, an utterance this long ends at a shorter pause, and at last without one.
_LONG, _SHORT_PAUSE, _LONGEST = 60.0, 0.24, 120.0


class Progress(NamedTuple):
    words: list[Word]  # all that follow those committed before
    ripe: int  # how many of them are committed now
    has_ended: bool


class _Trial(NamedTuple):
    best: Hypothesis
    split: list[WordTokens]  # of the uncommitted tokens, by their places among all
    starts: list[int]  # of each word, and then the edge
    ends: list[int]  # of the last committed word, and then of each word
    skipped: list[int]  # frames of speech before each word, and then before the edge


def _is_looping(spans: Sequence[TokenSpan]) -> bool:
    """A transducer that has lost its place invents a phrase on one frame."""
    return any(one.start == other.start for one, other in zip(spans, spans[_MOST_A_FRAME:], strict=False))


def _letters(word: WordTokens) -> str:
    return "".join(filter(str.isalnum, word.text)).casefold()


class Utterance:
    def __init__(
        self, live: LiveSearch, encoded: Encoded, start: int, lookahead: int, endpoint: Seconds
    ) -> None:
        assert encoded.vocabulary
        self._live, self._spellings, self._step = live, encoded.vocabulary.spellings, encoded.frame_duration
        self._start, self._lookahead, self._endpoint = start, lookahead, endpoint
        self._searched = self._last_end = 0
        self._tried: set[str] = set()
        self.tokens: list[int] = []
        """Those that are committed."""
        self.fruitless = 0
        """How many tries in a row gave no tokens for the speech that follows them."""

    @property
    def resume(self) -> int:
        """The stream's frame from which it needs the encoder's output."""
        return self._start + self._searched

    def hear(self, output: Tensor, is_speech: list[bool], is_last: bool) -> Progress:
        """Takes the frames [T, D] from `resume` on. With `is_last`, no more will come."""
        now = self._searched + len(output)
        trial = self._try(self._live, output, is_speech)
        if trial.skipped[0]:
            # After a full stop or a change of speaker, a transducer can stay silent unless it forgets.
            other = self._try(fresh := self._live.afresh(), output, is_speech)
            self._live, trial = (
                (fresh, other) if sum(other.skipped) < sum(trial.skipped) else (self._live, trial)
            )
        self.fruitless = self.fruitless + 1 if trial.skipped[0] else 0
        ripe, has_ended = self._ripen(trial, now, is_last)
        self._tried = set(map(_letters, trial.split))
        end = trial.ends[ripe]
        stop = min(end + self._frames(_REST), (end + trial.starts[ripe]) // 2) if ripe or has_ended else 0
        if ripe:
            last = trial.best.spans[trial.split[ripe - 1].places[-1]]
            stop = max(stop, self._frames(last.start) + 1)
        if has_ended and is_last and ripe == len(trial.split):
            stop = now
        self._advance(output, min(now, stop if has_ended else max(stop, now - self._frames(LONGEST_WAIT))))
        if has_ended:
            best = self._live.hypotheses(ended=True)[0]
            words, self.tokens = self._words(best, self._split(best), now), best.tokens
            return Progress(words, len(words), True)
        return Progress(self._words(trial.best, trial.split, now), self._commit(trial, ripe), False)

    def _frames(self, seconds: Seconds) -> int:
        return round(seconds / self._step)

    def _advance(self, output: Tensor, stop: int) -> None:
        self._live.advance(output[: max(0, stop - self._searched)])
        self._searched = max(stop, self._searched)

    def _try(self, live: LiveSearch, output: Tensor, is_speech: list[bool]) -> _Trial:
        (trial := live.copy()).advance(output)
        best = trial.hypotheses(ended=False)[0]
        if live.remembers and _is_looping(best.spans[len(self.tokens) :]):
            (trial := live.copy()).advance(output[:0])
            best, is_speech = trial.hypotheses(ended=False)[0], [True] * len(output)
        split = self._split(best)
        words = time_words(split, best.spans, self._step, math.inf)
        edge = self._searched + len(output) - self._frames(_EDGE)
        starts = [*(self._frames(word.start) for word in words), edge]
        ends = [self._last_end, *(self._frames(word.end) for word in words)]
        so_far = list(accumulate(is_speech, initial=0))
        between = (
            so_far[max(0, start - self._searched)] - so_far[min(len(output), max(0, end - self._searched))]
            for start, end in zip(starts, ends, strict=True)
        )
        least = _SKIPPED_SPEECH if live.remembers else math.inf
        return _Trial(best, split, starts, ends, [n * (n * self._step > least) for n in between])

    def _split(self, best: Hypothesis) -> list[WordTokens]:
        known = len(self.tokens)
        spellings = [b""] * known + [self._spellings[token] for token in best.tokens[known:]]
        split = list(split_tokens(spellings))
        if not split or b"".join(spellings).startswith(b" "):
            return split
        before = b"".join(self._spellings[token] for token in self.tokens[-4:]).decode(errors="ignore")[-1:]
        is_ending = before.isalnum() and not any(map(is_unspaced, before + split[0].text[0]))
        return split[1:] if is_ending or not split[0].spoken else split  # it came too late for its word

    def _words(self, best: Hypothesis, split: list[WordTokens], now: int) -> list[Word]:
        start = self._start * self._step
        spans = [replace(span, start=span.start + start) for span in best.spans]
        return time_words(split, spans, self._step, start + now * self._step)

    def _ripen(self, trial: _Trial, now: int, is_last: bool) -> tuple[int, bool]:
        """How many words are old enough, and whether the utterance ends after them."""
        age = self._searched * self._step
        pause = self._endpoint if age < _LONG else min(self._endpoint, _SHORT_PAUSE) if age < _LONGEST else 0
        for count, (end, start) in enumerate(zip(trial.ends, trial.starts, strict=True)):
            # A later try may yet find the words of skipped speech.
            is_settled = is_last or not trial.skipped[count] or now - end > self._frames(LONGEST_WAIT)
            has_pause = (start - end) * self._step >= pause - 1e-6
            if (count or self.tokens) and has_pause and is_settled:
                return count, True
            if count == len(trial.split):
                break
            # A word that the last try did not have may change again, so it waits longer.
            wait = self._lookahead * (1 if _letters(trial.split[count]) in self._tried else 2)
            if not is_settled or (not is_last and now - trial.ends[count + 1] < wait):
                return count, False
        return len(trial.split), is_last or age >= _LONGEST

    def _commit(self, trial: _Trial, ripe: int) -> int:
        """Of those words, it commits as many as the search has found too."""
        found = [it.tokens for it in self._live.hypotheses(ended=False)] if ripe else []
        for count in range(ripe, 0, -1):
            tokens = trial.best.tokens[: trial.split[count - 1].places[-1] + 1]
            if any(other[: len(tokens)] == tokens for other in found):
                self.tokens, self._last_end = tokens, trial.ends[count]
                self._live.keep(lambda other: other[: len(self.tokens)] == self.tokens)
                return count
        return 0
