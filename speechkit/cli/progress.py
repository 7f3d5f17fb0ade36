"""Progress on stderr: a bar on a terminal, and an occasional line in a log."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

_SECONDS_BETWEEN_LINES = 10.0

_Update = Callable[[float, float | None, str], None]
"""How much is done, of what total if known, and a label."""


@contextmanager
def show_progress(total: int, verb: str = "transcribed") -> Iterator[Callable[[float], None]]:
    """Gives a function to call with how much of `total` is done."""
    with _display(total, verb) as update:
        yield lambda done: update(done, total, verb)


@contextmanager
def show_run(verb: str) -> Iterator[Callable[[Any], None]]:
    """Gives a function to call with a run's `Progress`."""
    with _display(None, verb) as update:
        yield lambda now: update(
            now.done, now.total, verb if now.wer is None else f"{verb}, WER {now.wer:.2f}"
        )


@contextmanager
def _display(total: int | None, verb: str) -> Iterator[_Update]:
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        # Results pass through rich, above the bar, only where they would land on a terminal anyway.
        with (
            Progress(
                console=Console(stderr=True, soft_wrap=True),
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            ) as bar,
            _warnings(),
        ):
            task = bar.add_task(verb, total=total)
            yield lambda done, total, label: bar.update(task, completed=done, total=total, description=label)
        return

    last_line = monotonic()

    def report(done: float, total: float | None, label: str) -> None:
        nonlocal last_line
        if monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            print(f"{done / total:.0%}" if total else int(done), label, file=sys.stderr, flush=True)
            last_line = monotonic()

    with _warnings():
        yield report


@contextmanager
def _warnings() -> Iterator[None]:
    """Prints them on stderr as it is now, so above a bar."""
    handler, logger = logging.StreamHandler(), logging.getLogger("speechkit")
    handler.setFormatter(logging.Formatter("speechkit: %(message)s"))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
