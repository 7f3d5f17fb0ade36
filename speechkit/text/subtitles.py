"""Words as SubRip and WebVTT cues, and as NIST's CTM."""

import html
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from speechkit.text.words import join_texts
from speechkit.transcript import Seconds, Transcript, Word

_LINE = 42  # columns; a cue has up to two lines
_LONGEST: Seconds = 7.0
_SHORTEST: Seconds = 1.0  # where the next cue leaves room
_COLUMNS_A_SECOND = 17  # that people read
_PAUSE: Seconds = 1.0  # always ends a cue
_SENTENCE_END = re.compile(r"(?<!\bMr)(?<!\bMrs)(?<!\bMs)(?<!\bDr)(?<!\bSt)[.!?\u3002\uff01\uff1f\u2026]\W*$")
_CLAUSE_END = re.compile(r"[,;:\u2014\u3001\uff0c]\W*$")
# SubRip has no escapes, so an invisible character breaks up what players would take for markup.
_SRT_MARKUP = re.compile(r"<(?= */? *[A-Za-z])|\{(?=\\)|\\(?=[Nnh])|--(?=>)")
_CTM_SYNTAX = re.compile(r"[\s(){}/@;*<>\\%]")  # alternatives, optional words, comments and labels


class Cue(NamedTuple):
    start: int  # milliseconds
    end: int
    lines: list[str]


def as_srt(transcript: Transcript) -> str:
    return "".join(
        f"{number}\n{_clock(cue.start, ',')} --> {_clock(cue.end, ',')}\n"
        + _SRT_MARKUP.sub("\\g<0>\N{WORD JOINER}", "\n".join(cue.lines))
        + "\n\n"
        for number, cue in enumerate(make_cues(transcript.words, transcript.duration), 1)
    )


def as_vtt(transcript: Transcript) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_clock(cue.start, '.')} --> {_clock(cue.end, '.')}\n"
        + html.escape("\n".join(cue.lines), False)
        + "\n\n"
        for cue in make_cues(transcript.words, transcript.duration)
    )


def as_ctm(transcript: Transcript, recording: str = "audio") -> str:
    """A line a word: the recording, its channel, the start, the duration, the word and its confidence."""
    name = re.sub(r"\s|^;", "_", recording)
    return "".join(
        f"{name} 1 {word.start:.3f} {word.end - word.start:.3f} "
        f"{ctm_escape(word.text)} {word.confidence:.3f}\n"
        for word in transcript.words
    )


def ctm_escape(text: str) -> str:
    return _CTM_SYNTAX.sub(lambda match: f"%{ord(match[0]):02X}", text)


def make_cues(words: Sequence[Word], duration: Seconds) -> list[Cue]:
    """In order and without overlap. Each stays up long enough to be read, if the next one lets it."""
    groups, cues = list(_group(words)), list[Cue]()
    for group, following in zip(groups, [*groups[1:], None], strict=False):
        limit = following[0].start if following else duration
        readable = group[0].start + max(_SHORTEST, _width(group) / _COLUMNS_A_SECOND)
        start = max(round(group[0].start * 1000), cues[-1].end if cues else 0)
        end = round(max(group[-1].end, min(readable, limit)) * 1000)
        cues.append(Cue(start, max(end, start + 1), _wrap(group) or [_text(group)]))
    return cues


def _group(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """The cheapest way to cut: few cues, of even length, that end where a sentence or the speaker pauses."""
    costs, firsts = [0.0], [0]
    widths = list(accumulate((_width([word]) + 1 for word in words), initial=0))
    for stop in range(1, len(words) + 1):
        options = []
        for first in reversed(range(stop)):
            own, width = words[first:stop], widths[stop] - widths[first]
            is_broken = own[1:] and (
                own[1].start - own[0].end >= _PAUSE or own[-1].end - own[0].start > _LONGEST
            )
            if is_broken or (own[1:] and width > _LINE and not _wrap(own)):
                break
            ends_inside = sum(bool(_SENTENCE_END.search(word.text)) for word in own[:-1])
            options.append((costs[first] + 1 + (width / _LINE) ** 2 / 2 + 1.5 * ends_inside, first))
        cost, first = min(options)
        costs.append(cost + (_break_cost(words[stop - 1], words[stop]) if stop < len(words) else 0))
        firsts.append(first)
    bounds = [len(words)]
    while bounds[-1]:
        bounds.append(firsts[bounds[-1]])
    return (words[first:stop] for first, stop in zip(bounds[:0:-1], bounds[-2::-1], strict=True))


def _break_cost(before: Word, after: Word) -> float:
    plain = 0.0 if _SENTENCE_END.search(before.text) else 0.7 if _CLAUSE_END.search(before.text) else 2.0
    return plain * math.exp(-4 * (after.start - before.end))


def _wrap(words: Sequence[Word]) -> list[str] | None:
    """One line, or two of about equal width; None if they do not fit."""
    if (total := _width(words)) <= _LINE:
        return [_text(words)]
    if total > 2 * _LINE + 1:
        return None
    fitting, left = [], 0
    for cut in range(1, len(words)):
        left += _width(words[max(0, cut - 2) : cut]) - _width(words[max(0, cut - 2) : cut - 1])
        right = (
            total
            - left
            - (_width(words[cut - 1 : cut + 1]) - _width([words[cut - 1]]) - _width([words[cut]]))
        )
        if max(left, right) <= _LINE:
            fitting.append((abs(left - right) + 8 * _break_cost(words[cut - 1], words[cut]), cut))
    return [_text(words[: min(fitting)[1]]), _text(words[min(fitting)[1] :])] if fitting else None


def _text(words: Sequence[Word]) -> str:
    return join_texts(word.text for word in words)


def _width(words: Sequence[Word]) -> int:
    text = _text(words)
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(it) in "WF") for it in text)


def _clock(milliseconds: int, point: str) -> str:
    seconds, rest = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{rest:03}"
