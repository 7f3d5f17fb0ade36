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
    "gelu": F.gelu,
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


class Int8Linear(nn.Module):
    """`Linear` in int8 on the CPU, with a scale for each output channel and each input row.

    Scales by row keep a row's result independent of its batch mates, and of Whisper's outsized frames.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, activation: Activation = "none") -> None:
        super().__init__()
        self.scales = weight.abs().amax(1).clamp(min=1e-12).float() / onednn.int8_weight_limit()  # [out]
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        self.weight = onednn.pack_int8((weight / self.scales[:, None]).round_().to(torch.int8))
        self.bias = bias
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        # Magnitudes order as their bits do, and integers compare several times faster.
        magnitudes = x.abs()
        bits = magnitudes.view(torch.int16 if x.itemsize == 2 else torch.int32)
        # 126 leaves room for the rounding of the scale itself.
        row_scales = bits.amax(-1, keepdim=True).view(x.dtype).clamp_(min=1e-12).div_(126)
        rounded = torch.div(x, row_scales, out=magnitudes).round_().to(torch.int8)
        out = onednn.int8_linear(rounded, self.weight, self.scales, self.zeros, x.dtype)
        out = (
            out.mul_(row_scales) if self.bias is None else torch.addcmul(self.bias, out, row_scales, out=out)
        )
        return ACTIVATIONS[self.activation](out)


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
