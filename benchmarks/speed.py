"""Times a model beside its peers, from files to text. Linux only.

benchmarks/install_peers.sh openai/whisper-base
python -m benchmarks.speed path/to/LibriSpeech --subset dev-other --model openai/whisper-base
"""

import argparse
import sys
from pathlib import Path

from benchmarks.race import PEERS, add_corpus_arguments, read_corpus, start_workers, take_turns

SAMPLE = Path(__file__).parent.parent / "samples" / "sample.flac"


def systems(model: str) -> list[tuple]:
    """Each system's Python, name, weights, setting, and ways to run."""
    exported = PEERS / "models" / Path(model).name
    openvino, faster_whisper, nemo = (
        PEERS / name / "bin/python" for name in ("openvino", "faster-whisper", "nemo")
    )
    ours, per_core = ("batched", "one by one"), ("one a core", "one by one")
    table = [
        (sys.executable, "speechkit", model, "auto", ours),
        (sys.executable, "speechkit", model, "int8", ["batched"]),
    ]
    if "whisper" in model:
        return [
            *table,
            (sys.executable, "speechkit", model, "padding_stride=1", ["batched"]),
            (openvino, "OpenVINO", exported / "openvino-fp16", "auto", per_core),
            (openvino, "OpenVINO", exported / "openvino-int8", "int8 weights", per_core),
            (openvino, "OpenVINO", exported / "openvino-int8", "int8, fp32 hint", per_core),
            (faster_whisper, "faster-whisper", exported / "ctranslate2", "int8", ("batched", *per_core)),
        ]
    if "parakeet" in model:
        return [
            *table,
            (sys.executable, "transformers", model, "bf16", ("batched", *per_core)),
            (nemo, "ONNX Runtime", exported / "encoder-int8.onnx", "int8, encoder alone", per_core),
        ]
    # wav2vec2-base takes no mask, so batches would change its text.
    return [*table, *((sys.executable, "transformers", model, it, per_core) for it in ("fp32", "bf16"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_corpus_arguments(parser)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--beams", type=int, nargs="+", help="by default 1 and, for Whisper, 5")
    arguments = parser.parse_args()
    beams = arguments.beams or ([1, 5] if "whisper" in arguments.model else [1])
    corpus = read_corpus(arguments)
    with start_workers(systems(arguments.model), arguments.only) as workers:
        for beam in beams:
            print(f"\n{arguments.model}, beam {beam}")
            warm_up, job = ({"paths": paths, "beam": beam} for paths in ([SAMPLE] * 4, corpus.paths))
            take_turns(workers, warm_up, job, corpus, arguments.rounds)


if __name__ == "__main__":
    main()
