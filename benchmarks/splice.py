"""Speaks each word of benchmarks/sentences by itself and splices them, so that their times are known.

python -m benchmarks.splice spliced        # needs piper-tts
"""

import json
import random
import sys
import wave
from pathlib import Path

import numpy as np
from piper import PiperVoice, SynthesisConfig

from benchmarks.synthesise import VOICES, load_voice

RATE, FRAME, SENTENCES = 22_050, 220, 24
GAPS = (0.0, 0.03, 0.1, 0.2, 0.4, 0.7)  # seconds
NOISES = (0.0, 0.0005, 0.003)


def speak(voice: PiperVoice, word: str) -> np.ndarray:
    """From the first to the last 10 ms that are within 35 dB of the loudest."""
    samples = next(
        iter(voice.synthesize(word, SynthesisConfig(noise_scale=0, noise_w_scale=0)))
    ).audio_float_array
    levels = samples[: len(samples) // FRAME * FRAME].reshape(-1, FRAME).std(1)
    (loud,) = np.nonzero(levels > levels.max() * 10 ** (-35 / 20))
    return samples[loud[0] * FRAME : (loud[-1] + 1) * FRAME] / 2


def main(out: Path) -> None:
    voices, rng = list(map(load_voice, VOICES[:2])), random.Random(0)
    for sentences in sorted((Path(__file__).parent / "sentences").glob("*.txt")):
        (folder := out / sentences.stem).mkdir(parents=True, exist_ok=True)
        for number, line in enumerate(sentences.read_text().splitlines()[:SENTENCES]):
            parts, times = [np.zeros(RATE // 2)], []
            for word in filter(str.isalpha, (word.strip(".,?!").lower() for word in line.split())):
                start = sum(map(len, parts))
                parts += [speak(voices[number % 2], word), np.zeros(round(rng.choice(GAPS) * RATE))]
                times.append([word, start / RATE, (start + len(parts[-2])) / RATE])
            samples = np.concatenate([*parts, parts[0]])
            samples += np.random.default_rng(number).normal(0, NOISES[number % 3], len(samples))
            with wave.open(str(folder / f"{number:02}.wav"), "wb") as file:
                file.setparams((1, 2, RATE, 0, "NONE", ""))
                file.writeframes((samples * 32767).astype("<i2").tobytes())
            (folder / f"{number:02}.json").write_text(json.dumps(times))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
