"""Judging an attempt at a Whisper window: is it a loop, doubtful, or text made up for no speech?"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from speechkit.transcript import Hypothesis, Seconds

# The thresholds of Whisper's paper.
_LOOP_COMPRESSION = 2.4
_DOUBTFUL_LOG_PROB = -1.0
NO_SPEECH_PROB = 0.6
# On room noise Whisper says "you" or "Thank you." too confidently for those.
_SURELY_NO_SPEECH_PROB = 0.8
_STOCK_PHRASE_LENGTH = 10
_FASTEST_SPEECH = 25  # characters a second


@dataclass(frozen=True)
class Attempt:
    """One search of one window."""

    nbest: list[Hypothesis]
    temperature: float
    sound: Seconds
    after_earlier_text: bool
    """Its prompt held the text of earlier windows."""

    @cached_property
    def looped(self) -> bool:
        """People repeat themselves too, so repetition counts only with a sign that the model is the cause."""
        best = self.nbest[0]
        # One byte a character, since UTF-8 makes ordinary Hindi or Thai compress like a loop.
        characters = bytes(ord(character) % 256 for character in best.text)
        repeats = len(characters) > _LOOP_COMPRESSION * len(zlib.compress(characters))
        too_fast = len(characters) > _FASTEST_SPEECH * self.sound
        return repeats and (best.cut_off or too_fast or self.after_earlier_text)

    @property
    def mean_log_prob(self) -> float:
        best = self.nbest[0]
        return best.scores["decoder"] / (len(best.tokens) + 1)

    @property
    def doubtful(self) -> bool:
        return self.mean_log_prob < _DOUBTFUL_LOG_PROB

    def is_made_up(self, no_speech_prob: float) -> bool:
        if no_speech_prob > _SURELY_NO_SPEECH_PROB and len(self.nbest[0].text) <= _STOCK_PHRASE_LENGTH:
            return True
        return no_speech_prob > NO_SPEECH_PROB and (self.looped or self.doubtful)


def best_attempt(attempts: Sequence[Attempt]) -> Attempt:
    return max(attempts, key=lambda attempt: (not attempt.looped, attempt.mean_log_prob))
