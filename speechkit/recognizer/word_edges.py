"""Moving the edges of words to where their sound starts and stops.

CTC and transducer models mark a token at one moment of its sound, and attention gives a pause to a word
beside it. Positions are in frames of 10 ms.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from torch import Tensor

from speechkit.audio.features import HOP
from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.silence import find_speech, runs_of
from speechkit.transcript import Seconds, Word

_RATE = SAMPLE_RATE // HOP
# A quiet run is a word's edge, and not a consonant's closure, if it is long for its distance from the edge.
_LONG_RUN, _LEAST_MERIT, _DISTANCE_COST = 20, 2, 0.4
_TOUCHING = 40  # words this close, with no pause between them, meet
_LATE = 4  # how long after its sound begins a token is usually marked


def fit_to_speech(words: Sequence[Word], samples: Tensor, start: Seconds) -> list[Word]:
    """`samples` begin at `start`."""
    return fit_edges(words, find_speech(samples), start, start + len(samples) / SAMPLE_RATE) if words else []


def fit_edges(words: Sequence[Word], speech: Tensor, start: Seconds, stop: Seconds) -> list[Word]:
    """`speech` says of each frame from `start` to `stop` whether it is loud."""
    quiet = runs_of(~speech)
    firsts, so_far = [first for first, _ in quiet], np.concatenate([[0], speech.cumsum(0).numpy()])
    spans = [(round((word.start - start) * _RATE), round((word.end - start) * _RATE)) for word in words]
    cores = [-1]  # the middle of each word's sound, which no edge passes
    for low, high in spans:
        before, after = so_far[np.clip([low, high], 0, len(speech))]
        middle = (
            int(so_far.searchsorted((before + after + 1) // 2)) - 1 if after > before else (low + high) // 2
        )
        cores.append(max(middle, cores[-1]))
    cores.append(len(speech) + 1)

    edges, nominal = [], [None, *(edge for span in spans for edge in span), None]
    for (left, right), end, begin in zip(pairwise(cores), nominal[::2], nominal[1::2], strict=True):
        runs = [it for it in quiet[bisect_right(firsts, left) : bisect_left(firsts, right)] if it[1] <= right]
        edges += _between(runs, end, begin)
    times = np.maximum.accumulate(
        [min(max(round(start + it / _RATE, 3), 0.0), stop) for it in edges]
    ).tolist()
    return [
        replace(word, start=low, end=high)
        for word, low, high in zip(words, times[::2], times[1::2], strict=True)
    ]


def _between(runs: Sequence[tuple[int, int]], end: int | None, begin: int | None) -> list[int]:
    """One word's `end` and the next one's `begin`, where there are such words, among the quiet `runs`."""
    after, before = (None if edge is None else _nearest_pause(runs, edge) for edge in (end, begin))
    if end is None or begin is None:
        return [after[0] if after else end] if end is not None else [before[1] if before else begin or 0]
    if not after and not before and begin - end <= _TOUCHING:
        return [begin - min(begin - end, _LATE)] * 2
    if begin - end <= _TOUCHING:
        after, before = after or before, before or after
    low, high = after[0] if after else end, before[1] if before else begin
    return [min(low, high), high]


def _nearest_pause(runs: Sequence[tuple[int, int]], edge: int) -> tuple[int, int] | None:
    def merit(run: tuple[int, int]) -> float:
        return min(run[1] - run[0], _LONG_RUN) - _DISTANCE_COST * max(run[0] - edge, edge - run[1], 0)

    best = max(runs, key=merit, default=None)
    return best if best and merit(best) >= _LEAST_MERIT else None
