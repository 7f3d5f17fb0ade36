"""What a search and its scorers know of a model's tokens."""

from collections.abc import Sequence
from typing import Protocol


class Vocabulary(Protocol):
    @property
    def size(self) -> int:
        """The number of columns in a scorer's scores."""

    @property
    def end(self) -> int:
        """The column that ends a sentence. A model without such a token gets one past its last."""

    @property
    def spellings(self) -> Sequence[bytes]:
        """Each token's text in UTF-8, with its leading space; empty for the blank and control tokens."""

    def encode(self, text: str) -> list[int]:
        """The tokens of `text`. Nothing in it is read as a control token."""

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of `tokens`, without control tokens and outer spaces."""


def in_pieces(vocabulary: Vocabulary) -> bool:
    """Whether its tokens are word pieces, and not characters."""
    return any(len(spelling.decode(errors="ignore").strip()) > 2 for spelling in vocabulary.spellings)
