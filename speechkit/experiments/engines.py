"""Where chunks are decoded: in this process, or on a Dask cluster. Both give their rows in order."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, TypeVar
from uuid import uuid4

import torch

from speechkit.errors import DecodingError, OptionError, first_line, import_extra
from speechkit.experiments.data.items import Item
from speechkit.experiments.runs import Row
from speechkit.experiments.settings import Settings
from speechkit.experiments.worker import Worker
from speechkit.recognizer.options import Options
from speechkit.recognizer.pipeline import ProgressCallback
from speechkit.recognizer.recognizer import Recognizer

Chunks = Iterable[Sequence[Item]]
Task = TypeVar("Task")

_CHUNKS_A_WORKER = 2  # under way at once
_LOOPBACK = "127.0.0.1"
_workers: dict[str, Worker] = {}  # in a cluster's process, that of its latest run


class Engine(Protocol):
    def describe(self, options: Options) -> dict[str, Any]:
        """Gets ready to decode with `options`, and says what they come to."""

    def decode(self, chunks: Chunks, progress: ProgressCallback) -> Iterator[list[Row]]:
        """`progress` may be told how many items of the next chunk are done."""


@contextmanager
def start_engine(settings: Settings, recognizer: Recognizer | None) -> Iterator[Engine]:
    if settings.scheduler is None and not settings.devices and (settings.workers or 1) == 1:
        yield _Local(recognizer)
        return
    if recognizer and recognizer.model.identity is None:
        raise OptionError("a model that you built runs in this process alone, not on workers")
    distributed = import_extra("distributed", "cluster")
    with ExitStack() as stack:
        address, threads = settings.scheduler, None
        if address is None:
            count = settings.workers or len(settings.devices or ())
            threads = max(1, torch.get_num_threads() // count)
            address = stack.enter_context(_local_cluster(distributed, count))
        try:
            is_open = isinstance(address, distributed.Client)
            client = (
                address if is_open else stack.enter_context(distributed.Client(address, set_as_default=False))
            )
        except (OSError, ValueError) as error:
            raise OptionError(f"scheduler={address}: {first_line(error)}") from error
        yield _Cluster(client, settings.devices, threads)


class _Local:
    def __init__(self, recognizer: Recognizer | None) -> None:
        self._recognizer = recognizer

    def describe(self, options: Options) -> dict[str, Any]:
        self._worker = Worker(options, self._recognizer)
        return self._worker.describe()

    def decode(self, chunks: Chunks, progress: ProgressCallback) -> Iterator[list[Row]]:
        with ThreadPoolExecutor(1) as reader:
            started = ((chunk, reader.submit(self._worker.read, chunk)) for chunk in chunks)
            for chunk, clips in _ahead(started, lambda: 2):
                yield self._worker.decode(chunk, clips.result(), progress)


@dataclass(frozen=True)
class _Job:
    """Its methods run on a cluster's workers."""

    options: Options
    devices: Sequence[str] | None
    key: str = field(default_factory=lambda: uuid4().hex)

    def describe(self) -> dict[str, Any]:
        return self._worker().describe()

    def decode(self, items: Sequence[Item]) -> list[Row]:
        worker = self._worker()
        return worker.decode(items, worker.read(items))

    def _worker(self) -> Worker:
        from distributed import get_worker

        if (worker := _workers.get(self.key)) is None:
            _workers.clear()
            device = self.devices[get_worker().name].strip() if self.devices else self.options.device
            worker = _workers[self.key] = Worker(replace(self.options, device=device))
        return worker


class _Cluster:
    """Dask sends the chunks of a worker that dies to another."""

    def __init__(self, client: Any, devices: Sequence[str] | None, threads: int | None) -> None:
        self._client, self._devices, self._threads = client, devices, threads

    def describe(self, options: Options) -> dict[str, Any]:
        self._job = _Job(replace(options, threads=options.threads or self._threads), self._devices)
        return dict(_result(self._client.submit(self._job.describe, pure=False), "loading the model"))

    def decode(self, chunks: Chunks, progress: ProgressCallback) -> Iterator[list[Row]]:
        # As an argument, a chunk would be taken apart in search of futures.
        started = ((it, self._client.submit(partial(self._job.decode, it), pure=False)) for it in chunks)
        for chunk, future in _ahead(started, lambda: _CHUNKS_A_WORKER * max(1, len(self._client.nthreads()))):
            yield _result(future, f"decoding {chunk[0].id} to {chunk[-1].id}")


def _result(future: Any, task: str) -> Any:
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker as error:
        raise DecodingError(f"one worker after another died while {task}; they may lack memory") from error


def _ahead(started: Iterator[Task], count: Callable[[], int]) -> Iterator[Task]:
    """`started` in order, with `count()` of them under way at a time."""
    waiting: deque[Task] = deque()
    for task in started:
        waiting.append(task)
        while len(waiting) >= count():
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


@contextmanager
def _local_cluster(distributed: Any, count: int) -> Iterator[Any]:
    """Closed to other users of this machine, since a scheduler runs whatever it is sent."""
    import_extra("cryptography", "cluster")
    no_pages = {f"distributed.{part}.http.routes": list[str]() for part in ("scheduler", "worker")}
    with (
        import_extra("dask", "cluster").config.set(no_pages),
        distributed.LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            memory_limit=0,
            host=_LOOPBACK,
            security=True,  # keys made for this cluster alone
            dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster
