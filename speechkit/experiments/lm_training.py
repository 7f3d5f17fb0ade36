"""Training an RNN language model, in a folder that always holds the best model so far.

Axes: N rows, L tokens, V tokens of the vocabulary.
"""

import json
import math
import os
import random
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from time import monotonic
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from speechkit.errors import DataError, OptionError, first_line
from speechkit.experiments.lm_options import LMOptions
from speechkit.experiments.lm_text import IGNORED, Corpus, read_lines, train_pieces
from speechkit.files import write_whole
from speechkit.models.lm.rnn import FORMAT_VERSION, MODEL_TYPE
from speechkit.models.loading import load_vocabulary
from speechkit.nn.backend import Backend
from speechkit.text.vocabulary import Vocabulary

_EMBEDDING_SIZE = 128
_WARM_UP = 0.02  # of the run
_CHECKS = 10  # held-out scores, each with a checkpoint, in a run
_SECONDS_BETWEEN_CHECKS = 300
_RESUME_FILE = "training.safetensors"
_FREE_OPTIONS = ("epochs", "minutes", "device", "threads")  # may differ when a run is resumed


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    done: float = 0.0
    """The share of the epochs or of the minutes, whichever is greater."""
    perplexity: float = math.inf
    """The lowest so far on the held-out lines, a token; `word_perplexity` is the same a word."""
    word_perplexity: float = math.inf


class Network(nn.Module):
    def __init__(self, tokens: int, options: LMOptions) -> None:
        super().__init__()
        self.embedding = nn.Embedding(tokens, _EMBEDDING_SIZE)
        between = options.dropout if options.layers > 1 else 0.0
        cell = nn.LSTM if options.cell == "lstm" else nn.GRU
        self.rnn = cell(_EMBEDDING_SIZE, options.size, options.layers, batch_first=True, dropout=between)
        self.dropout = nn.Dropout(options.dropout)
        self.output = nn.Linear(options.size, tokens)

    def forward(self, tokens: Tensor) -> Tensor:
        """[N, L] -> logits [N, L, V]"""
        logits: Tensor = self.output(self.dropout(self.rnn(self.embedding(tokens))[0]))
        return logits


def train_lm(
    text: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    report: Callable[[Progress], None] = lambda progress: None,
    **options: Any,
) -> Progress:
    """Trains on the lines of one or more files, or resumes the run in `out`. `report` is called each step.

    speechkit.train_lm("books.txt.gz", "lm", model="facebook/wav2vec2-base-960h", minutes=10)
    """
    checked, folder = LMOptions.checked(options), Path(out).expanduser()
    lines = read_lines(
        [Path(path).expanduser() for path in ([text] if isinstance(text, str | os.PathLike) else text)]
    )
    if checked.threads:
        torch.set_num_threads(checked.threads)
    recipe = {name: value for name, value in asdict(checked).items() if name not in _FREE_OPTIONS}
    recipe["text"] = zlib.crc32("\n".join(lines).encode())
    resumed = _read_run(folder, recipe)

    vocabulary: Vocabulary
    if checked.model:
        vocabulary, pieces_model = load_vocabulary(checked.model), None
    else:
        vocabulary, pieces_model = train_pieces(lines, checked.vocab_size or 0)
    run = _Run(Corpus.of(lines, vocabulary), checked, folder, recipe)
    try:
        if resumed:
            run.restore(*resumed)
        folder.mkdir(parents=True, exist_ok=True)
        run.save()
        _describe(folder, checked, vocabulary, pieces_model)
        run.train(report)
    except OSError as error:
        raise DataError(f"{folder}: {error.strerror}") from error
    return run.progress


class _Run:
    def __init__(self, corpus: Corpus, options: LMOptions, folder: Path, recipe: dict[str, Any]) -> None:
        self.corpus, self.options, self.folder, self.recipe = corpus, options, folder, recipe
        self.backend = Backend.choose(options.device)
        self.progress = Progress()
        torch.manual_seed(options.seed)
        self.network = Network(corpus.vocabulary.size, options).to(self.backend.device)
        self.optimiser = torch.optim.AdamW(self.network.parameters(), betas=(0.9, 0.98), fused=True)
        # A small text needs many steps more than it needs large ones.
        characters = min(options.batch_characters, sum(map(len, corpus.training)) // 50)
        self.batches = corpus.batches(corpus.training, characters)

    def train(self, report: Callable[[Progress], None]) -> None:
        progress, steps = self.progress, self.options.epochs * len(self.batches)
        started, checked = monotonic() - progress.seconds, (progress.done, progress.seconds)
        order: list[list[str]] = []
        try:
            while True:
                progress.done = min(
                    1.0, max(progress.step / steps, progress.seconds / 60 / self.options.minutes)
                )
                is_due = (
                    progress.done - checked[0] >= 1 / _CHECKS
                    or progress.seconds - checked[1] >= _SECONDS_BETWEEN_CHECKS
                )
                if is_due or progress.done == 1:
                    self._check()
                    checked = progress.done, progress.seconds
                report(progress)
                if progress.done == 1:
                    return
                epoch, place = divmod(progress.step, len(self.batches))
                if not place or not order:
                    order = random.Random(f"{self.options.seed} {epoch}").sample(
                        self.batches, len(self.batches)
                    )
                self._step(order[place])
                progress.step, progress.seconds = progress.step + 1, monotonic() - started
        except KeyboardInterrupt:
            self.save()
            raise

    def _step(self, batch: list[str]) -> None:
        done = self.progress.done
        for group in self.optimiser.param_groups:
            group["lr"] = self.options.learning_rate * min(0.05 + done / _WARM_UP, 1.0, 2 * (1 - done))
        self.optimiser.zero_grad()
        loss, tokens = self._loss(batch)
        (loss / tokens).backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self.optimiser.step()

    def _loss(self, batch: list[str]) -> tuple[Tensor, int]:
        """Its sum, and the tokens that it is over."""
        inputs, targets = self.corpus.tokens(batch)
        device = self.backend.device
        with torch.autocast(device.type, torch.bfloat16, enabled=self.backend.precision == "bf16"):
            logits = self.network(inputs.to(device))
        loss = F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten().to(device), reduction="sum")
        return loss, int((targets != IGNORED).sum())

    @torch.no_grad()
    def _check(self) -> None:
        self.network.eval()
        held_out = self.corpus.held_out
        losses, counts = zip(
            *map(self._loss, self.corpus.batches(held_out, self.options.batch_characters)), strict=True
        )
        self.network.train()
        loss, words = sum(map(float, losses)), sum(len(line.split()) + 1 for line in held_out)
        if not math.isfinite(loss):
            raise DataError(f"{self.folder}: training diverged; start anew with a lower learning_rate")
        if (perplexity := math.exp(min(loss / sum(counts), 700))) < self.progress.perplexity:
            self.progress.perplexity, self.progress.word_perplexity = (
                perplexity,
                math.exp(min(loss / words, 700)),
            )
            write_whole(self.folder / "model.safetensors", save(self._weights()))
        self.save()

    def _weights(self) -> dict[str, Tensor]:
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.network.state_dict().items()}

    def save(self) -> None:
        moments = self.optimiser.state_dict()["state"]
        tensors = {
            f"{index}/{name}": value.cpu() for index, own in moments.items() for name, value in own.items()
        }
        notes = {"recipe": json.dumps(self.recipe), "progress": json.dumps(asdict(self.progress))}
        write_whole(self.folder / _RESUME_FILE, save(self._weights() | tensors, notes))

    def restore(self, tensors: dict[str, Tensor], progress: Progress) -> None:
        self.progress, state = progress, self.optimiser.state_dict()
        for key in [key for key in tensors if "/" in key]:
            index, name = key.split("/")
            state["state"].setdefault(int(index), {})[name] = tensors.pop(key)
        self.network.load_state_dict(tensors)
        self.optimiser.load_state_dict(state)


def _read_run(folder: Path, recipe: dict[str, Any]) -> tuple[dict[str, Tensor], Progress] | None:
    """The run to resume, if there is one. Anything else in `folder` is refused, never overwritten."""
    if not (folder / _RESUME_FILE).is_file():
        if folder.is_file() or (folder.is_dir() and any(it.suffix != ".partial" for it in folder.iterdir())):
            raise OptionError(f"out={folder} is not empty, and holds no run to resume")
        return None
    try:
        with safe_open(folder / _RESUME_FILE, "pt") as file:
            notes, names = file.metadata(), file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except SafetensorError as error:
        raise DataError(f"{folder / _RESUME_FILE}: {first_line(error)}") from error
    for name, value in json.loads(notes["recipe"]).items():
        if recipe.get(name) != value:
            was = "other text" if name == "text" else f"{name}={value}"
            raise OptionError(
                f"out={folder} holds a run with {was}; give the same to resume it, or another out"
            )
    return tensors, Progress(**json.loads(notes["progress"]))


def _describe(folder: Path, options: LMOptions, vocabulary: Vocabulary, pieces_model: bytes | None) -> None:
    config = {"model_type": MODEL_TYPE, "format_version": FORMAT_VERSION, "end": vocabulary.end}
    config |= {name: getattr(options, name) for name in ("cell", "layers", "size")}
    pieces = [spelling.decode(errors="surrogateescape") for spelling in vocabulary.spellings]
    write_whole(folder / "config.json", json.dumps(config, indent=2).encode())
    write_whole(folder / "vocabulary.json", json.dumps({"pieces": pieces}).encode())
    if pieces_model:
        write_whole(folder / "tokenizer.model", pieces_model)
