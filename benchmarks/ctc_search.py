"""Times CTC beam search with a word n-gram beside pyctcdecode, on the same log-probabilities. Linux only.

benchmarks/install_peers.sh facebook/wav2vec2-base-960h
python -m benchmarks.ctc_search path/to/LibriSpeech 4gram.arpa.gz --subset dev-other
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import speechkit
from benchmarks.race import PEERS, add_corpus_arguments, read_corpus, start_workers, take_turns
from speechkit.audio.reading import read_audio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_corpus_arguments(parser)
    parser.add_argument("lm", type=Path)
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--beams", type=int, nargs="+", default=[8, 32, 100])
    parser.add_argument("--peer-weights", nargs="+", default=["0.5 1.5"], help="alpha and beta")
    arguments = parser.parse_args()
    corpus, model, lm = read_corpus(arguments), speechkit.load(arguments.model).model, arguments.lm.resolve()
    encoded = zip(*model.encoder([read_audio(path) for path in corpus.paths]), strict=True)
    outputs = [logits[:length].float().log_softmax(1).numpy() for logits, length in encoded]
    modes = [f"beam {size}" for size in arguments.beams]
    systems = [
        (sys.executable, "speechkit CTC search", lm, "defaults", modes),
        *((PEERS / "pyctcdecode/bin/python", "pyctcdecode", lm, it, modes) for it in arguments.peer_weights),
    ]
    with (
        tempfile.NamedTemporaryFile(suffix=".npz") as saved,
        start_workers(systems, arguments.only) as workers,
    ):
        labels = [spelling.decode() for spelling in model.vocabulary.spellings[:-1]]
        np.savez(saved.name, *outputs, labels=json.dumps(labels))
        take_turns(workers, {"path": saved.name}, {"path": saved.name}, corpus, arguments.rounds)


if __name__ == "__main__":
    main()
