"""Inference layers built straight from a checkpoint's tensors."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechkit.nn import onednn
from speechkit.nn.onednn import Activation

Layer = Callable[[Tensor], Tensor]

ACTIVATIONS: dict[Activation, Layer] = {
    "none": lambda x: x,
    "gelu": lambda x: F.gelu(x) if torch.compiler.is_exporting() else torch.ops.aten.gelu_.default(x),
    "relu": F.relu_,
    "swish": partial(F.silu, inplace=True),
}


class Linear(nn.Module):
    """activation(x @ weight.T + bias), prepacked and fused where oneDNN serves."""

    def __init__(self, weight: Tensor, bias: Tensor | None, activation: Activation = "none") -> None:
        super().__init__()
        self.packed = onednn.serves(weight)
        self.weight = onednn.pack(weight) if self.packed else weight
        self.bias = bias
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        if self.packed:
            return onednn.linear(x, self.weight, self.bias, self.activation)
        return ACTIVATIONS[self.activation](F.linear(x, self.weight, self.bias))


def spare_rows(rows: int) -> int:
    """What it takes to round `rows` up to three binary digits."""
    return -rows % (1 << max(0, rows.bit_length() - 3))


def in_few_shapes(layer: Layer) -> Layer:
    """`layer` for inputs [N, D] whose N changes at every step: it runs on N rounded up.

    oneDNN builds a kernel for each new shape, which takes as long as 50 rows do.
    """

    def padded(x: Tensor) -> Tensor:
        rows = x.shape[0]
        spare = spare_rows(rows)
        return layer(F.pad(x, (0, 0, 0, spare)))[:rows] if spare else layer(x)

    return padded


class LayerNorm(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor, epsilon: float = 1e-5) -> None:
        super().__init__()
        self.weight, self.bias, self.epsilon = weight, bias, epsilon

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.epsilon)
