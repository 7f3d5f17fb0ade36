"""The ways in which digits, signs and short forms may have been said."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice, product
from typing import Any

_MOST_READINGS = 32
_LONGEST_WORD = 20  # characters; a longer one gets one reading
_LONGEST_NUMBER = 15  # digits; more are read one by one
_RBNF_CODES = {"tl": "fil"}

_CURRENCIES = {"$": ("dollar", "cents"), "£": ("pound", "pence"), "€": ("euro", "cents"), "¥": ("yen", "sen")}
CURRENCY_SIGNS = tuple(_CURRENCIES)
_SCALES = ("thousand", "million", "billion", "trillion")
_SIGNS = {
    "%": ("percent", "per cent"),
    "&": ("and",),
    "@": ("at",),
    "+": ("plus",),
    "=": ("equals",),
    "#": ("number", "hashtag"),
    "°": ("degrees",),
    "°c": ("degrees celsius", "degrees"),
    "°f": ("degrees fahrenheit", "degrees"),
    "-": ("", "to", "minus"),
    "/": ("", "slash", "over"),
    ".": ("", "dot"),
}
SHORT_FORMS = {
    "mr": ("mister",),
    "mrs": ("missus",),
    "ms": ("miss",),
    "dr": ("doctor", "drive"),
    "st": ("saint", "street"),
    "prof": ("professor",),
    "jr": ("junior",),
    "vs": ("versus",),
    "etc": ("et cetera",),
    "ok": ("okay",),
    "km": ("kilometers",),
    "kg": ("kilograms",),
    "cm": ("centimeters",),
    "mm": ("millimeters",),
    "mg": ("milligrams",),
    "mph": ("miles per hour", "miles an hour"),
    "mb": ("megabytes",),
    "gb": ("gigabytes",),
}
_ENGLISH = re.compile(
    rf"""(?P<currency>(?<!\d)[$£€¥])?(?P<whole>\d{{1,3}}(?:,\d{{3}})+(?!\d)|\d+)
        (?:(?P<ordinal>st|nd|rd|th)\b | (?P<plural>'?s)\b | (?P<mark>[.:])(?P<part>\d+))?
    | (?P<sign>°[cf]\b | [%&@+=\#°] | (?<![^\W\d])-(?=\d) | (?<=\w)/(?=\w) | (?<=\w\w)\.(?=[^\W\d]{{2}}))
    | (?<![^\W\d])(?P<short>{"|".join(SHORT_FORMS)})(?![\w'])""",
    re.VERBOSE | re.IGNORECASE,
)
_ELSEWHERE = re.compile(r"(?P<whole>\d{1,3}(?:[.,]\d{3})+(?!\d)|\d+)(?P<ordinal>\.)?")


def read_aloud(word: str, language: str, before: str = "") -> list[str]:
    """Each way to say `word`, which has no spaces and follows `before`. Other text in it stays as it is."""
    english = language == "en"
    if english and word.lower().rstrip(".,;:!?") in _SCALES and before[:1] in _CURRENCIES:
        return [f"{word} {_CURRENCIES[before[0]][0]}s", word]  # "$5 million"
    parts, position = [], 0
    for match in (_ENGLISH if english else _ELSEWHERE).finditer(word):
        ways = _english(match) if english else _elsewhere(match, language)
        parts += [[word[position : match.start()]], [f" {way} " for way in dict.fromkeys(ways)] or [match[0]]]
        position = match.end()
    most = _MOST_READINGS if len(word) <= _LONGEST_WORD else 1
    return ["".join(way) + word[position:] for way in islice(product(*parts), most)]


def _elsewhere(match: re.Match[str], language: str) -> list[str]:
    kinds = ("CARDINAL", "YEAR", "ORDINAL")[: 3 if match["ordinal"] else 2]
    return [way for kind in kinds for way in _spell(re.sub(r"\D", "", match["whole"]), language, kind)]


def _english(match: re.Match[str]) -> Iterator[str]:
    whole, part = match["whole"], match["part"]
    if match["sign"]:
        yield from _SIGNS[match["sign"].casefold()]
    elif match["short"]:
        yield from (match["short"], *SHORT_FORMS.get(match["short"].lower(), ()))
    elif match["ordinal"]:
        yield from _spell(whole.replace(",", ""), "en", "ORDINAL")
    elif match["plural"]:
        yield from (re.sub("y$", "ie", way) + "s" for way in _integer(whole))
    else:
        unit, cents = _CURRENCIES.get(match["currency"], ("", ""))
        unit += "s" if unit and whole != "1" and unit != "yen" else ""
        for amount in _integer(whole):
            tails = _fraction(part, unit, cents) if part else (unit, "")
            yield from (f"{amount} {tail}".strip() for tail in tails)
        if part and whole == "0":
            yield f"{_integer(part.lstrip('0') or '0')[0]} {cents}" if unit else f"point {_digits(part)[0]}"


def _fraction(part: str, unit: str, cents: str) -> list[str]:
    """What follows the whole number of a decimal, a time or a price."""
    if part == "00":
        return ["", unit or "o'clock"]
    pair = _integer(part)[0]
    if unit and len(part) == 2:
        small = _integer(part.lstrip("0") or "0")[0]
        return [f"{unit} and {small} {cents}", f"{unit} {small} {cents}", f"{unit} {small}", pair]
    return [*(f"point {way}" for way in (*_digits(part), pair)), pair]


def _integer(written: str) -> list[str]:
    digits = written.replace(",", "")
    if len(digits) > _LONGEST_NUMBER or (len(digits) > 1 and digits.startswith("0")):
        return _digits(digits)
    plain = _spell(digits, "en", "CARDINAL")[0]
    with_and = re.sub(r"(hundred) (?!thousand|\w+llion)|(thousand) (?=\S+$)", r"\1\2 and ", plain)
    ways = [plain, with_and, re.sub("^one ", "a ", with_and), *["oh"] * (digits == "0")]
    if len(digits) in (3, 4) and not digits.endswith("000"):  # "nineteen eighty-four", "fifteen hundred"
        ways.append(
            f"{_integer(digits[:-2])[0]} {'hundred' if digits[-2:] == '00' else _integer(digits[-2:])[0]}"
        )
    return list(dict.fromkeys(ways + (_digits(digits) if "," not in written else [])))


def _digits(digits: str) -> list[str]:
    spelled = " ".join(_spell(digit, "en", "CARDINAL")[0] for digit in digits)
    return [spelled.replace("zero", "oh"), spelled]


@lru_cache(maxsize=4096)
def _spell(digits: str, language: str, kind: str) -> list[str]:
    """By Unicode's rules, in every gender and case; nothing where they have none."""
    from unicode_rbnf import FormatPurpose
    from unicode_rbnf.engine import RbnfError

    if len(digits) > _LONGEST_NUMBER or not (engine := _engine(language)):
        return []
    try:
        return sorted(set(engine.format_number(int(digits), FormatPurpose[kind]).text_by_ruleset.values()))
    except (RbnfError, ValueError):
        return []


@cache
def _engine(language: str) -> Any:
    from unicode_rbnf import RbnfEngine

    code = _RBNF_CODES.get(language, language)
    return RbnfEngine.for_language(code) if code in RbnfEngine.get_supported_languages() else None
