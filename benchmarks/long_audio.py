"""Utterances decoded one by one and as a list, beside the same joined into one recording, and as a stream.

python -m benchmarks.long_audio joined LibriSpeech test-other openai/whisper-base long_audio=batched
python -m benchmarks.long_audio joined longform chapter nvidia/parakeet-tdt-0.6b-v3
python -m benchmarks.long_audio stream LibriSpeech test-other nvidia/parakeet-tdt-0.6b-v3 --every 3
python -m benchmarks.long_audio memory LibriSpeech test-other facebook/wav2vec2-base-960h
"""

import argparse
import csv
import os
import statistics
import subprocess
import sys
import wave
from itertools import chain, cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import torch

import speechkit
from benchmarks.corpus import utterances, wer
from benchmarks.experiments import timed
from speechkit.audio.reading import SAMPLE_RATE, read_audio
from speechkit.cli.overrides import read_options


def read_corpus(arguments: argparse.Namespace) -> tuple[list[torch.Tensor], str]:
    if arguments.subset == "chapter":
        whole = read_audio(arguments.data / "chapter.flac")
        with (arguments.data / "chapter.segments.tsv").open() as file:
            rows = list(csv.DictReader(file, delimiter="\t"))
        bounds = ([round(float(row[key]) * SAMPLE_RATE) for key in ("start", "end")] for row in rows)
        return [whole[start:stop] for start, stop in bounds], " ".join(row["text"] for row in rows)
    corpus = utterances(arguments.data, arguments.subset)[:: arguments.every]
    return [read_audio(item.path) for item in corpus], " ".join(item.text for item in corpus)


def compare(asr: speechkit.Recognizer, clips: list[torch.Tensor], reference: str) -> None:
    joined = torch.cat(clips)
    for name, calls in {
        "one by one": [[clip] for clip in clips],
        "a list": [clips],
        "joined": [[joined]],
    }.items():
        results, seconds = timed(list, chain.from_iterable(map(asr.transcribe, calls)))
        errors = wer([reference], [" ".join(result.text for result in results)])
        print(f"{name}: WER {errors:.2f}, {len(joined) / SAMPLE_RATE / seconds:.1f}x real time", flush=True)


def stream(asr: speechkit.Recognizer, clips: list[torch.Tensor], reference: str) -> None:
    """A delay runs from a word's end to its commit, on the clock of audio that arrives in real time."""
    joined, live, step = torch.cat(clips), asr.stream(), SAMPLE_RATE // 50
    texts, delays, known, clock, busy = [], [], 0, 0.0, 0.0
    for start in [*range(0, len(joined), step), None]:
        started = perf_counter()
        updates = live.finish() if start is None else live.feed(joined[start : start + step])
        busy += (seconds := perf_counter() - started)
        clock = max(clock, (0 if start is None else start + step) / SAMPLE_RATE) + seconds
        for update in updates:
            delays += [clock - word.end for word in update.words[known:]]
            known = 0 if update.is_final else len(update.words)
            texts += [update.text] * update.is_final
    print(f"offline: WER {wer([reference], [asr.transcribe(joined).text]):.2f}")
    print(
        f"stream: WER {wer([reference], [' '.join(texts)]):.2f}, "
        f"{len(joined) / SAMPLE_RATE / busy:.1f}x real time, "
        f"median delay {statistics.median(delays):.2f} s, "
        f"90% within {statistics.quantiles(delays, n=10)[-1]:.2f} s"
    )


def memory(arguments: argparse.Namespace, clips: list[torch.Tensor]) -> None:
    for minutes in (10, 120):
        with TemporaryDirectory() as folder, wave.open(path := f"{folder}/long.wav", "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            for clip in cycle(clips):
                if file.getnframes() >= minutes * 60 * SAMPLE_RATE:
                    break
                file.writeframes((clip * 32767).short().numpy().tobytes())
            file.close()
            words = [arguments.command, path, f"model={arguments.model}", *arguments.options]
            started = perf_counter()
            process = subprocess.Popen(
                [sys.executable, "-m", "speechkit", *words],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            _, status, usage = os.wait4(process.pid, 0)
            assert not status
            print(
                f"{minutes} min: peak {usage.ru_maxrss / 1000:.0f} MB, {perf_counter() - started:.0f} s",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["joined", "stream", "memory"])
    parser.add_argument("data", type=Path)
    parser.add_argument("subset")
    parser.add_argument("model")
    parser.add_argument("options", nargs="*")
    parser.add_argument("--every", type=int, default=1, help="take every n-th utterance")
    parser.add_argument("--command", default="transcribe", help="whose memory to measure; or stream")
    arguments = parser.parse_args()
    clips, reference = read_corpus(arguments)
    if arguments.what == "memory":
        return memory(arguments, clips)
    asr = speechkit.load(arguments.model, **read_options(arguments.options, None))
    asr.transcribe(clips[:4])
    return (stream if arguments.what == "stream" else compare)(asr, clips, reference)


if __name__ == "__main__":
    main()
