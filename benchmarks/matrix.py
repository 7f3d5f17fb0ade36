"""Times the whole product beside its peers, and prints one table. Linux only.

benchmarks/install_peers.sh openai/whisper-base   # for each model; a peer that is not installed is left out
python -m benchmarks.matrix LibriSpeech --lm 4gram.arpa.gz --hotwords rare_words.txt.gz
python -m benchmarks.matrix LibriSpeech --models base tdt --inputs clip batch --interfaces Python
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import wave
from itertools import cycle
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import torch

from benchmarks.corpus import utterances, wer
from benchmarks.race import PEERS, Corpus, ask, start_workers
from speechkit.audio.reading import SAMPLE_RATE, read_audio
from speechkit.nn.backend import Backend

# With the GFLOP of their encoder's linear layers and convolutions for a second of audio.
MODELS = {
    "base": ("openai/whisper-base", 6 * 12 * 512**2 * 100e-9),
    "small": ("openai/whisper-small", 12 * 12 * 768**2 * 100e-9),
    "turbo": ("openai/whisper-large-v3-turbo", 32 * 12 * 1280**2 * 100e-9),
    "tdt": ("nvidia/parakeet-tdt-0.6b-v3", 24 * 23 * 1024**2 * 25e-9),
    "parakeet-ctc": ("nvidia/parakeet-ctc-0.6b", 24 * 23 * 1024**2 * 25e-9),
    "wav2vec2": ("facebook/wav2vec2-base-960h", 12 * 12 * 768**2 * 100e-9 + 4.9),
}
SEARCHES = ("greedy", "beam", "beam, n-gram", "beam, hotwords", "batched")
INPUTS, INTERFACES = ("clip", "batch", "long"), ("Python", "command", "dataset")


class Result(NamedTuple):
    name: str
    seconds: float
    megabytes: float
    wer: float


def make_inputs(arguments: argparse.Namespace, folder: Path) -> dict[str, Corpus]:
    corpus = [
        (it, read_audio(it.path)) for it in utterances(arguments.librispeech.resolve(), arguments.subset)
    ]
    texts = []
    with wave.open(str(folder / "long.wav"), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        for item, samples in cycle(corpus):
            if (seconds := file.getnframes() / SAMPLE_RATE) >= arguments.minutes * 60:
                break
            file.writeframes((samples * 32767).short().numpy().tobytes())
            texts.append(item.text)
    chosen = {
        "clip": [min(corpus, key=lambda it: abs(len(it[1]) - 2 * SAMPLE_RATE))],
        "batch": corpus[:: arguments.every],
    }
    return {
        name: Corpus(
            [it.path for it, _ in own],
            [it.text for it, _ in own],
            sum(len(it) for _, it in own) / SAMPLE_RATE,
        )
        for name, own in chosen.items()
    } | {"long": Corpus([folder / "long.wav"], [" ".join(texts)], seconds)}


def search_options(
    model: str, search: str, arguments: argparse.Namespace, hotwords: Path | None
) -> dict | None:
    """None where the model or the arguments do not allow it."""
    beam = {"beam_size": 5 if "whisper" in model else 4 if "tdt" in model else 8}
    return {
        "greedy": {},
        "beam": beam,
        "beam, n-gram": arguments.lm and beam | {"lm": str(arguments.lm.resolve())},
        "beam, hotwords": hotwords and beam | {"hotwords": str(hotwords)},
        "batched": {"long_audio": "batched"} if "whisper" in model else None,
    }[search]


def peers(model: str, kind: str, search: str, only: list[str]) -> list[tuple]:
    """Those that have the search, each in its fastest way to run."""
    exported, way = PEERS / "models" / Path(model).name, "one a core" if kind == "batch" else "one by one"
    precision = Backend.choose("cpu").floating.precision  # emulated bf16 would slow it down
    table = [(sys.executable, "transformers", model, precision, ["batched" if "parakeet" in model else way])]
    table *= search == "greedy"
    if "whisper" in model and "," not in search:
        table += [
            (PEERS / "openvino/bin/python", "OpenVINO", exported / "openvino-int8", "int8 weights", [way]),
            (PEERS / "openvino/bin/python", "OpenVINO", exported / "openvino-fp16", "auto", [way]),
            (PEERS / "faster-whisper/bin/python", "faster-whisper", exported / "ctranslate2", "int8", [way]),
        ]
    is_there = (row for row in table if row[1] == "transformers" or row[2].exists())
    return [
        row
        for row in is_there
        if any(part in f"{row[1]} {row[3]}" for part in only) or "whisper" not in model
    ]


def peak_gflops() -> float:
    backend = Backend.choose("cpu")
    layer, x = backend.linear(torch.randn(2048, 1024)), backend.place(torch.randn(1536, 1024))
    times = []
    for _ in range(50):
        started = perf_counter()
        layer(x)
        times.append(perf_counter() - started)
    return 2 * 1536 * 2048 * 1024 / min(times) / 1e9


def in_worker(name: str, worker: subprocess.Popen, job: dict, corpus: Corpus, warm_up: list[Path]) -> Result:
    ask(worker, job | {"paths": warm_up})
    answers = [ask(worker, job | {"paths": corpus.paths}) for _ in range(5 if corpus.seconds < 5 else 1)]
    seconds = median(answer["seconds"] for answer in answers)
    return Result(name, seconds, answers[-1]["megabytes"], wer(corpus.references, answers[-1]["texts"]))


def from_start(row: tuple, job: dict, corpus: Corpus) -> Result:
    """A peer, from the start of its process."""
    started = perf_counter()
    with start_workers([row], [""]) as workers:
        answer = ask(*workers.values(), job | {"paths": corpus.paths})
        seconds = perf_counter() - started
    return Result(f"{row[1]} {row[3]}", seconds, answer["megabytes"], wer(corpus.references, answer["texts"]))


def as_command(interface: str, model: str, options: dict, corpus: Corpus) -> Result:
    with TemporaryDirectory() as folder, open(out := Path(folder, "out"), "w") as stdout:  # noqa: PTH123
        words = ["transcribe", *corpus.paths, "format=jsonl"]
        if interface == "dataset":
            rows = ({"audio": str(path), "text": text} for path, text in zip(*corpus[:2], strict=True))
            Path(folder, "data.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
            words, out = (
                ["decode", f"data={folder}/data.jsonl", f"out={folder}/run"],
                Path(folder, "run/hyps.jsonl"),
            )
        words += [f"{name}={value}" for name, value in (options | {"model": model, "language": "en"}).items()]
        started = perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "speechkit", *words], stdout=stdout, stderr=subprocess.DEVNULL
        )
        usage, seconds = os.wait4(process.pid, 0)[2], perf_counter() - started
        texts = [json.loads(line)["text"] for line in out.read_text().splitlines()]
    return Result("speechkit", seconds, usage.ru_maxrss / 1024, wer(corpus.references, texts))


def print_row(labels: list[str], own: Result, others: list[Result], floor: float) -> None:
    cells = [
        *labels,
        f"{own.seconds:.2f}",
        f"{own.megabytes:.0f}",
        f"{own.wer:.1f}",
        f"{floor / own.seconds:.0%}",
    ]
    best = min(others, key=lambda result: result.seconds, default=None)
    cells += (
        [best.name, f"{best.seconds:.2f}", f"{best.wer:.1f}", f"{best.seconds / own.seconds:.1f}"]
        if best
        else [""] * 4
    )
    print(f"| {' | '.join(cells)} |", flush=True)
    print(*labels, *others, file=sys.stderr)


def time_model(
    key: str, arguments: argparse.Namespace, inputs: dict[str, Corpus], hotwords: Path | None, peak: float
) -> None:
    model, gflop = MODELS[key]
    for kind in arguments.inputs:
        corpus, warm_up = inputs[kind], inputs["clip"].paths * 2
        ours = (sys.executable, "speechkit", model, "auto", ["batched"])
        with start_workers([ours, *peers(model, kind, "greedy", arguments.peers)], [""]) as workers:
            measured: dict[tuple, Result] = {}
            for search in arguments.searches:
                options = search_options(model, search, arguments, hotwords)
                if options is None or (search == "batched" and kind != "long"):
                    continue
                job = {"beam": options.get("beam_size", 1)}
                rivals = peers(model, kind, "greedy" if search == "batched" else search, arguments.peers)
                floor = gflop * corpus.seconds / peak
                for interface in arguments.interfaces:
                    if interface == "Python":
                        own = in_worker(
                            "", next(iter(workers.values())), job | {"options": options}, corpus, warm_up
                        )
                    else:
                        own = as_command(interface, model, options, corpus)
                    keys = [(row[1], row[3], job["beam"], interface == "Python") for row in rivals]
                    for row, known in zip(rivals, keys, strict=True):
                        worker = workers[f"{row[1]} | {row[3]} | {row[4][0]}"]
                        measured[known] = measured.get(known) or (
                            in_worker(f"{row[1]} {row[3]}", worker, job, corpus, warm_up)
                            if interface == "Python"
                            else from_start(row, job, corpus)
                        )
                    label = f"{len(corpus.paths)} x {corpus.seconds / len(corpus.paths):.0f} s"
                    print_row([key, search, label, interface], own, [measured[it] for it in keys], floor)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("librispeech", type=Path)
    parser.add_argument("--subset", default="test-other")
    parser.add_argument("--every", type=int, default=4, help="the batch takes every n-th utterance")
    parser.add_argument("--minutes", type=float, default=30, help="of the long recording")
    parser.add_argument("--lm", type=Path)
    parser.add_argument("--hotwords", type=Path, help="gzipped words, of which 1000 are used")
    parser.add_argument("--peers", nargs="+", default=[""], help="Whisper's, whose name holds any of these")
    for name, choices in {
        "models": MODELS,
        "searches": SEARCHES,
        "inputs": INPUTS,
        "interfaces": INTERFACES,
    }.items():
        parser.add_argument(f"--{name}", nargs="+", choices=list(choices), default=list(choices))
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        inputs, hotwords, peak = make_inputs(arguments, Path(folder)), None, peak_gflops()
        if arguments.hotwords:
            words = gzip.decompress(arguments.hotwords.read_bytes()).split()
            (hotwords := Path(folder, "hotwords.txt")).write_bytes(
                b"\n".join(words[:: len(words) // 1000][:1000])
            )
        print(f"Matrix products run at up to {peak:.0f} GFLOP/s.\n")
        columns = (
            "model|search|input|interface|seconds|peak MB|WER|of the floor|fastest peer|seconds|WER|ratio"
        )
        print(f"| {columns.replace('|', ' | ')} |\n{'|---' * 12}|")
        for key in arguments.models:
            time_model(key, arguments, inputs, hotwords, peak)


if __name__ == "__main__":
    main()
