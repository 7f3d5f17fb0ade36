"""LibriSpeech utterances, and word errors on them."""

import random
from pathlib import Path
from typing import NamedTuple

import jiwer
from whisper_normalizer.english import EnglishTextNormalizer

_normalise = EnglishTextNormalizer()


class Utterance(NamedTuple):
    path: Path
    text: str


def utterances(librispeech: Path, subset: str) -> list[Utterance]:
    """A split such as "dev-other", or the ids listed in `subset`.txt beside the splits."""
    listing = librispeech / f"{subset}.txt"
    found = {}
    for transcripts in sorted(librispeech.glob(f"{'*' if listing.exists() else subset}/*/*/*.trans.txt")):
        for line in transcripts.read_text().splitlines():
            name, text = line.split(" ", 1)
            found[name] = Utterance(next(transcripts.parent.glob(f"{name}.*")), text)
    if not found:
        raise SystemExit(f"{librispeech}: no utterances of {subset}")
    return [found[name] for name in (listing.read_text().split() if listing.exists() else found)]


def word_errors(reference: str, hypothesis: str) -> tuple[int, int]:
    """Errors and reference words, after Whisper's English normaliser."""
    counts = jiwer.process_words(_normalise(reference), _normalise(hypothesis))
    wrong = counts.substitutions + counts.deletions
    return wrong + counts.insertions, wrong + counts.hits


def wer(references: list[str], hypotheses: list[str]) -> float:
    """Pooled, in percent."""
    errors, words = zip(*map(word_errors, references, hypotheses), strict=True)
    return 100 * sum(errors) / sum(words)


def wer_gap_interval(references: list[str], baseline: list[str], other: list[str]) -> tuple[float, float]:
    """The 95% paired bootstrap interval of `other`'s WER minus `baseline`'s, in points."""
    pairs = zip(map(word_errors, references, baseline), map(word_errors, references, other), strict=True)
    rows = [(after - before, words) for (before, words), (after, _) in pairs]
    rng = random.Random(0)
    samples = (rng.choices(rows, k=len(rows)) for _ in range(2000))
    gaps = sorted(100 * sum(gap for gap, _ in sample) / sum(n for _, n in sample) for sample in samples)
    return gaps[50], gaps[-51]
