"""Tokens and their spans as words with times."""

import codecs
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from speechkit.transcript import Seconds, TokenSpan, Word


@dataclass
class _Draft:
    text: str = ""
    spans: list[TokenSpan] = field(default_factory=list)
    spoken: list[TokenSpan] = field(default_factory=list)  # those of letters and digits


def group_words(
    spellings: Iterable[bytes], spans: Sequence[TokenSpan], shortest: Seconds, duration: Seconds
) -> list[Word]:
    """Words in order, inside `duration` and without overlap. A token lasts at least `shortest`.

    Punctuation often comes out well after its word, so it counts in neither times nor confidence.
    """
    drafts = list(_split(spellings, spans))
    heard = [draft.spoken or draft.spans for draft in drafts]
    starts = [min(tokens[0].start, duration) for tokens in heard]
    return [
        Word(
            text=draft.text,
            start=min(round(start, 3), duration),
            end=min(round(min(tokens[-1].start + max(tokens[-1].duration, shortest), limit), 3), duration),
            confidence=math.prod(token.confidence for token in tokens),
        )
        for draft, tokens, (start, limit) in zip(drafts, heard, pairwise([*starts, duration]), strict=True)
    ]


def _split(spellings: Iterable[bytes], spans: Sequence[TokenSpan]) -> Iterator[_Draft]:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
    draft = _Draft()
    unfinished: list[TokenSpan] = []  # the tokens of a character whose bytes are still coming
    for spelling, span in zip(spellings, spans, strict=True):
        unfinished += [span] if spelling else []
        text = decoder.decode(spelling)
        for is_space, characters in groupby(text, str.isspace):
            part = "".join(characters)
            if not is_space:
                draft.text += part
                draft.spans += unfinished
                draft.spoken += unfinished if any(map(str.isalnum, part)) else []
            elif draft.text:
                yield draft
                draft = _Draft()
        unfinished = [] if text else unfinished
    if draft.text:
        yield draft
