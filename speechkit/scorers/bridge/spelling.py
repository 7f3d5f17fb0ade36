"""What to ask the wrapped scorer about a word, ended or still under way.

Its tokens are numbered in alphabetical order here, as places, so those that start alike are a range.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from speechkit.text.aloud import CURRENCY_SIGNS
from speechkit.text.letters import is_unspaced
from speechkit.text.respelling import Reading, Respeller
from speechkit.text.vocabulary import Vocabulary

UNSPELLED_COST = 5.0
"""In nats, of a character that has no reading in the wrapped vocabulary."""
_WAITING_COST = 3.0  # of each character of a number that more digits may yet change
_LONGEST_WAIT = 10  # characters
_UNREAD_COST = 7.0  # of each token of a word that a lazy scorer has not read
_CACHED_WORDS = 2**16

Path = tuple[int, ...]


class Stage(Enum):
    OPEN = auto()
    CLOSED = auto()  # a space follows
    LAST = auto()  # the sentence ends


class Word(NamedTuple):
    spelling: bytes  # it may end in half a character
    language: str
    before: str  # the word before it, if that bears on how this one is read
    is_first: bool

    @property
    def text(self) -> str:
        return self.spelling.decode(errors="ignore")


class Question(NamedTuple):
    """The score of `path`, plus that of the best token from `start` to `stop` if any, less `cost`."""

    path: Path
    start: int
    stop: int
    cost: float


class Speller:
    """A word's score is the best answer to its `questions`. A `lazy` scorer reads only words that ended."""

    def __init__(self, target: Vocabulary, source: Vocabulary, lazy: bool, may_end_in_space: bool) -> None:
        self.respeller = Respeller(target, source)
        self._target, self._lazy = target, lazy
        texts = [spelling.decode(errors="surrogateescape") for spelling in target.spellings]
        self.tokens = sorted((token for token, text in enumerate(texts) if text), key=texts.__getitem__)
        """The token at each place. The end has the last."""
        self._texts = [texts[token] for token in self.tokens]
        self._longest = max(map(len, self._texts), default=0)
        self._places = {token: place for place, token in enumerate(self.tokens)}
        self.tokens.append(target.end)
        self._tails: list[Path] = (
            [(), (self._texts.index(" "),)] if may_end_in_space and " " in self._texts else [()]
        )
        self.questions = lru_cache(_CACHED_WORDS)(self._questions)
        self.paths = lru_cache(_CACHED_WORDS)(self._paths)
        self._spell = lru_cache(_CACHED_WORDS)(self._tokenize)

    def _paths(self, word: Word) -> list[tuple[Path, float]]:
        """The tokens of each reading of a word that has ended, and their cost."""
        return [
            (self._spell_all(reading.words, word.is_first), reading.unspelled * UNSPELLED_COST)
            for reading in self._readings(word)
        ]

    def _questions(self, word: Word, stage: Stage) -> list[Question]:
        if stage is Stage.LAST:
            end = len(self._texts)
            return [
                Question(path + tail, end, end + 1, cost)
                for path, cost in self.paths(word)
                for tail in self._tails
            ]
        found = []
        for words, unspelled, is_open in self._readings(word):
            head = self._spell_all(words[:-1], word.is_first)
            asked = self._ask(
                words[-1] if words else "", word.is_first and not head, is_open and stage is Stage.OPEN
            )
            found += [
                Question(head + path, start, stop, cost + unspelled * UNSPELLED_COST)
                for path, start, stop, cost in asked
            ]
        if stage is Stage.OPEN and self._may_be_read_otherwise(word.text):
            found.append(Question((), 0, 0, _WAITING_COST * len(word.text)))
        return list(dict.fromkeys(found))

    def _readings(self, word: Word) -> list[Reading]:
        return self.respeller.readings(word.text, word.language, word.before)

    def _may_be_read_otherwise(self, text: str) -> bool:
        """ "19" is nineteen until it grows to "190", and "$" comes last when it is said."""
        is_number = any(it.isdigit() or it in CURRENCY_SIGNS for it in text[-2:])
        return is_number and len(text) <= _LONGEST_WAIT and not self.respeller.can_spell("0")

    def _ask(self, text: str, is_first: bool, is_open: bool) -> Iterator[tuple[Path, int, int, float]]:
        whole = self._spell(text, is_first)
        if not whole:
            yield (), 0, 0, 0.0
            return
        # A word that grows keeps the tokens before some cut, and then takes one that starts with the rest.
        cuts: Sequence[int] = range(max(0, len(text) - self._longest), len(text))
        read = len(whole) - 1
        if self._lazy:
            cuts = [_last_joint(text)]
            read = min(read, len(self._spell(text[: cuts[0]], is_first)))
        yield whole[:read], whole[read], whole[read] + 1, _UNREAD_COST * (len(whole) - 1 - read)
        for cut in cuts if is_open else ():
            rest = text[cut:] if cut or not self._texts[whole[0]].startswith(" ") else f" {text}"
            start, stop = (bisect_left(self._texts, it) for it in (rest, rest + chr(0x10FFFF)))
            if start < stop:
                yield self._spell(text[:cut], is_first), start, stop, 0.0

    def _spell_all(self, words: Sequence[str], is_first: bool) -> Path:
        return tuple(
            place for at, word in enumerate(words) for place in self._spell(word, is_first and not at)
        )

    def _tokenize(self, word: str, is_first: bool) -> Path:
        tokens = self._target.encode(word) if word else []
        if tokens and not is_first:  # each vocabulary has its own way to mark the space before
            tokens = self._target.encode(f"{word} {word}")[len(tokens) :]
        return tuple(self._places[token] for token in tokens if token in self._places)


def _last_joint(text: str) -> int:
    """The last place where letters, digits and marks meet, which tokens seldom span; 0 if there is none."""
    kinds = [(it.isalpha() or it == "'", it.isdigit()) for it in text]
    joints = (at for at in range(1, len(text)) if kinds[at] != kinds[at - 1] or is_unspaced(text[at]))
    return max(joints, default=0)
