"""Keys and values for decoding, never copied per hypothesis.

An utterance's hypotheses are the query axis of one attention call, so they share its keys.
Axes: B utterances, Q rows an utterance, H heads, D features a head, T encoder frames, S slots.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.nn.attention import attend, mask_to_bias
from speechkit.nn.graphs import bucket

_STEPS_BETWEEN_COMPACTIONS = 8
_FEWEST_LOOSE_SLOTS, _MOST_LOOSE_SLOTS = 128, 2048
_SLOT_MULTIPLE = 32  # few distinct shapes, since kernels are built per shape


@dataclass(frozen=True)
class EncoderMemory:
    """Cross-attention keys and values of a batch."""

    keys_values: Tensor  # [layers, 2, stored utterances, H, T, D]
    bias: Tensor | None = None  # [stored utterances, 1, 1, T], -inf at padding
    kept: Sequence[int] | None = None  # the stored utterances still in the batch; by default all
    queries: dict[int, Tensor] | None = None  # if given, it collects each layer's

    @property
    def utterances(self) -> Sequence[int]:
        return range(self.keys_values.shape[2]) if self.kept is None else self.kept

    def take(self, utterances: Sequence[int]) -> Self:
        """The memory of just these utterances, given as rising positions in the batch."""
        if len(utterances) == len(self.utterances):
            return self
        kept = [self.utterances[index] for index in utterances]
        if self.keys_values.is_cpu:  # where copying costs more than attending to each run in turn
            return type(self)(self.keys_values, self.bias, kept)
        return type(self)(self.keys_values[:, :, kept], None if self.bias is None else self.bias[kept])

    def attend(self, layer: int, queries: Tensor) -> Tensor:
        """[B, H, Q, D] -> [B, H, Q, D]."""
        if self.queries is not None:
            self.queries[layer] = queries
        keys, values = self.keys_values[layer]
        parts = [
            attend(
                queries[rows], keys[stored], values[stored], None if self.bias is None else self.bias[stored]
            )
            for rows, stored in self._runs
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    @cached_property
    def _runs(self) -> list[tuple[slice, slice]]:
        """Each run of neighbours in storage: where it lies in the batch, and where in storage."""
        runs = []
        for offset, run in groupby(range(len(self.utterances)), lambda row: self.utterances[row] - row):
            rows = list(run)
            runs.append((slice(rows[0], rows[-1] + 1), slice(rows[0] + offset, rows[-1] + 1 + offset)))
        return runs


@dataclass
class _Pool:
    keys_values: Tensor  # [layers, 2, B, H, S, D]
    used: int = 0


@dataclass(frozen=True)
class KVCache:
    """Self-attention keys and values: a pool of slots an utterance, and the slots that each row sees.

    Reordering hypotheses reorders `visible` alone. Slots are written once, so earlier caches stay valid.
    """

    pool: _Pool
    visible: Tensor  # [B, Q, S]
    fresh: slice | None = None  # the slots that `attend` fills

    @classmethod
    def empty(cls, memory: EncoderMemory) -> Self:
        """One row an utterance, for a decoder whose self-attention is shaped like its cross-attention."""
        layers, _, _, heads, _, size = memory.keys_values.shape
        batch = len(memory.utterances)
        pool = _Pool(memory.keys_values.new_zeros(layers, 2, batch, heads, 0, size))
        return cls(pool, memory.keys_values.new_zeros(batch, 1, 0, dtype=torch.bool))

    def select(self, utterances: Sequence[int], parents: Tensor) -> Self:
        """The cache of these utterances and rows; `parents` [B * Q] counts rows across the batch."""
        pool = self.pool
        if len(utterances) < len(self.visible):
            pool = _Pool(pool.keys_values[:, :, list(utterances)], pool.used)
        return type(self)(pool, self.visible.flatten(0, 1)[parents].unflatten(0, (len(utterances), -1)))

    def extend(self, sees: Tensor) -> Self:
        """Reserves a slot for each of Q new tokens; `sees` [B, Q, Q] says which of them each attends to."""
        count = sees.shape[1]
        cache, needed = self, self.pool.used + count
        if needed > self.visible.shape[2]:
            # Compacting reads the device, which only a CPU or a very large pool repays.
            cache = (
                self._compact(count)
                if self.visible.is_cpu or needed > _MOST_LOOSE_SLOTS
                else self._grow(needed)
            )
        fresh = slice(cache.pool.used, cache.pool.used + count)
        cache.pool.used += count
        visible = cache.visible.expand(-1, count, -1).clone()
        visible[:, :, fresh] = sees
        return type(self)(cache.pool, visible, fresh)

    def attend(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        """Stores `keys_values` [2, B, H, Q, D] of the new tokens, and attends with `queries` [B, H, Q, D]."""
        stored = self.pool.keys_values[layer]
        stored[:, :, :, self.fresh] = keys_values
        return attend(queries, stored[0], stored[1], self.bias)

    @cached_property
    def bias(self) -> Tensor:
        return mask_to_bias(self.visible[:, None], self.pool.keys_values.dtype)

    def _grow(self, needed: int) -> Self:
        more = bucket(needed, _FEWEST_LOOSE_SLOTS) - self.visible.shape[2]
        pool = _Pool(F.pad(self.pool.keys_values, (0, 0, 0, more)), self.pool.used)
        return type(self)(pool, F.pad(self.visible, (0, more)))

    def _compact(self, count: int) -> Self:
        """Moves the slots that some row still sees to a new pool, with room for `count` and more.

        Beams share most of their past, so a pool stays about one hypothesis long.
        """
        batch, rows, _ = self.visible.shape
        seen = self.visible.any(1)  # [B, S]
        used = int(seen.sum(1).max())
        order = (~seen).byte().argsort(dim=1, stable=True)[:, :used]  # [B, used]
        slots = used + max(count, rows * _STEPS_BETWEEN_COMPACTIONS)
        slots += -slots % _SLOT_MULTIPLE

        old = self.pool.keys_values
        new = old.new_zeros(*old.shape[:4], slots, old.shape[5])
        for utterance in range(batch):
            new[:, :, utterance, :, :used] = old[:, :, utterance].index_select(3, order[utterance])
        visible = self.visible.new_zeros(batch, rows, slots)
        visible[:, :, :used] = self.visible.gather(2, order[:, None].expand(-1, rows, -1))
        return type(self)(_Pool(new, used), visible)
