"""Hypotheses as back-pointers."""

from functools import cached_property

import torch
from torch import Tensor

ROOT = -1
"""The node of the empty hypothesis."""


class Trail:
    """Every extension that a search considered, as numbered nodes. Reading after an `add` is slow."""

    def __init__(self) -> None:
        self._steps: list[tuple[Tensor, Tensor, Tensor]] = []
        self.size = 0

    def copy(self) -> "Trail":
        other = Trail()
        other._steps, other.size = list(self._steps), self.size
        return other

    def add(self, parents: Tensor, tokens: Tensor, values: Tensor) -> Tensor:
        """Takes parent nodes and tokens [...], and values [..., F] to keep with each; returns nodes [...]."""
        self._steps.append((parents.flatten(), tokens.flatten(), values.flatten(0, -2)))
        self.__dict__.pop("_columns", None)
        first, self.size = self.size, self.size + tokens.numel()
        return torch.arange(first, self.size, device=tokens.device).view_as(tokens)

    def read(self, node: int, width: int) -> tuple[list[int], Tensor]:
        """The L tokens from the root to `node`, and their values [L, width]."""
        if node == ROOT:
            return [], torch.empty(0, width)
        parents, tokens, values = self._columns
        path = []
        while node != ROOT:
            path.append(node)
            node = parents[node]
        path.reverse()
        return [tokens[node] for node in path], values[path]

    @cached_property
    def _columns(self) -> tuple[list[int], list[int], Tensor]:
        parents, tokens, values = (torch.cat(column).cpu() for column in zip(*self._steps, strict=True))
        return parents.tolist(), tokens.tolist(), values
