"""The text that a language model trains on, and its tokens.

Axes: N rows, L tokens.
"""

import io
import random
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from speechkit.errors import DataError, first_line
from speechkit.experiments.data.lines import numbered_lines
from speechkit.text.letters import Style, has_both_cases, split_words
from speechkit.text.pieces import PieceVocabulary
from speechkit.text.vocabulary import Vocabulary

IGNORED = -100

_LONGEST_LINE = 1000  # characters; longer lines are split at spaces
_HELD_OUT_LINES = 1000
_SAMPLE_LINES = 2000


def read_lines(paths: Sequence[Path]) -> list[str]:
    """The lines that hold text, from UTF-8 files that are plain or, if named .gz, gzipped."""
    whole = (line for path in paths for _, line in numbered_lines(path, longest=sys.maxsize - 1))
    lines = [part for line in whole for part in _split_long(" ".join(line.split()))]
    if len(lines) < 2:
        raise DataError(f"{paths[0]}: training needs at least two lines of text, one of them to hold out")
    return lines


def _split_long(line: str) -> Iterator[str]:
    start = 0
    while len(line) - start > _LONGEST_LINE:
        space = line.rfind(" ", start + 1, start + _LONGEST_LINE)
        stop = space if space > 0 else start + _LONGEST_LINE
        yield line[start:stop].strip()
        start = stop
    if line:
        yield line[start:].strip()


def train_pieces(lines: Sequence[str], size: int) -> tuple[PieceVocabulary, bytes]:
    """A SentencePiece vocabulary of up to `size` pieces, and its model file."""
    import sentencepiece

    file = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines[:: 1 + len(lines) // 200_000]),
            model_writer=file,
            vocab_size=size,
            hard_vocab_limit=False,
            model_type="bpe",
            bos_id=-1,
            eos_id=-1,
            character_coverage=1.0,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise DataError(f"vocab_size={size}: {first_line(error).rpartition('] ')[2]}") from error
    model = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
    return PieceVocabulary(map(model.id_to_piece, range(len(model))), model.encode), file.getvalue()


@dataclass(frozen=True)
class Corpus:
    """Lines in the vocabulary's letter case. They become tokens a batch at a time."""

    vocabulary: Vocabulary
    training: list[str]
    held_out: list[str]

    @classmethod
    def of(cls, lines: list[str], vocabulary: Vocabulary) -> "Corpus":
        pieces = vocabulary.spellings
        if not has_both_cases(pieces):
            lines = list(map(str.upper if any(map(bytes.isupper, pieces)) else str.lower, lines))
        elif all(line.isupper() for line in lines[:_SAMPLE_LINES]):  # a cased model hardly ever writes so
            lines = list(map(str.lower, lines))
        if not any(b"-" in piece for piece in pieces):
            lines = [line.replace("-", " ") for line in lines]
        random.Random(0).shuffle(lines)
        held = max(1, min(_HELD_OUT_LINES, len(lines) // 20))
        corpus = cls(vocabulary, lines[held:], lines[:held])
        corpus._check_spelling()
        return corpus

    def _check_spelling(self) -> None:
        sample = self.training[:_SAMPLE_LINES]
        spelled = [self.vocabulary.decode(self._encode(line)) for line in sample]
        kept, total = (len("".join(split_words(" ".join(lines), Style()))) for lines in (spelled, sample))
        if kept <= total / 2:
            raise DataError(f"the vocabulary can spell only {kept / max(1, total):.0%} of the text's letters")

    def _encode(self, line: str) -> list[int]:
        return self.vocabulary.encode(f" {line}")  # Whisper's sentences start with a space

    def batches(self, lines: Sequence[str], characters: int) -> list[list[str]]:
        """Lines of about one length together, with about that many characters in all."""
        batches: list[list[str]] = [[]]
        for line in sorted(lines, key=len):
            if batches[-1] and (len(batches[-1]) + 1) * len(line) > characters:
                batches.append([])
            batches[-1].append(line)
        return batches

    def tokens(self, batch: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Inputs and targets [N, L]. The end token also starts a line, and padding's target is `IGNORED`."""
        end = self.vocabulary.end
        rows = pad_sequence([torch.tensor([end, *self._encode(line), end]) for line in batch], True, IGNORED)
        return rows[:, :-1].clamp(min=0), rows[:, 1:]
