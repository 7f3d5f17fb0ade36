"""Reading an ARPA file a block of lines at a time, so that only the table's own tensors are kept."""

import gzip
import math
import re
import zlib
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechkit.errors import ModelError, first_line
from speechkit.scorers.ngram.table import MULTIPLIER, HashIndex, NGramTable, word_keys

_BLOCK_BYTES = 2**20
_LONGEST_PREAMBLE = 2**16
_MAX_ORDER = 32
_HEADING = re.compile(rb"^[ \t]*\\(?:(\d+)-grams:|(end)\\)[ \t\r]*$", re.IGNORECASE | re.MULTILINE)
_SUFFIXES = (".arpa", ".gz", ".lm", ".bin", ".binary")
_MARKS = (b"<s>", b"</s>", b"<unk>")


class _Entries(NamedTuple):
    hashes: Tensor
    log_probs: Tensor
    back_offs: Tensor


class _Malformed(Exception):
    pass


def is_arpa(name: str) -> bool:
    """Whether it names an n-gram's file, and not some other kind of language model."""
    path = Path(name).expanduser()
    return path.suffix != ".pth" and (
        path.is_file() or (path.suffix.lower() in _SUFFIXES and not path.is_dir())
    )


def read_arpa(path: Path) -> NGramTable:
    """Plain or gzipped. Without an entry for <unk>, an unknown word scores as the rarest known one."""
    try:
        with path.open("rb") as raw:
            return _Reader(gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw).read()
    except (_Malformed, EOFError, zlib.error, OSError) as error:
        raise ModelError(
            f"lm {str(path)!r}: {getattr(error, 'strerror', None) or first_line(error)}"
        ) from error


class _Reader:
    def __init__(self, file: IO[bytes] | gzip.GzipFile) -> None:
        self._file = file
        self._line = 1
        self._words: dict[bytes, int] = {}
        self._spellings: dict[bytes, int] = {}  # as in the file, which may write <UNK>
        self._keys = torch.empty(0, dtype=torch.long)
        self._unigrams = torch.empty(0)

    def read(self) -> NGramTable:
        declared, start = self._read_header()
        parts: list[_Entries] = []
        counts = dict.fromkeys(declared, 0)
        unigram_blocks: list[tuple[int, bytes]] = []
        for order, line, block in self._sections(start):
            if order == 1:
                unigram_blocks.append((line, block))
                continue
            if not self._words:
                counts[1] = self._read_unigrams(unigram_blocks, parts)
            if order:
                parts.append(self._read_ngrams(block, order, line))
                counts[order] = counts.get(order, 0) + len(parts[-1].hashes)
        for order, count in counts.items():
            if count != declared.get(order, 0):
                raise _Malformed(
                    f"it has {count} {order}-grams, but its header says {declared.get(order, 0)}"
                )

        columns = [list(column) for column in zip(*parts, strict=True)]
        parts.clear()
        hashes, places = torch.cat(columns.pop(0)).sort()
        if (hashes[1:] == hashes[:-1]).any():
            raise _Malformed("it lists an n-gram twice")
        log_probs, back_offs = (torch.cat(columns.pop(0))[places] for _ in range(2))
        start_word, end, unknown = (self._words[mark] for mark in _MARKS)
        return NGramTable(
            order=max(declared),
            words=list(self._words),
            word_keys=self._keys,
            unigrams=self._unigrams,
            start=start_word,
            end=end,
            unknown=unknown,
            index=HashIndex.of(hashes),
            log_probs=log_probs,
            back_offs=back_offs,
        )

    def _read_header(self) -> tuple[dict[int, int], bytes]:
        """The count of each order, and the text that was read past them."""
        text = self._file.read(_LONGEST_PREAMBLE)
        if text.startswith(b"mmap lm "):
            raise _Malformed("a KenLM binary is not supported; give its ARPA file, plain or gzipped")
        first = _HEADING.search(text)
        pairs = re.findall(rb"(?im)^\s*ngram\s+(\d+)\s*=\s*(\d+)", text[: first.start()] if first else b"")
        if not first or not pairs:
            raise _Malformed(
                "not an ARPA file in UTF-8: it does not start with \\data\\ and its n-gram counts"
            )
        declared = {int(order): int(count) for order, count in pairs}
        if max(declared) > _MAX_ORDER or not declared.get(1):
            raise _Malformed(f"it must have unigrams, and an order of at most {_MAX_ORDER}")
        self._line += text.count(b"\n", 0, first.start())
        return declared, text[first.start() :]

    def _sections(self, start: bytes) -> Iterator[tuple[int, int, bytes]]:
        """Blocks of entries with their order and first line; and at the end, order 0."""
        order = 0
        while block := start + self._file.read(_BLOCK_BYTES) + (rest := self._file.readline(_BLOCK_BYTES)):
            if len(rest) == _BLOCK_BYTES:
                raise _Malformed(f"a line after line {self._line} is over {_BLOCK_BYTES} bytes long")
            start, position = b"", 0
            for heading in [*(_HEADING.finditer(block) if b"\\" in block else ()), None]:
                entries = block[position : heading.start() if heading else None]
                if entries.strip():
                    yield order, self._line, entries
                self._line += entries.count(b"\n")
                if heading and heading[2]:
                    yield 0, self._line, b""
                    return
                if heading:
                    order, position = int(heading[1]), heading.end()
        raise _Malformed("it is truncated: \\end\\ is missing")

    def _read_unigrams(self, blocks: list[tuple[int, bytes]], parts: list[_Entries]) -> int:
        """Returns how many the file lists. The three marks are added where it lacks them."""
        if not blocks:
            raise _Malformed("it has no unigrams")
        fields, log_probs, back_offs = _parse(b"".join(block for _, block in blocks), 1, blocks[0][0])
        listed = fields[:, 0].tolist()
        self._words = {word: index for index, word in enumerate(listed)}
        if len(self._words) < len(listed):
            twice = next(word for index, word in enumerate(listed) if self._words[word] != index)
            raise _Malformed(f"it lists the word {twice.decode(errors='replace')!r} twice")
        self._spellings = dict(self._words)
        self._words = {
            word.lower() if word.lower() in _MARKS and word.lower() not in self._words else word: index
            for word, index in self._words.items()
        }
        rarest = float(log_probs[log_probs > -98 * math.log(10)].min())  # -99 stands for "never"
        missing = [mark for mark in _MARKS if mark not in self._words]
        self._words |= {mark: len(listed) + index for index, mark in enumerate(missing)}
        self._unigrams = torch.cat(
            [log_probs, torch.tensor([rarest * (mark == b"<unk>") for mark in missing])]
        )
        self._keys = word_keys(len(self._words))
        parts.append(_Entries(self._keys, self._unigrams, torch.cat([back_offs, torch.zeros(len(missing))])))
        return len(listed)

    def _read_ngrams(self, block: bytes, order: int, line: int) -> _Entries:
        fields, log_probs, back_offs = _parse(block, order, line)
        words = np.fromiter(map(self._spellings.get, fields.flat, repeat(-1)), np.int64, fields.size).reshape(
            fields.shape
        )
        if (words < 0).any():
            entry, column = np.argwhere(words < 0)[0]
            word = fields[entry, column].decode(errors="replace")
            raise _Malformed(f"line {_line_of(block, entry, line)}: {word!r} is not among the unigrams")
        hashes = torch.zeros(len(words), dtype=torch.long)
        for keys in self._keys[torch.from_numpy(words)].T:
            hashes = keys.add(hashes, alpha=MULTIPLIER)
        return _Entries(hashes, log_probs, back_offs)


def _parse(block: bytes, order: int, line: int) -> tuple[np.ndarray, Tensor, Tensor]:
    """The words [entries, order] of a block, and its log-probabilities and back-offs in nats."""
    counts = np.fromiter(map(len, map(bytes.split, block.split(b"\n"))), np.int64)
    counts = counts[counts > 0]
    if (wrong := (counts != order + 1) & (counts != order + 2)).any():
        expected = f"a log-probability, {order} word{'s' * (order > 1)} and perhaps a back-off"
        raise _Malformed(f"line {_line_of(block, int(wrong.argmax()), line)}: expected {expected}")
    fields = np.fromiter(block.split(), object)
    starts, backs_off = counts.cumsum() - counts, counts == order + 2
    texts = np.stack([fields[starts], np.where(backs_off, fields[starts + counts - 1], b"0")], axis=1)
    with np.errstate(over="ignore"):
        try:
            numbers = np.fromiter(map(float, texts.flat), np.float32, texts.size).reshape(-1, 2)
        except ValueError:
            numbers = np.fromiter(map(_number_or_nan, texts.flat), np.float32).reshape(-1, 2)
    if not (valid := (numbers < np.inf).all(1) & (numbers[:, 0] <= 1e-3)).all():
        entry = int(valid.argmin())
        shown = b" and ".join(texts[entry, : 1 + backs_off[entry]]).decode(errors="replace")
        raise _Malformed(f"line {_line_of(block, entry, line)}: expected logs of probabilities, not {shown}")
    log_probs, back_offs = torch.from_numpy(numbers).clamp(min=-99).T.contiguous().mul_(math.log(10))
    return fields[starts[:, None] + np.arange(1, order + 1)], log_probs, back_offs


def _number_or_nan(text: bytes) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _line_of(block: bytes, entry: int, first: int) -> int:
    return [number for number, text in enumerate(block.split(b"\n"), first) if text.strip()][entry]
