"""A record of what beam searches kept at each step. Outside `trace_beams`, nothing is recorded."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from speechkit.text.vocabulary import Vocabulary


class Branch(NamedTuple):
    tokens: tuple[int, ...]  # with the end, if it has ended
    score: float
    has_ended: bool


class Trace(NamedTuple):
    """Of one utterance."""

    steps: list[list[Branch]]  # best first
    best: tuple[int, ...]
    vocabulary: Vocabulary | None


open_traces: ContextVar[list[Trace] | None] = ContextVar("speechkit_traces", default=None)


@contextmanager
def trace_beams() -> Iterator[list[Trace]]:
    """Gives a list that gets a trace for each utterance that a `BeamSearch` in this thread finishes."""
    traces: list[Trace] = []
    token = open_traces.set(traces)
    try:
        yield traces
    finally:
        open_traces.reset(token)
