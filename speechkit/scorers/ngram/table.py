"""A back-off n-gram model as 64-bit hashes, at 25 to 34 bytes an entry.

Axes: E entries, N rows, C words to score a row, H words of history (the order less one).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

MULTIPLIER = 6364136223846793005  # Knuth's, for hashes that wrap around at 64 bits
_MOST_EVICTIONS = 500


def word_keys(words: int) -> Tensor:
    """What word i stands for in an n-gram's hash."""
    return torch.randint(-(2**63), 2**63 - 1, (words,), generator=torch.Generator().manual_seed(0))


class HashIndex(NamedTuple):
    """Finds a hash in one of two slots (cuckoo hashing), whatever the size of the table."""

    hashes: Tensor  # [E] distinct
    slots: Tensor  # [a power of two over 2 * E] places in `hashes`
    mixers: Tensor  # [2] odd multipliers, one a slot

    @classmethod
    def of(cls, hashes: Tensor) -> "HashIndex":
        for seed in count():  # one attempt nearly always does
            mixers = torch.randint(2**62, 2**63 - 1, (2,), generator=torch.Generator().manual_seed(seed)) | 1
            slots = torch.full((1 << (len(hashes) * 9 // 4 + 64).bit_length(),), -1, dtype=torch.int32)
            index = cls(hashes, slots, mixers)
            if all(map(index._insert, torch.arange(len(hashes), dtype=torch.int32).split(2**20))):
                break
        slots.clamp_(min=0)
        return index

    def _insert(self, entries: Tensor) -> bool:
        left = torch.full_like(entries, -1, dtype=torch.long)  # the slot that each was turned out of
        for _ in range(_MOST_EVICTIONS):
            first, second = self._slots_of(self.hashes[entries]).unbind(1)
            wanted = torch.where(first == left, second, first)
            evicted = self.slots[wanted]
            self.slots[wanted] = entries
            homeless = torch.where(self.slots[wanted] == entries, evicted, entries)
            entries, left = homeless[homeless >= 0], wanted[homeless >= 0]
            if not len(entries):
                return True
        return False

    def _slots_of(self, hashes: Tensor) -> Tensor:
        mixed = (hashes ^ (hashes >> 29))[..., None] * self.mixers
        return mixed.bitwise_right_shift_(31).bitwise_and_(len(self.slots) - 1)

    def find(self, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """Where each of `wanted` lies in `hashes`, and whether it is there."""
        places = self.slots.take(self._slots_of(wanted)).long()
        first, second = (self.hashes.take(places) == wanted[..., None]).unbind(-1)
        return torch.where(first, places[..., 0], places[..., 1]), first | second

    def to(self, device: torch.device) -> "HashIndex":
        return HashIndex(*(values.to(device) for values in self))


class Context(NamedTuple):
    """The last words of each row."""

    hashes: Tensor  # [N, H + 1] of the last 0, 1, ... H words
    penalties: Tensor  # [N, H + 1] the back-off weights paid where that many words of history match

    def take(self, rows: Tensor) -> "Context":
        return Context(self.hashes.index_select(0, rows), self.penalties.index_select(0, rows))

    def where(self, condition: Tensor, other: "Context") -> "Context":
        return Context(*(torch.where(condition[:, None], *pair) for pair in zip(self, other, strict=True)))


@dataclass(frozen=True)
class NGramTable:
    """Scores are natural logs. A word is given by its key, and every word has a unigram."""

    order: int
    words: Sequence[bytes]
    word_keys: Tensor  # [words]
    unigrams: Tensor  # [words] log-probabilities
    start: int
    end: int
    unknown: int
    index: HashIndex
    log_probs: Tensor  # [E]
    back_offs: Tensor  # [E]

    def to(self, device: torch.device) -> Self:
        names = ("word_keys", "index", "log_probs", "back_offs")
        return replace(self, **{name: getattr(self, name).to(device) for name in names})

    def begin(self, rows: int) -> Context:
        nothing = self.word_keys.new_ones(rows, self.order)  # a hash that leads to no n-gram
        nothing[:, 0] = 0
        return self.follow(Context(nothing, nothing.float()), self.word_keys[self.start].expand(rows))

    def follow(self, context: Context, keys: Tensor) -> Context:
        """The context after the words `keys` [N]."""
        hashes = keys[:, None].add(context.hashes[:, :-1], alpha=MULTIPLIER)
        places, found = self.index.find(hashes)
        back_offs = self.back_offs.take(places) * found
        return Context(F.pad(hashes, (1, 0)), F.pad(back_offs.flip(1).cumsum(1).flip(1), (0, 1)))

    def score(self, context: Context, keys: Tensor) -> Tensor:
        """The log-probabilities [N, C] of the words `keys` [N, C]."""
        places, found = self.index.find(keys[:, :, None].add(context.hashes[:, None], alpha=MULTIPLIER))
        longest = self.order - 1 - found.flip(2).max(2).indices
        return self.log_probs.take(places.gather(2, longest[:, :, None])[:, :, 0]) + context.penalties.gather(
            1, longest
        )
