"""Systems in processes of their own, taking turns at one job so that all meet the same machine."""

import argparse
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.corpus import utterances, wer
from speechkit.audio.reading import SAMPLE_RATE, read_audio

ROOT = Path(__file__).parent.parent
PEERS = ROOT / "benchmarks" / ".peers"


class Corpus(NamedTuple):
    paths: list[Path]
    references: list[str]
    seconds: float


def add_corpus_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("librispeech", type=Path)
    parser.add_argument("--subset", default="dev-other")
    parser.add_argument("--every", type=int, default=1, help="take every n-th utterance")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[""], help="rows whose name holds any of these")


def read_corpus(arguments: argparse.Namespace) -> Corpus:
    chosen = utterances(arguments.librispeech.resolve(), arguments.subset)[:: arguments.every]
    paths, references = map(list, zip(*chosen, strict=True))
    return Corpus(paths, references, sum(len(read_audio(path)) for path in paths) / SAMPLE_RATE)


@contextmanager
def start_workers(systems: list[tuple], only: list[str]) -> Iterator[dict[str, subprocess.Popen]]:
    """A `benchmarks.worker` for each way to run each (Python, name, weights, setting, ways), by row name."""
    # OpenVINO's telemetry is off wherever CI is set.
    environment = os.environ | {"CI": "true", "HF_HUB_DISABLE_TELEMETRY": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        workers = {}
        for python, name, weights, setting, modes in systems:
            for mode in modes:
                row = f"{name} | {setting} | {mode}"
                if any(part in row for part in only):
                    command = [python, "-m", "benchmarks.worker", name, weights, setting, mode]
                    worker = subprocess.Popen(command, env=environment, cwd=ROOT, text=True, **pipes)
                    workers[row] = stack.enter_context(worker)
                    worker.stdout.readline()  # it has loaded
        yield workers


def ask(worker: subprocess.Popen, job: dict) -> dict:
    print(json.dumps(job, default=str), file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def take_turns(
    workers: dict[str, subprocess.Popen], warm_up: dict, job: dict, corpus: Corpus, rounds: int
) -> None:
    """Prints a table."""
    for worker in workers.values():
        ask(worker, warm_up)
    answers = [{name: ask(worker, job) for name, worker in workers.items()} for _ in range(rounds)]
    print(f"{len(corpus.paths)} clips, {corpus.seconds:.0f} s\n")
    print("| system | setting | mode | x real time | range | WER | peak MB |\n" + "|---" * 7 + "|")
    for name, last in answers[-1].items():
        speeds = [corpus.seconds / of_round[name]["seconds"] for of_round in answers]
        errors = f"{wer(corpus.references, last['texts']):.2f}" if last["texts"] else ""
        print(
            f"| {name} | {median(speeds):.1f} | {min(speeds):.1f}-{max(speeds):.1f} "
            f"| {errors} | {last['megabytes']:.0f} |",
            flush=True,
        )
