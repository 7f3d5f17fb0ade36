"""Text as it is compared."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache, lru_cache

from speechkit.errors import OptionError, did_you_mean
from speechkit.text.letters import Style, is_unspaced, split_words

NORMALIZERS = ("auto", "english", "basic", "none")
_MOST_FOREIGN_LETTERS = 0.005


def normalizer_named(name: str) -> Callable[[str], str]:
    return _english if name == "english" else basic if name == "basic" else _none


def check_normalizer(name: str) -> None:
    if name not in NORMALIZERS:
        raise OptionError(
            f"normalizer must be one of {', '.join(NORMALIZERS)}{did_you_mean(name, NORMALIZERS)}"
        )


def choose_normalizer(references: Iterable[tuple[str | None, str | None]]) -> str:
    """From each reference and its language, if known. The English one would strip other scripts' vowels."""
    letters = foreign = 0
    for text, language in references:
        own = re.findall(r"[^\W\d_]", text or "")
        letters += len(own)
        is_english = language is None or re.fullmatch(r"(en|eng|english)([-_].*)?", language.lower())
        foreign += sum(not letter.isascii() for letter in own) if is_english else len(own)
    return "basic" if foreign > _MOST_FOREIGN_LETTERS * letters else "english"


def basic(text: str) -> str:
    """No case and no punctuation. In a script without spaces, each character is a word."""
    text = unicodedata.normalize("NFKC", text)
    spaced = text if text.isascii() else "".join(f" {it} " if is_unspaced(it) else it for it in text)
    return " ".join(filter(None, (word.strip("'") for word in split_words(spaced, Style()))))


def characters(normalized: str) -> str:
    """What CER counts: spaces too, except beside a script that has none."""
    if normalized.isascii():
        return normalized
    return re.sub(r"(?<=(.)) (?=(.))", lambda it: " " * (not any(map(is_unspaced, it.groups()))), normalized)


def _none(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


@lru_cache(maxsize=8192)  # a sweep meets the same texts again and again
def _english(text: str) -> str:
    return " ".join(
        _whispers()(
            unicodedata.normalize("NFC", text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        ).split()
    )


@cache
def _whispers() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishTextNormalizer

    normalizer: Callable[[str], str] = EnglishTextNormalizer()
    return normalizer
