"""WER at each precision, and its gap to fp32 with a paired bootstrap interval.

python -m benchmarks.accuracy path/to/LibriSpeech --subsets dev-clean dev-other test-other
"""

import argparse
from pathlib import Path

import speechkit
from benchmarks.corpus import utterances, wer, wer_gap_interval


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("librispeech", type=Path)
    parser.add_argument("--subsets", nargs="+", default=["dev-clean", "dev-other", "test-other"])
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--beams", type=int, nargs="+", default=[1, 5], help="1 is greedy")
    parser.add_argument("--precisions", nargs="+", default=["auto", "int8"])
    arguments = parser.parse_args()

    corpus = [item for subset in arguments.subsets for item in utterances(arguments.librispeech, subset)]
    references = [item.text for item in corpus]
    print(f"{arguments.model}, {len(corpus)} utterances\n")
    print("| beam | precision | WER | gap to fp32 | 95% interval |\n" + "|---" * 5 + "|")
    for beam in arguments.beams:
        texts = {}
        for precision in ["fp32", *arguments.precisions]:
            asr = speechkit.load(arguments.model, precision=precision, language="en")
            transcripts = asr.transcribe([item.path for item in corpus], beam_size=beam if beam > 1 else None)
            texts[precision] = [transcript.text for transcript in transcripts]
            rate, exact = wer(references, texts[precision]), wer(references, texts["fp32"])
            low, high = wer_gap_interval(references, texts["fp32"], texts[precision])
            gap = f"{rate - exact:+.2f} | {low:+.2f} to {high:+.2f}"
            print(f"| {beam} | {precision} | {rate:.2f} | {gap} |", flush=True)


if __name__ == "__main__":
    main()
