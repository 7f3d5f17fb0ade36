"""The vocabulary of a CTC or transducer model: characters or word pieces."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_CONTROL = re.compile(r"<[^<>\s]+>|\[(PAD|UNK)\]")
# Byte-level tokenizers show these bytes as themselves, and the others as the characters from 256 on.
_SHOWN = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _SHOWN]
_BYTE_LEVEL = {256 + place: byte for place, byte in enumerate(_HIDDEN)}


class PieceVocabulary:
    """Token i is `pieces[i]`. A space or "▁" starts a word, and a piece such as "<unk>" has no text.

    The pieces include the blank. `tokenize` is the model's own tokenizer; by default the longest piece wins.
    Unless one of the pieces is the `end`, a token is added for it.
    """

    def __init__(
        self,
        pieces: Iterable[str | bytes],
        tokenize: Callable[[str], list[int]] | None = None,
        end: int | None = None,
    ) -> None:
        spellings = tuple(piece if isinstance(piece, bytes) else _spell(piece) for piece in pieces)
        self.spellings = (*spellings, b"") if end is None else spellings
        self.size = len(self.spellings)
        self.end = self.size - 1 if end is None else end
        self._tokenize = tokenize or self._longest_match
        self._tokens = {spelling: token for token, spelling in reversed(list(enumerate(self.spellings)))}
        self._marks_first_word = any(piece[:1] == b" " and piece[1:] for piece in self.spellings)

    def encode(self, text: str) -> list[int]:
        """Leaves out what the pieces cannot spell."""
        return [token for token in self._tokenize(text.strip()) if self.spellings[token]]

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(b"".join([self.spellings[token] for token in tokens]).decode(errors="ignore").split())

    def _longest_match(self, text: str) -> list[int]:
        spelled = (" " * self._marks_first_word + " ".join(text.split())).encode() if text else b""
        return [self._tokens[piece] for piece in self._any_piece.findall(spelled)]

    @cached_property
    def _any_piece(self) -> re.Pattern[bytes]:
        return re.compile(
            b"|".join(map(re.escape, sorted(filter(None, self._tokens), key=len, reverse=True)))
        )


def byte_level_spelling(piece: str) -> bytes:
    """The bytes of a piece in GPT-2's alphabet."""
    return piece.translate(_BYTE_LEVEL).encode("latin-1")


def _spell(piece: str) -> bytes:
    if byte := _BYTE.fullmatch(piece):
        return bytes.fromhex(byte[1])
    return b"" if _CONTROL.fullmatch(piece) else piece.replace(WORD_START, " ").encode()
