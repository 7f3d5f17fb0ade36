"""Tokens and their spans as words with times."""

import codecs
import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from speechkit.text.letters import is_unspaced
from speechkit.transcript import Seconds, TokenSpan, Word


@dataclass
class WordTokens:
    text: str = ""
    places: list[int] = field(default_factory=list)  # among the tokens
    spoken: list[int] = field(default_factory=list)  # those of letters and digits


def split_tokens(spellings: Iterable[bytes]) -> Iterator[WordTokens]:
    """Words end at spaces and, in a script without any, after each token that completes a character."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
    word = WordTokens()
    unfinished: list[int] = []  # the tokens of a character whose bytes are still coming
    for place, spelling in enumerate(spellings):
        unfinished += [place] if spelling else []
        text = decoder.decode(spelling)
        for is_space, characters in groupby(text, str.isspace):
            part = "".join(characters)
            if word.text and (is_space or (word.spoken and _is_break(word.text, part))):
                yield word
                word = WordTokens()
            if not is_space:
                word.text += part
                word.places += unfinished
                word.spoken += unfinished if any(map(str.isalnum, part)) else []
        unfinished = [] if text else unfinished
    if word.text:
        yield word


def time_words(
    words: Sequence[WordTokens], spans: Sequence[TokenSpan], shortest: Seconds, duration: Seconds
) -> list[Word]:
    """Words in order, inside `duration` and without overlap. A token lasts at least `shortest`.

    Punctuation often comes out well after its word, so it counts in neither times nor confidence.
    """
    heard = [[spans[place] for place in word.spoken or word.places] for word in words]
    starts = [min(tokens[0].start, duration) for tokens in heard]
    return [
        Word(
            text=word.text,
            start=min(round(start, 3), duration),
            end=min(round(min(tokens[-1].start + max(tokens[-1].duration, shortest), limit), 3), duration),
            confidence=math.prod(token.confidence for token in tokens),
        )
        for word, tokens, (start, limit) in zip(words, heard, pairwise([*starts, duration]), strict=True)
    ]


def join_texts(texts: Iterable[str]) -> str:
    """With a space between them, except within a script that has none."""
    parts: list[str] = []
    for text in filter(None, texts):
        touches = not parts or (_is_wide(parts[-1][-1]) and _is_wide(text[0]))
        parts.append(text if touches else f" {text}")
    return "".join(parts)


def _is_wide(character: str) -> bool:
    return is_unspaced(character) or unicodedata.east_asian_width(character) == "F"


def _is_break(before: str, after: str) -> bool:
    """Closing punctuation, vowel signs and marks of length stay with what they follow."""
    if before.isascii() and after.isascii():
        return False
    kind = unicodedata.category(after[0])
    opens = kind in ("Ps", "Pi") or (kind[0] in "LN" and kind != "Lm")
    return opens and (_is_wide(before[-1]) or _is_wide(after[0]))
