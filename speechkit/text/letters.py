"""Text as word-level scorers compare it: letters and the gaps between words, without punctuation.

Tokens can hold part of a character, so letters are UTF-8 bytes.
"""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

_SPOKEN_PUNCTUATION = "#%&@"
_APOSTROPHES = str.maketrans("\N{RIGHT SINGLE QUOTATION MARK}\N{MODIFIER LETTER APOSTROPHE}", "''")
# Thai, Lao, Myanmar, Khmer; CJK from its radicals to the unified ideographs; their later planes.
_UNSPACED = ((0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x2E80, 0x9FFF), (0x20000, 0x3FFFF))


class Style(NamedTuple):
    keeps_case: bool = False
    inner: str = "'"
    """The punctuation that can be part of a word."""


class Letters(NamedTuple):
    """A token's text."""

    gap: bool  # it ends the word before it
    letters: bytes


def split_words(text: str, style: Style) -> list[str]:
    return _blank_gaps(text, style).split()


@lru_cache(maxsize=8)
def token_letters(spellings: Sequence[bytes], style: Style) -> list[Letters]:
    """`spellings` must be hashable. Gaps after a token's first letter, which hardly occur, are dropped."""
    found = []
    for spelling in spellings:
        text = _blank_gaps(spelling.decode(errors="surrogateescape"), style)
        letters = "".join(text.split())
        if " " in text and not letters.strip(style.inner):  # a quotation mark or a dash, not part of a word
            text, letters = " ", ""
        found.append(Letters(text.startswith(" "), letters.encode(errors="surrogateescape")))
    return found


def is_unspaced(character: str) -> bool:
    """Whether its script leaves no spaces between words."""
    return any(first <= ord(character) <= last for first, last in _UNSPACED)


def has_both_cases(spellings: Sequence[bytes]) -> bool:
    return any(map(bytes.islower, spellings)) and any(piece.lower() != piece for piece in spellings)


def plain_marks(text: str) -> str:
    """With typographic apostrophes as plain ones."""
    return text.translate(_APOSTROPHES)


def _blank_gaps(text: str, style: Style) -> str:
    if not (text.isascii() and text.isalnum()):
        text = plain_marks(unicodedata.normalize("NFC", text))
        text = "".join([" " if is_gap(character, style.inner) else character for character in text])
    return text if style.keeps_case else text.casefold()


@lru_cache(maxsize=4096)
def is_gap(character: str, inner: str) -> bool:
    is_mark = unicodedata.category(character)[0] == "P" and character not in inner + _SPOKEN_PUNCTUATION
    return is_mark or character.isspace()
