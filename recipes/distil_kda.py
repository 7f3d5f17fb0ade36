"""Distils a KDA prediction network from a transducer's own, on text alone, and scores it on speech.

python -m recipes.distil_kda text.txt.gz out/kda --librispeech path/to/LibriSpeech
speechkit transcribe talk.mp3 model=nvidia/parakeet-tdt-0.6b-v3 predictor=out/kda

Axes: N rows, L tokens, H heads, K features a head, J joint features.
"""

import argparse
import gzip
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from rich.progress import track
from torch import Tensor

import speechkit
from benchmarks.corpus import utterances, wer, wer_gap_interval
from speechkit import TransducerModel, TransducerSearch
from speechkit.audio.reading import read_audio
from speechkit.models.transducer.kda import KDAConfig, KDAPredictor
from speechkit.search.transducer import Predictor, PredictorState

ROWS, LENGTH = 32, 64
LEARNING_RATE = 4e-3
NOISE = 0.03  # the share of random tokens, so that the student meets the whole vocabulary
STRONGEST_DECAY = -10.0  # a token's; LENGTH of them still fit float64


def parallel_delta_rule(
    queries: Tensor, keys: Tensor, values: Tensor, log_decays: Tensor, rates: Tensor, memory: Tensor
) -> tuple[Tensor, Tensor]:
    """`delta_rule`'s outputs from an empty memory, as one triangular system. It does not update `memory`."""
    faded = log_decays.clamp(min=STRONGEST_DECAY).double().cumsum(1).transpose(1, 2)  # [N, H, L, K]
    queries, keys, values, rates = (
        part.transpose(1, 2) for part in (queries, keys, values, rates[..., None])
    )
    decay, written = faded.exp(), (keys * (-faded).exp()).mT
    overlaps, reads = (((part * decay) @ written).tril().float() for part in (keys, queries))
    with torch.autocast(queries.device.type, enabled=False):
        updates = torch.linalg.solve_triangular(
            rates * overlaps, rates * values, upper=False, unitriangular=True
        )
        return (reads @ updates).transpose(1, 2), memory


def restyle(line: str, rng: random.Random) -> str:
    """Gives text in one letter case the capitals and punctuation that a cased model writes, at random."""
    words, starts = [], True
    for word in line.lower().split():
        capital = starts or word.partition("'")[0] == "i" or rng.random() < 0.05
        mark = rng.choices(["", ",", ".", "?", "!", ";"], [86, 8, 4, 1, 0.5, 0.5])[0]
        words.append((word.capitalize() if capital else word) + mark)
        starts = mark in (".", "?", "!")
    return " ".join(words).rstrip(",.?!;") + "."


def batches(lines: list[str], model: TransducerModel, seed: int) -> Iterator[Tensor]:
    """Tokens [N, L]: the blank, then random lines."""
    rng, vocabulary = random.Random(seed), model.vocabulary
    is_cased = len({"a", "A"} & {vocabulary.decode([token])[:1] for token in range(vocabulary.end)}) == 2
    labels = [token for token in range(vocabulary.end) if token != model.blank]
    while True:
        rows = [[model.blank] for _ in range(ROWS)]
        for row in rows:
            while len(row) < LENGTH:
                line = rng.choice(lines)
                if line.isupper() or line.islower():
                    line = restyle(line, rng) if is_cased else line.lower()
                tokens = vocabulary.encode(line) or [rng.choice(labels)]
                row += [rng.choice(labels) if rng.random() < NOISE else token for token in tokens]
        yield torch.tensor([row[:LENGTH] for row in rows], device=model.device)


@torch.no_grad()
def unroll(predictor: Predictor, tokens: Tensor) -> Tensor:
    """[N, L] -> [N, L, J]"""
    state, outputs = predictor.init_state(len(tokens)), []
    for column in tokens.T:
        output, state = predictor.step(column, state)
        outputs.append(output)
    return torch.stack(outputs, dim=1).float()


def distil(model: TransducerModel, lines: list[str], steps: int, seed: int = 0, **sizes: int) -> KDAPredictor:
    torch.manual_seed(seed)
    source = batches(lines, model, seed)
    example = unroll(model.predictor, next(source))
    student = KDAPredictor(KDAConfig(model.vocabulary.end, joint_size=example.shape[2], **sizes)).to(
        model.device
    )
    with torch.no_grad():
        student.projection.bias.copy_(example.mean((0, 1)))
        student.projection.weight.mul_(example.std((0, 1))[:, None])
        student.embedding.weight.mul_(0.1)
    optimiser = torch.optim.AdamW(student.parameters(), betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, LEARNING_RATE, steps, pct_start=0.05, cycle_momentum=False
    )
    in_bf16 = model.predictor.init_state(1)[0].dtype == torch.bfloat16
    for _ in track(range(steps), "distilling"):
        tokens = next(source)
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=in_bf16):
            output, _ = student(tokens, student.init_state(len(tokens)), parallel_delta_rule)
        F.mse_loss(output.float(), unroll(model.predictor, tokens)).backward()
        torch.nn.utils.clip_grad_norm_(student.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return student.requires_grad_(False)


@dataclass
class Forgetful:
    """The same network with its memory zeroed before every token, which leaves it the convolutions."""

    network: KDAPredictor
    row_axes = KDAPredictor.row_axes

    def init_state(self, rows: int) -> PredictorState:
        return self.network.init_state(rows)

    def step(self, tokens: Tensor, state: PredictorState) -> tuple[Tensor, PredictorState]:
        return self.network.step(tokens, (torch.zeros_like(state[0]), state[1]))


def evaluate(model: TransducerModel, student: KDAPredictor, librispeech: Path, subsets: list[str]) -> None:
    corpus = [item for subset in subsets for item in utterances(librispeech, subset)]
    networks = {"teacher": model.predictor, "KDA": student, "KDA, memory zeroed": Forgetful(student)}
    search = TransducerSearch(
        predictor=student, joint=model.joint, blank=model.blank, durations=model.durations
    )
    found: dict[str, list[speechkit.Hypothesis]] = {name: [] for name in networks}
    for start in track(range(0, len(corpus), 32), "decoding"):
        encoded = model.encode([read_audio(item.path) for item in corpus[start : start + 32]])
        for name, network in networks.items():
            found[name] += [nbest[0] for nbest in replace(search, predictor=network)(encoded)]

    heard = [torch.tensor([[model.blank, *best.tokens]], device=model.device) for best in found["teacher"]]
    outputs = {name: torch.cat([unroll(it, tokens)[0] for tokens in heard]) for name, it in networks.items()}
    references, texts = (
        [item.text for item in corpus],
        {name: [h.text for h in it] for name, it in found.items()},
    )
    print(f"{len(corpus)} utterances\n")
    print("| network | WER | 95% interval of the gap | WER against the teacher | unexplained variance |")
    print("|---" * 5 + "|")
    for name in networks:
        low, high = wer_gap_interval(references, texts["teacher"], texts[name])
        unexplained = F.mse_loss(outputs[name], outputs["teacher"]) / outputs["teacher"].var(0).mean()
        print(
            f"| {name} | {wer(references, texts[name]):.2f} | {low:+.2f} to {high:+.2f} "
            f"| {wer(texts['teacher'], texts[name]):.2f} | {unexplained:.3f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text", type=Path, help="UTF-8, a sentence a line; gzipped if it ends in .gz")
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="nvidia/parakeet-tdt-0.6b-v3")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--librispeech", type=Path, help="score on its --subsets")
    parser.add_argument("--subsets", nargs="+", default=["dev-clean", "dev-other", "test-other"])
    arguments = parser.parse_args()

    with (gzip.open if arguments.text.suffix == ".gz" else open)(
        arguments.text, "rt", encoding="utf-8-sig"
    ) as file:
        lines = [line.strip() for line in file if line.strip()]
    model = speechkit.load(arguments.model).model
    if not isinstance(model, TransducerModel) or not lines:
        raise SystemExit("this recipe needs a transducer model and some text")
    student = distil(model, lines, arguments.steps)
    student.save(arguments.out)
    if arguments.librispeech:
        evaluate(model, student, arguments.librispeech, arguments.subsets)


if __name__ == "__main__":
    main()
