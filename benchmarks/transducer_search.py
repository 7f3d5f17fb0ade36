"""Times Parakeet TDT's searches beside NeMo's, on the same weights and encoder output. Linux only.

benchmarks/install_peers.sh nvidia/parakeet-tdt-0.6b-v3
python -m benchmarks.transducer_search path/to/LibriSpeech --subset dev-other
"""

import argparse
import sys
import tempfile

import torch

import speechkit
from benchmarks.race import PEERS, add_corpus_arguments, read_corpus, start_workers, take_turns
from speechkit.audio.reading import read_audio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_corpus_arguments(parser)
    parser.add_argument("--model", default="nvidia/parakeet-tdt-0.6b-v3")
    parser.add_argument("--precision", default="bf16", choices=["fp32", "bf16"])
    parser.add_argument("--beams", type=int, nargs="+", default=[1, 4])
    arguments = parser.parse_args()
    corpus = read_corpus(arguments)
    encoded = speechkit.load(arguments.model).model.encode([read_audio(path) for path in corpus.paths])
    systems = [
        (python, name, arguments.model, arguments.precision, ("batch 1", "batch 32"))
        for python, name in [(sys.executable, "speechkit search"), (PEERS / "nemo/bin/python", "NeMo search")]
    ]
    with tempfile.NamedTemporaryFile() as saved, start_workers(systems, arguments.only) as workers:
        outputs = zip(encoded.output, encoded.lengths, strict=True)
        torch.save([output[:length].clone() for output, length in outputs], saved.name)
        for beam in arguments.beams:
            print(f"\n{arguments.model}, beam {beam}")
            job = {"path": saved.name, "beam": beam}
            take_turns(workers, job, job, corpus, arguments.rounds)


if __name__ == "__main__":
    main()
