"""One step of a recurrent network over tokens, with its gates written out.

`layers` holds each layer's weight_ih, weight_hh, bias_ih and bias_hh, as PyTorch's own modules have them.
The first layer's input depends on the token alone, so its part of the gates is a table.

Axes: N rows, L layers, H hidden features.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.nn.backend import Backend
from speechkit.nn.layers import in_few_shapes

LAYER_TENSORS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class LSTM:
    def __init__(self, backend: Backend, embedding: Tensor, layers: Sequence[Sequence[Tensor]]) -> None:
        (from_input, from_hidden, *biases), *later = layers
        self.size = from_hidden.shape[1]
        self.table = backend.place(F.linear(embedding, from_input, biases[0] + biases[1]))
        self.first = in_few_shapes(backend.linear(from_hidden))
        self.later = [
            in_few_shapes(backend.linear(torch.cat([from_below, from_self], dim=1), first_bias + second_bias))
            for from_below, from_self, first_bias, second_bias in later
        ]

    def init_state(self, rows: int) -> Tensor:
        """[N, 2 * L, H]: each layer's hidden state, then its cell."""
        return self.table.new_zeros(rows, 2 * (1 + len(self.later)), self.size)

    def step(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The last layer's output [N, H] after `tokens` [N], and the new state."""
        before = state.unbind(1)
        after = self._cell(self.first(before[0]).add_(self.table.index_select(0, tokens)), before[1])
        for layer, hidden, cell in zip(self.later, before[2::2], before[3::2], strict=True):
            after += self._cell(layer(torch.cat([after[-2], hidden], dim=1)), cell)
        return after[-2], torch.stack(after, dim=1)

    def _cell(self, gates: Tensor, cell: Tensor) -> list[Tensor]:
        update = gates[:, 2 * self.size : 3 * self.size].tanh()
        write, keep, _, show = gates.sigmoid_().chunk(4, dim=1)
        cell = (keep * cell).addcmul_(write, update)
        return [cell.tanh().mul_(show), cell]


class GRU:
    def __init__(self, backend: Backend, embedding: Tensor, layers: Sequence[Sequence[Tensor]]) -> None:
        self.size = layers[0][1].shape[1]
        self.table = backend.place(F.linear(embedding, layers[0][0], layers[0][2]))
        self.from_below = [in_few_shapes(backend.linear(layer[0], layer[2])) for layer in layers[1:]]
        self.from_self = [in_few_shapes(backend.linear(layer[1], layer[3])) for layer in layers]

    def init_state(self, rows: int) -> Tensor:
        """[N, L, H]"""
        return self.table.new_zeros(rows, len(self.from_self), self.size)

    def step(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The last layer's output [N, H] after `tokens` [N], and the new state."""
        after: list[Tensor] = []
        for index, hidden in enumerate(state.unbind(1)):
            below = self.from_below[index - 1](after[-1]) if index else self.table.index_select(0, tokens)
            own, split = self.from_self[index](hidden), 2 * self.size
            reset, keep = (below[:, :split] + own[:, :split]).sigmoid_().chunk(2, dim=1)
            after.append(below[:, split:].addcmul(reset, own[:, split:]).tanh_().lerp_(hidden, keep))
        return after[-1], torch.stack(after, dim=1)


CELLS: dict[str, type[LSTM] | type[GRU]] = {"lstm": LSTM, "gru": GRU}
