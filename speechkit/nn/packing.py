"""Utterances of unequal length as one run of frames, so that linear layers spend nothing on padding.

Axes: M frames in all, B utterances of a group, T frames of its longest, D features.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


@dataclass(frozen=True)
class Group:
    """Neighbours that attention and convolution take as one batch."""

    lengths: list[int]
    padding: Tensor | None  # [B, T], true past an utterance's end


class Layout(Protocol):
    def apply(self, function: Callable[[Tensor, Tensor | None], Tensor], x: Tensor) -> Tensor:
        """Runs `function` of a batch [B, T, D] and its padding on the utterances of `x` [M, D]."""


class OneWindow(NamedTuple):
    padding: Tensor  # [1, T]

    def apply(self, function: Callable[[Tensor, Tensor | None], Tensor], x: Tensor) -> Tensor:
        return function(x[None], self.padding)[0].flatten(1)


class Packing:
    """On a CPU only utterances of equal length share a group. Elsewhere calls cost more than padding does."""

    def __init__(self, lengths: Sequence[int], device: torch.device, padded: bool | None = None) -> None:
        if device.type != "cpu" if padded is None else padded:
            padding = (
                torch.arange(max(lengths), device=device) >= torch.tensor(lengths, device=device)[:, None]
            )
            self.groups = [Group(list(lengths), padding)]
        else:
            self.groups = [Group(list(run), None) for _, run in groupby(lengths)]
        self._sizes = [len(group.lengths) * max(group.lengths) for group in self.groups]

    def pack(self, utterances: Sequence[Tensor]) -> Tensor:
        """Each utterance's [frames, D] -> [M, D]."""
        if self.groups[0].padding is None:
            return torch.cat(list(utterances))
        return pad_sequence(list(utterances), batch_first=True).flatten(0, 1)

    def unpack(self, x: Tensor) -> list[Tensor]:
        return [
            frames[:length]
            for batch, group in zip(self._batches(x), self.groups, strict=True)
            for frames, length in zip(batch, group.lengths, strict=True)
        ]

    def apply(self, function: Callable[[Tensor, Tensor | None], Tensor], x: Tensor) -> Tensor:
        """Runs `function` of a batch [B, T, D] and its padding on each group of `x` [M, D].

        It returns [B, T, ...], with as many values a frame as the result [M, D'] is to have.
        """
        out = None
        start = 0
        for batch, group, size in zip(self._batches(x), self.groups, self._sizes, strict=True):
            result = function(batch, group.padding)
            out = x.new_empty(len(x), *result.shape[2:]) if out is None else out
            out[start : start + size].view_as(result).copy_(result)
            start += size
        assert out is not None
        return out.flatten(1)

    def _batches(self, x: Tensor) -> list[Tensor]:
        parts = zip(x.split(self._sizes), self.groups, strict=True)
        return [part.unflatten(0, (len(group.lengths), -1)) for part, group in parts]
