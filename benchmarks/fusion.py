"""Word errors and time under several settings of one model, with or without a biasing list an utterance.

python -m benchmarks.fusion LibriSpeech --model facebook/wav2vec2-base-960h --settings "" "lm=4gram.arpa.gz"
python -m benchmarks.fusion LibriSpeech --biasing biasing --settings "weights.hotwords=0" "beam_size=8"

A setting is options as on the command line; commas in a weight's value give a grid. `--biasing` is a folder
with the lists of Le et al. (2021). For another subset or size, lists are drawn from its rare words.
"""

import argparse
import gzip
import json
import random
import shlex
from itertools import product
from pathlib import Path
from time import perf_counter

import jiwer

import speechkit
from benchmarks.corpus import Utterance, utterances, wer
from speechkit.audio.reading import read_audio
from speechkit.cli.overrides import read_options
from speechkit.text.letters import Style, split_words


def plain_words(text: str) -> list[str]:
    return [word.strip("'") for word in split_words(text, Style())]


def biasing_lists(
    folder: Path, subset: str, corpus: list[Utterance], size: int, kind: str
) -> list[list[str]]:
    """Each utterance's rare words and `size` distractors. Of the `kind` "shared", one list for all of them;
    of the kind "unspoken", one list of distractors alone."""
    published = folder / f"{subset}.lists.tsv"
    if published.exists() and (size, kind) == (100, "own"):
        rows = {row[0]: row[3] for row in (line.split("\t") for line in published.read_text().splitlines())}
        return [json.loads(rows[item.path.stem]) for item in corpus]
    common = set((folder / "common_words_5k.txt").read_text().split())
    spoken = [sorted(set(item.text.lower().split()) - common) for item in corpus]
    everything = {word for words in spoken for word in words}
    rare = [
        word
        for word in gzip.decompress((folder / "rare_words.txt.gz").read_bytes()).decode().split()
        if word not in everything
    ]
    rng = random.Random(0)
    if kind == "own":
        return [words + rng.sample(rare, size) for words in spoken]
    return [(sorted(everything) if kind == "shared" else []) + rng.sample(rare, size)] * len(corpus)


def split_errors(references: list[str], texts: list[str], lists: list[list[str]]) -> tuple[float, float]:
    """The WER of words outside each utterance's list, and of those in it."""
    errors, words = [0, 0], [0, 0]
    for reference, text, phrases in zip(references, texts, map(set, lists), strict=True):
        said, heard = plain_words(reference), plain_words(text)
        for word in said:
            words[word in phrases] += 1
        for chunk in jiwer.process_words(" ".join(said), " ".join(heard)).alignments[0]:
            wrong = (
                heard[chunk.hyp_start_idx : chunk.hyp_end_idx]
                if chunk.type == "insert"
                else said[chunk.ref_start_idx : chunk.ref_end_idx]
            )
            for word in wrong if chunk.type != "equal" else ():
                errors[word in phrases] += 1
    return 100 * errors[0] / words[0], 100 * errors[1] / max(1, words[1])


def expand(setting: str) -> list[list[str]]:
    pairs = (word.split("=", 1) for word in shlex.split(setting))
    choices = [
        [f"{key}={it}" for it in (value.split(",") if key.startswith(("weights.", "beam_size")) else [value])]
        for key, value in pairs
    ]
    return list(map(list, product(*choices)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("librispeech", type=Path)
    parser.add_argument("--subset", default="dev-other")
    parser.add_argument("--every", type=int, default=1, help="take every n-th utterance")
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--settings", nargs="+", default=[""])
    parser.add_argument("--biasing", type=Path)
    parser.add_argument("--distractors", type=int, default=100)
    parser.add_argument("--lists", choices=["own", "shared", "unspoken"], default="own")
    parser.add_argument("--cache", type=Path, help="a folder for the encoder's output")
    arguments = parser.parse_args()

    corpus = utterances(arguments.librispeech, arguments.subset)[:: arguments.every]
    clips, references = [read_audio(item.path) for item in corpus], [item.text for item in corpus]
    asr = speechkit.load(arguments.model, language="en", cache=arguments.cache)
    lists, hotwords = None, {}
    if arguments.biasing:
        lists = biasing_lists(
            arguments.biasing, arguments.subset, corpus, arguments.distractors, arguments.lists
        )
        hotwords = {"hotwords": lists if arguments.lists == "own" else lists[0]}
    print(f"{arguments.model}, {len(corpus)} utterances of {arguments.subset}\n")
    print("| setting | WER | other words | listed words | search s | all s |\n" + "|---" * 6 + "|")
    for overrides in (each for setting in arguments.settings for each in expand(setting)):
        options = read_options(overrides, None)
        asr.transcribe(clips[0], **options)  # loads an LM
        started = perf_counter()
        transcripts = asr.transcribe(clips, **hotwords | options)
        seconds, texts = perf_counter() - started, [transcript.text for transcript in transcripts]
        split = (
            " | ".join(f"{rate:.2f}" for rate in split_errors(references, texts, lists)) if lists else " | "
        )
        searching = sum(transcript.timings["search"] for transcript in transcripts)
        name = " ".join(Path(word).name for word in overrides)
        print(
            f"| {name} | {wer(references, texts):.2f} | {split} | {searching:.2f} | {seconds:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
