"""A linear layer in int8, on the CPU.

A few outsized channels would leave the others no digits. So each block of input channels is first mixed by a
rotation, which spreads them out, and which the weights undo. That needs no calibration.
"""

from functools import cache, reduce

import numpy as np
import torch
from torch import Tensor, nn

from speechkit.nn import onednn
from speechkit.nn.layers import ACTIVATIONS
from speechkit.nn.onednn import Activation

_BLOCKS = (64, 16, 4, 1)  # channels; the first that divides their number serves


@cache
def _rotation(size: int) -> Tensor:
    """Hadamard's matrix [size, size] for a power of 4, in the form whose rows all have one sum."""
    with torch.inference_mode(False):
        return reduce(torch.kron, [0.5 - torch.eye(4)] * (size.bit_length() // 2), torch.ones(1, 1))


def _quantise(x: Tensor, block: int) -> tuple[Tensor, Tensor, Tensor]:
    """Rotated `x` [..., D] as uint8 levels, times steps [..., 1], plus the lowest values [..., 1]."""
    packed = onednn.quantise_rows(x).numpy()  # whose views cost less
    ranges = packed[..., -8:].view(np.float32)
    # The kernel passes over NaN, which the rotation has spread over a whole block.
    is_broken = np.isnan(x.numpy(force=True)[..., ::block]).any(-1, keepdims=True)
    steps = np.where(is_broken, np.float32("nan"), ranges[..., :1])
    levels, lowest = packed[..., :-8].copy(), ranges[..., 1:].copy()
    return torch.from_numpy(levels), torch.from_numpy(steps), torch.from_numpy(lowest)


class Int8Linear(nn.Module):
    """`Linear` with a scale for each output channel, and a scale and an offset for each input row.

    Scales by row keep a row's result independent of its batch mates, and of Whisper's outsized frames.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None, activation: Activation = "none", block: int = 64
    ) -> None:
        super().__init__()
        fitting = (size for size in _BLOCKS if size <= block and weight.shape[1] % size == 0)
        self.rotation = _rotation(next(fitting))
        rotated = self._rotate(weight.float())
        peaks = rotated.amax(1).maximum(-rotated.amin(1))
        self.scales = peaks.clamp(min=1e-12) / (127 if onednn.has_vnni() else 63)  # [out]
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        rounded = rotated.div_(self.scales[:, None]).round_()
        self.sums = rounded.sum(1) * self.scales  # [out], what an input of ones gives
        self.weight = onednn.pack_int8(rounded.to(torch.int8))
        self.bias = torch.zeros(len(weight)) if bias is None else bias.to(torch.float32, copy=True)
        self.activation = activation

    def _rotate(self, x: Tensor) -> Tensor:
        return x.reshape(-1, self.rotation.shape[0]).mm(self.rotation).view_as(x)

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype != torch.float32:
            return self.forward(x.float()).to(x.dtype)
        levels, steps, lowest = _quantise(self._rotate(x), self.rotation.shape[0])
        out = onednn.int8_linear(levels, self.weight, self.scales, self.zeros)
        return ACTIVATIONS[self.activation](
            torch.addcmul(self.bias, out, steps, out=out).addcmul_(lowest, self.sums)
        )
