"""How many word starts and ends lie within 200 ms of the truth, on what benchmarks.splice made.

python -m benchmarks.word_times spliced/test openai/whisper-base beam_size=5
"""

import argparse
import json
from pathlib import Path

from rapidfuzz.distance import Levenshtein

import speechkit
from speechkit.cli.overrides import read_options
from speechkit.experiments.scoring.normalizers import basic


def edge_errors(
    truth: list[tuple[str, float, float]], words: list[speechkit.Word]
) -> list[tuple[float, float]]:
    """Of the start and the end of each word that was recognised."""
    edits = Levenshtein.editops([text for text, _, _ in truth], [basic(word.text) for word in words])
    pairs = [
        (truth[block.a + at], words[block.b + at])
        for block in edits.as_matching_blocks()
        for at in range(block.size)
    ]
    return [(word.start - start, word.end - end) for (_, start, end), word in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model")
    parser.add_argument("options", nargs="*")
    parser.add_argument("--align", action="store_true", help="force-align the true text")
    arguments = parser.parse_args()
    asr = speechkit.load(arguments.model, **read_options(arguments.options, None))
    paths = sorted(arguments.folder.glob("*.wav"))
    truths = [json.loads(path.with_suffix(".json").read_text()) for path in paths]
    texts = [" ".join(text for text, _, _ in truth) for truth in truths]
    results = list(map(asr.align, paths, texts)) if arguments.align else asr.transcribe(paths)
    errors = [
        pair for truth, it in zip(truths, results, strict=True) for pair in edge_errors(truth, it.words)
    ]
    starts, ends = (sum(abs(error) <= 0.2 for error in own) / len(own) for own in zip(*errors, strict=True))
    print(f"{len(errors)} words: {starts:.1%} of starts and {ends:.1%} of ends within 200 ms")


if __name__ == "__main__":
    main()
