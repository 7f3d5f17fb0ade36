"""How far thinned padding moves the decoder's distribution from fp32's, beside how far bf16 moves it.

python -m benchmarks.padding path/to/LibriSpeech --model openai/whisper-base
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

import speechkit
from benchmarks.corpus import utterances
from speechkit.audio.reading import read_audio
from speechkit.models.whisper.model import Whisper
from speechkit.scorers.attention import AttentionScorer


@torch.inference_mode()
def forced_log_probs(model: Whisper, samples: torch.Tensor, tokens: list[int]) -> torch.Tensor:
    """The distribution before each of `tokens` and after the last: [tokens + 1, vocabulary]."""
    words = model.vocabulary
    task = [words.languages["en"], words.tasks["transcribe"]] if model.multilingual else []
    scorer = AttentionScorer(model.decoder)
    state = scorer.init_state(
        replace(model.encode([samples]), prompts=[[words.start, *task, words.no_timestamps]])
    )
    steps = [scorer.score(state, None)]
    for token in tokens:
        step = (torch.tensor([value], device=model.backend.device) for value in (0, token, True))
        state = scorer.select_state(state, speechkit.Selection(*step, utterances=[0]))
        steps.append(scorer.score(state, None))
    return torch.cat(steps)


def divergence(exact: torch.Tensor, other: torch.Tensor) -> float:
    """Mean Kullback-Leibler divergence, in nats a token."""
    return (exact.exp() * (exact - other)).sum(1).mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("librispeech", type=Path)
    parser.add_argument("--subset", default="test-other")
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--clips", type=int, default=20)
    arguments = parser.parse_args()

    corpus = utterances(arguments.librispeech, arguments.subset)
    clips = [read_audio(item.path)[:480_000] for item in corpus[:: len(corpus) // arguments.clips]]
    clips = clips[: arguments.clips]
    fast = speechkit.load(arguments.model, language="en", without_timestamps=True, temperature=0)
    tokens = [transcript.tokens for transcript in fast.transcribe(clips)]

    def log_probs(precision: str, stride: int) -> torch.Tensor:
        model = speechkit.load(arguments.model, precision=precision, padding_stride=stride).model
        return torch.cat([forced_log_probs(model, *pair) for pair in zip(clips, tokens, strict=True)])

    exact = log_probs("fp32", 1)
    thinned, rounded = (divergence(exact, log_probs(*setting)) for setting in [("fp32", 4), ("bf16", 1)])
    print(f"| {arguments.model} | {len(exact)} | {thinned:.5f} | {rounded:.5f} |")


if __name__ == "__main__":
    main()
