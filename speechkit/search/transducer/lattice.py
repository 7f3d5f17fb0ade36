"""One utterance's beam: distinct token sequences, each with the places where its alignments go on.

Alignments that differ only in their times take one place in the beam, and their probabilities add up.
A step moves every alignment by one blank or token.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import NamedTuple

from speechkit.search.frames import Path
from speechkit.search.live import TokenTest

Place = tuple[int, int]
"""A frame, and the tokens so far on it."""
History = tuple["History", int, tuple[float, ...]] | None
"""A back-pointer: what came before, a token, and its mark."""


class Rules(NamedTuple):
    durations: Sequence[int]
    beam_size: int
    max_symbols: int
    cutoff: float  # alignments under this share of the best are dropped


class Heard(NamedTuple):
    """The joint's probabilities for one prefix at one frame."""

    blank: float
    durations: Sequence[float]
    log_gain: float  # what blank-aware fusion adds to every token
    log_tokens: Sequence[float]  # of the utterance's extensions, in their order


class Extension(NamedTuple):
    row: int
    token: int
    shares: Sequence[float]
    fused: float  # the weighted sum of the shares


@dataclass(slots=True)
class Prefix:
    key: tuple[int, int]  # the number of the prefix that it extends, and its last token
    number: int
    fused: float
    row: int  # of the previous step's prefix that it continues
    advanced: bool
    alignments: dict[Place, tuple[float, History]] = field(default_factory=dict)
    """Probabilities, on the lattice's scale, and the history of the largest part of each."""

    @property
    def mass(self) -> float:
        return sum([mass for mass, _ in self.alignments.values()])

    def add(self, place: Place, mass: float, history: History) -> None:
        if held := self.alignments.get(place):
            self.alignments[place] = (held[0] + mass, history if mass > held[0] else held[1])
        elif mass:
            self.alignments[place] = (mass, history)


class Lattice:
    def __init__(self, index: int, length: int, blank: int, rules: Rules) -> None:
        self.index, self.rules = index, rules
        self.length = self.end = length
        """The frames that it has so far, past which alignments wait; and those that it will have."""
        self.prefixes = [Prefix((-1, blank), 0, 0.0, 0, False, {(0, 0): (1.0, None)})]
        self._numbers: dict[tuple[int, int], int] = {}
        self._log_scale = 0.0

    def pending(self, prefix: Prefix) -> dict[int, float]:
        """The probability that waits at each frame."""
        waiting: dict[int, float] = {}
        for (frame, _), (mass, _) in prefix.alignments.items():
            if frame < self.length:
                waiting[frame] = waiting.get(frame, 0.0) + mass
        return waiting

    def step(self, heard: Sequence[dict[int, Heard]], extensions: Sequence[Extension]) -> None:
        """`heard` has each prefix's pending frames. `extensions` are the best, in order."""
        before = self.prefixes
        stayed = {old.key: self._after_blank(old, row, heard[row]) for row, old in enumerate(before)}
        ranked: list[tuple[float, Prefix | int]] = []  # a prefix, or the column of a new one
        for column, extension in enumerate(extensions):
            parent, frames = before[extension.row], heard[extension.row]
            if known := stayed.get((parent.number, extension.token)):
                self._emit(parent, known, frames, extension, column)
                continue
            mass = sum(
                [
                    part * math.exp(frames[frame].log_gain + frames[frame].log_tokens[column])
                    for (frame, _), (part, _) in parent.alignments.items()
                    if frame < self.length
                ]
            )
            if mass:
                ranked.append((log(mass) + parent.fused + extension.fused, column))

        ranked += [(log(it.mass) + it.fused, it) for it in stayed.values() if it.alignments]
        ranked.sort(key=itemgetter(0), reverse=True)
        kept = [
            self._grow(before, heard, extensions[entry], entry) if isinstance(entry, int) else entry
            for _, entry in ranked[: self.rules.beam_size]
        ]
        self.prefixes = [prefix for prefix in kept if prefix.alignments]
        self._prune()

    def _grow(
        self, before: Sequence[Prefix], heard: Sequence[dict[int, Heard]], extension: Extension, column: int
    ) -> Prefix:
        parent = before[extension.row]
        key = (parent.number, extension.token)
        number = self._numbers.setdefault(key, len(self._numbers) + 1)
        child = Prefix(key, number, parent.fused + extension.fused, extension.row, True)
        self._emit(parent, child, heard[extension.row], extension, column)
        return child

    def _after_blank(self, old: Prefix, row: int, heard: dict[int, Heard]) -> Prefix:
        new = Prefix(old.key, old.number, old.fused, row, False)
        for (frame, _), (mass, history) in old.alignments.items():
            if frame >= self.length:
                new.add((frame, 0), mass, history)
                continue
            blank, durations, _, _ = heard[frame]
            for duration, probability in zip(self.rules.durations, durations, strict=True):
                new.add((min(frame + (duration or 1), self.end), 0), mass * blank * probability, history)
        return new

    def _emit(
        self, parent: Prefix, child: Prefix, heard: dict[int, Heard], extension: Extension, column: int
    ) -> None:
        for (frame, symbols), (mass, history) in parent.alignments.items():
            if frame >= self.length:
                continue
            _, durations, log_gain, log_tokens = heard[frame]
            log_prob = log_tokens[column]
            mass *= math.exp(log_gain + log_prob)
            for duration, probability in zip(self.rules.durations, durations, strict=True):
                frames = min(duration, self.end - frame)
                stays = not frames and symbols + 1 < self.rules.max_symbols
                place = (frame, symbols + 1) if stays else (frame + (frames or 1), 0)
                mark = (frame, frames, log_prob, *extension.shares)
                child.add(place, mass * probability, (history, extension.token, mark))

    def _prune(self) -> None:
        """Drops unlikely alignments, except each prefix's best, and brings the largest back to 1."""
        peaks = [max([mass for mass, _ in prefix.alignments.values()]) for prefix in self.prefixes]
        scores = [log(peak) + prefix.fused for peak, prefix in zip(peaks, self.prefixes, strict=True)]
        scale, best = max(peaks), max(scores)
        self._log_scale += log(scale)
        for prefix, peak, score in zip(self.prefixes, peaks, scores, strict=True):
            floor = peak * min(1.0, self.rules.cutoff * math.exp(min(best - score, 700)))
            prefix.alignments = {
                place: (mass / scale, history)
                for place, (mass, history) in prefix.alignments.items()
                if mass >= floor
            }

    def keep(self, test: TokenTest) -> None:
        """Empties the prefixes whose tokens fail `test`. They hold their rows until the next step."""
        self.prefixes = [
            it if it.alignments and test(_read(it)[0]) else replace(it, alignments={}) for it in self.prefixes
        ]

    def paths(self, endings: Iterable[Sequence[float]]) -> list[Path]:
        """Once nothing is pending. `endings` has the scorers' shares of each prefix's end."""
        return [
            Path(*_read(prefix), log(prefix.mass) + self._log_scale, ending)
            for prefix, ending in zip(self.prefixes, endings, strict=False)
            if prefix.alignments
        ]


def _read(prefix: Prefix) -> tuple[list[int], list[tuple[float, ...]]]:
    """The tokens and marks of its likeliest alignment."""
    _, history = max(prefix.alignments.values(), key=itemgetter(0))
    tokens, marks = [], []
    while history:
        history, token, mark = history
        tokens.append(token)
        marks.append(mark)
    return tokens[::-1], list(zip(*marks[::-1], strict=True))


def log(probability: float) -> float:
    return math.log(probability) if probability else -math.inf
