"""One model's text, as a model with another vocabulary would have written it."""

import unicodedata
from functools import cache
from typing import NamedTuple

from speechkit.text.aloud import read_aloud
from speechkit.text.letters import has_both_cases, is_gap, plain_marks
from speechkit.text.vocabulary import Vocabulary


class Reading(NamedTuple):
    words: tuple[str, ...]
    unspelled: int  # characters that had to be left out
    is_open: bool  # more letters would continue its last word


class Respeller:
    """Text from the `source` vocabulary, in the letter case and the characters of `target`."""

    def __init__(self, target: Vocabulary, source: Vocabulary) -> None:
        self._target = target
        self.keeps_case = has_both_cases(target.spellings) and has_both_cases(source.spellings)
        self._is_upper = not has_both_cases(target.spellings) and any(map(_has_capitals, target.spellings))
        self.can_spell = cache(self._can_spell)
        self._replace = cache(self._replacement)
        self._has_punctuation = self.can_spell(",") and self.can_spell(".")
        self._writes_digits = all(map(self.can_spell, "0123456789"))

    def readings(self, word: str, language: str, before: str = "") -> list[Reading]:
        """Of a `word` without spaces. There are several where it could have been said in several ways."""
        ways = [word] if self._writes_digits else read_aloud(plain_marks(word), language, before)
        return list(dict.fromkeys(map(self._respell, ways)))

    def unspelled_share(self, text: str) -> float:
        """Of the letters in `text`."""
        letters = [letter for letter in self._recase(text) if letter.isalpha()]
        return sum(self._replace(letter) is None for letter in letters) / max(1, len(letters))

    def _respell(self, text: str) -> Reading:
        replaced = [
            self._replace(character) for character in self._recase(unicodedata.normalize("NFC", text))
        ]
        text = "".join(filter(None, replaced))
        # Where there are no other marks, one at a word's edge is a quotation mark or a dash.
        words = (word if self._has_punctuation else word.strip("'-") for word in text.split())
        return Reading(tuple(filter(None, words)), replaced.count(None), not text.endswith(" "))

    def _recase(self, text: str) -> str:
        return text if self.keeps_case else text.upper() if self._is_upper else text.lower()

    def _replacement(self, character: str) -> str | None:
        for form in (character, plain_marks(character), _without_accents(character)):
            if all(map(self.can_spell, form)):
                return form
        return " " if is_gap(character, "") else None

    def _can_spell(self, character: str) -> bool:
        spelled = b"".join(self._target.spellings[token] for token in self._target.encode(character))
        return spelled.strip() == character.encode()


def _without_accents(character: str) -> str:
    parts = unicodedata.normalize("NFKD", character)
    return "".join(part for part in parts if unicodedata.category(part) not in ("Mn", "Cf"))


def _has_capitals(spelling: bytes) -> bool:
    return spelling.decode(errors="ignore").isupper()
