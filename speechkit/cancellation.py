"""Stopping a call from another thread. Loops call `check_cancelled` once a step."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

from speechkit.errors import Cancelled

_watched: ContextVar[tuple[Event, ...]] = ContextVar("speechkit_cancellation", default=())


@contextmanager
def cancel_on(event: Event) -> Iterator[None]:
    """Encoders and searches that this thread runs in the block raise `Cancelled` once `event` is set."""
    token = _watched.set((*_watched.get(), event))
    try:
        yield
    finally:
        _watched.reset(token)


def check_cancelled() -> None:
    for event in _watched.get():
        if event.is_set():
            raise Cancelled("the call was cancelled")
