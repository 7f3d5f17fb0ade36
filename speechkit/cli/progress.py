"""Progress on stderr: a bar on a terminal, and an occasional line in a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

_SECONDS_BETWEEN_LINES = 10.0


@contextmanager
def show_progress(total: int, verb: str = "transcribed") -> Iterator[Callable[[float], None]]:
    """Gives a function to call with how much of `total` is done."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        # Results pass through rich, above the bar, only where they would land on a terminal anyway.
        with Progress(
            console=Console(stderr=True, soft_wrap=True), transient=True, redirect_stdout=sys.stdout.isatty()
        ) as bar:
            task = bar.add_task(verb, total=total)
            yield lambda done: bar.update(task, completed=done)
        return

    last_line = monotonic()

    def report(done: float) -> None:
        nonlocal last_line
        if monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            print(f"{done / total:.0%} {verb}", file=sys.stderr, flush=True)
            last_line = monotonic()

    yield report
