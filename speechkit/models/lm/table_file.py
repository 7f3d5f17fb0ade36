"""An n-gram table as plain tensors, which is how a Core ML bundle holds one."""

from itertools import accumulate, pairwise
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from speechkit.errors import ModelError, first_line
from speechkit.scorers.ngram.table import HashIndex, NGramTable

FORMAT_VERSION = 1
_NUMBERS = ("order", "start", "end", "unknown")
_COLUMNS = ("word_keys", "unigrams", "log_probs", "back_offs")


def table_bytes(table: NGramTable) -> bytes:
    numbers = {"format_version": FORMAT_VERSION, **{name: getattr(table, name) for name in _NUMBERS}}
    return save(
        {
            **{name: torch.tensor(number) for name, number in numbers.items()},
            **{name: getattr(table, name).clone() for name in _COLUMNS},
            **table.index._asdict(),
            "word_bytes": torch.frombuffer(bytearray(b"".join(table.words)), dtype=torch.uint8),
            "word_offsets": torch.tensor([*accumulate(map(len, table.words), initial=0)]),
        }
    )


def read_table(path: Path) -> NGramTable:
    try:
        stored = load_file(path)
        if (found := int(stored["format_version"])) != FORMAT_VERSION:
            raise ValueError(f"its format version is {found}, and this release reads {FORMAT_VERSION}")
        spelled, index = (
            stored["word_bytes"].numpy().tobytes(),
            HashIndex(*map(stored.__getitem__, HashIndex._fields)),
        )
        words = [spelled[start:stop] for start, stop in pairwise(stored["word_offsets"].tolist())]
        order, *marks = (int(stored[name]) for name in _NUMBERS)
        columns = [stored[name] for name in _COLUMNS]
        sizes = [len(words), len(words), len(index.hashes), len(index.hashes)]
        fits = 0 <= index.slots.min() <= index.slots.max() < len(index.hashes) and 0 <= min(marks) <= max(
            marks
        ) < len(words)
        if not (fits and 0 < order < 100 and list(map(len, columns)) == sizes):
            raise ValueError("its tables do not fit each other")
    except (OSError, SafetensorError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise ModelError(
            f"lm {str(path)!r}: not an n-gram table of a bundle ({first_line(error)})"
        ) from error
    return NGramTable(
        order, words, columns[0], columns[1], marks[0], marks[1], marks[2], index, columns[2], columns[3]
    )
