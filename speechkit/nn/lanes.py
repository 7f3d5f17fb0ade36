"""Running independent pieces of work side by side, each on a share of the CPU's threads.

Threads that share one operation wait for each other after it, and idle while Python prepares the next.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from threading import Event
from typing import TypeVar

import torch

from speechkit.cancellation import cancel_on

Item = TypeVar("Item")
Result = TypeVar("Result")


def lane_count(device: torch.device) -> int:
    """Few, since each lane holds activations of its own and they all share the interpreter."""
    threads = torch.get_num_threads() if device.type == "cpu" else 1
    return next(lanes for lanes in (4, 3, 2, 1) if threads % lanes == 0)


def map_in_lanes(
    function: Callable[[Item], Result], items: Sequence[Item], sizes: Sequence[int], device: torch.device
) -> list[Result]:
    """`function` of each item, in order. `sizes` says how long each takes, in any unit."""
    lanes, threads = lane_count(device), torch.get_num_threads()
    if lanes == 1 or max(sizes, default=0) * lanes >= 1.2 * sum(sizes):  # most lanes would idle
        return [function(item) for item in items]
    abandoned = Event()

    def run(item: Item) -> Result:
        if torch.get_num_threads() != threads // lanes:
            torch.set_num_threads(threads // lanes)
        with cancel_on(abandoned), torch.inference_mode():
            return function(item)

    pool = ThreadPoolExecutor(lanes)
    try:
        largest_first = sorted(range(len(items)), key=lambda index: -sizes[index])
        futures = {index: pool.submit(copy_context().run, run, items[index]) for index in largest_first}
        return [futures[index].result() for index in range(len(items))]
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # a lane's count would become the default of threads made later
