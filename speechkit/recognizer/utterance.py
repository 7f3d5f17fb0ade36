"""One utterance of a stream: when it ends, and which of its words can no longer change."""

import math
from dataclasses import replace

from torch import Tensor

from speechkit.scorers.interface import Encoded
from speechkit.search.live import LiveSearch
from speechkit.text.words import WordTokens, split_tokens, time_words
from speechkit.transcript import Hypothesis, Seconds, Word

_PATIENCE: Seconds = 0.6  # that a word waits for the beam to agree on it
# So that memory stays bounded, an utterance this long ends at a shorter pause, and at last without one.
_LONG, _SHORT_PAUSE, _LONGEST = 60.0, 0.24, 120.0


class Utterance:
    def __init__(self, live: LiveSearch, encoded: Encoded, start: Seconds, endpoint: Seconds) -> None:
        assert encoded.vocabulary
        self._live, self._spellings, self._step = live, encoded.vocabulary.spellings, encoded.frame_duration
        self._start, self._endpoint = start, endpoint
        self._frames = self._last_token_end = self._ripe = 0
        self._nbest: list[Hypothesis] = []

    @property
    def tokens(self) -> list[int]:
        return self._nbest[0].tokens

    @property
    def has_ended(self) -> bool:
        return self._frames >= self._deadline

    @property
    def _deadline(self) -> int:
        """The frame at which it ends, unless a token comes first."""
        pause = self._endpoint if self._frames * self._step < _LONG else min(self._endpoint, _SHORT_PAUSE)
        return min(self._last_token_end + math.ceil(pause / self._step - 1e-6), round(_LONGEST / self._step))

    def advance(self, output: Tensor) -> int:
        """Searches frames of `output` [T, D] up to the earliest that could end it, and says how many."""
        taken = output[: self._deadline - self._frames]
        self._live.advance(taken)
        self._frames += len(taken)
        self._nbest = self._live.hypotheses(ended=False)
        last = self._nbest[0].spans[-1:]
        self._last_token_end = (
            round((last[0].start + max(last[0].duration, self._step)) / self._step) if last else 0
        )
        return len(taken)

    def words(self, now: Seconds, is_final: bool) -> tuple[list[Word], int]:
        """The best hypothesis's words, and how many of them are committed from here on."""
        if is_final:
            self._nbest = self._live.hypotheses(ended=True)
        best = self._nbest[0]
        split = list(split_tokens(self._spellings[token] for token in best.tokens))
        if split and not split[0].spoken and not self._spellings[best.tokens[0]].startswith(b" "):
            del split[0]  # a full stop that came too late for the last utterance
        spans = [replace(span, start=span.start + self._start) for span in best.spans]
        words = time_words(split, spans, self._step, now)
        self._ripe = len(words) if is_final else self._commit(split, words)
        return words, self._ripe

    def _commit(self, split: list[WordTokens], words: list[Word]) -> int:
        """A word is ripe once the next has begun, and the beam agrees or has had its time."""
        tokens, horizon = self.tokens, self._start + self._frames * self._step
        for count in range(len(split), self._ripe, -1):
            end = split[count - 1].places[-1] + 1
            rest = self._spell(tokens[end:])
            if not rest.startswith(b" ") and count == len(split):
                continue
            closer = b" " if rest.startswith(b" ") else split[count].text[0].encode()

            def agrees(other: list[int], end: int = end, closer: bytes = closer) -> bool:
                return other[:end] == tokens[:end] and self._spell(other[end:]).startswith(closer)

            is_due = words[count - 1].end <= horizon - _PATIENCE
            if agrees(tokens) and (is_due or all(agrees(other.tokens) for other in self._nbest)):
                self._live.keep(agrees)
                return count
        return self._ripe

    def _spell(self, tokens: list[int]) -> bytes:
        return b"".join([self._spellings[token] for token in tokens])
