"""Speaks benchmarks/sentences with three Piper voices, laid out as LibriSpeech is. It needs piper-tts.

python benchmarks/synthesise.py synthetic
"""

import sys
import wave
from pathlib import Path

from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

VOICES = ("en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high")


def load_voice(name: str) -> PiperVoice:
    locale, speaker, quality = name.split("-")
    model = f"en/{locale}/{speaker}/{quality}/{name}.onnx"
    return PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", it) for it in (model, f"{model}.json")))


def main(out: Path) -> None:
    for name in VOICES:
        voice, speaker = load_voice(name), name.split("-")[1]
        for sentences in (Path(__file__).parent / "sentences").glob("*.txt"):
            folder = out / sentences.stem / speaker / "0"
            folder.mkdir(parents=True, exist_ok=True)
            lines = {f"{speaker}-0-{n:02}": line for n, line in enumerate(sentences.read_text().splitlines())}
            for key, line in lines.items():
                with wave.open(str(folder / f"{key}.wav"), "wb") as file:  # without noise, runs repeat
                    voice.synthesize_wav(line, file, SynthesisConfig(noise_scale=0, noise_w_scale=0))
            listing = "".join(f"{key} {line}\n" for key, line in lines.items())
            (folder / f"{speaker}-0.trans.txt").write_text(listing)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
