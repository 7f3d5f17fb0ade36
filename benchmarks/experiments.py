"""What a dataset run costs: `decode` beside the Python API, a sweep beside separate runs, and memory.

python -m benchmarks.experiments speed LibriSpeech/test-other --model openai/whisper-base
python -m benchmarks.experiments sweep LibriSpeech/dev-other --lm 4gram.arpa.gz
python -m benchmarks.experiments memory samples/sample.flac --model tests/data/tones
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import speechkit
from speechkit.experiments.data.datasets import Dataset


def timed(function, *arguments, **options):
    started = perf_counter()
    return function(*arguments, **options), perf_counter() - started


def speed(arguments: argparse.Namespace, out: Path) -> None:
    asr, paths = speechkit.load(arguments.model, language="en"), [it.path for it in Dataset(arguments.data)]
    asr.transcribe(paths[:32])
    for turn in range(2):
        _, api = timed(asr.transcribe, paths)
        _, run = timed(speechkit.decode, arguments.data, out / str(turn), asr)
        print(f"transcribe {api:.1f} s, decode with its scoring {run:.1f} s: {api / run:.0%} of the speed")


def sweep(arguments: argparse.Namespace, out: Path) -> None:
    """The model and the LM are loaded once for both sides, so only the cache differs."""
    asr, grid = (
        speechkit.load(arguments.model, lm=arguments.lm),
        {"weights.lm": [n / 20 for n in range(1, 21)]},
    )
    cached, quick = timed(speechkit.sweep, arguments.data, out / "cached", grid, asr, cache=out / "cache")
    some = {name: values[:: arguments.every] for name, values in grid.items()}
    plain, slow = timed(speechkit.sweep, arguments.data, out / "plain", some, asr, cache=False)
    slow *= len(cached) / len(plain)
    encoding = [round(sum(row["timings"]["encoder"] for row in run.rows()), 1) for run in cached]
    nbests = (
        [[row["nbest"] for row in run.rows()] for run in runs] for runs in (cached[:: arguments.every], plain)
    )
    print(f"cached {quick:.0f} s, uncached {slow:.0f} s: {slow / quick:.1f}x; encoder seconds {encoding}")
    print("n-best lists and scores are equal:", next(nbests) == next(nbests))


def memory(arguments: argparse.Namespace, out: Path) -> None:
    for count in (10_000, 100_000):
        fields = {"audio": str(arguments.data.absolute()), "offset": 0.3, "duration": 0.2}
        lines = (
            fields | {"id": f"u{n}", "text": f"utterance number {n}", "speaker": n % 50} for n in range(count)
        )
        (out / "data.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        words = [f"data={out / 'data.jsonl'}", f"out={out / str(count)}", f"model={arguments.model}"]
        process = subprocess.Popen([sys.executable, "-m", "speechkit", "decode", *words])
        print(f"{count} utterances: peak {os.wait4(process.pid, 0)[2].ru_maxrss / 1000:.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["speed", "sweep", "memory"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--lm")
    parser.add_argument(
        "--every", type=int, default=1, help="run every n-th point uncached, and scale the time"
    )
    arguments = parser.parse_args()
    with TemporaryDirectory() as out:
        {"speed": speed, "sweep": sweep, "memory": memory}[arguments.what](arguments, Path(out))


if __name__ == "__main__":
    main()
