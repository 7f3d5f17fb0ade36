"""A convolution over frames whose channels lie last, as linear layers want them."""

import torch.nn.functional as F
from torch import Tensor, nn

from speechkit.nn import onednn
from speechkit.nn.layers import ACTIVATIONS, spare_rows
from speechkit.nn.onednn import Activation


class Convolution(nn.Module):
    """`Conv1d` and then `activation`, prepacked and fused where oneDNN serves."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        stride: int = 1,
        padding: int = 0,
        groups: int = 1,
        activation: Activation = "none",
    ) -> None:
        super().__init__()
        self.width, self.stride, self.padding, self.groups = weight.shape[2], stride, padding, groups
        self.packed = onednn.serves(weight)
        self.weight = onednn.pack_convolution(weight, stride, groups) if self.packed else weight
        self.bias, self.activation = bias, activation

    def forward(self, x: Tensor) -> Tensor:
        """[B, frames, channels] -> [B, frames', channels']."""
        if not self.packed:
            out = F.conv1d(x.mT, self.weight, self.bias, self.stride, self.padding, groups=self.groups)
            return ACTIVATIONS[self.activation](out).mT
        length = (x.shape[1] + 2 * self.padding - self.width) // self.stride + 1
        if self.padding:  # the copy is needed anyway, so it also saves building a kernel for each length
            x = F.pad(x, (0, 0, self.padding, self.padding + spare_rows(x.shape[1])))
        out = onednn.convolve(x, self.weight, self.bias, self.stride, self.groups, self.activation)
        return out[:, :length]


def normalise_groups(x: Tensor, groups: int, weight: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Tensor:
    """`GroupNorm` of [B, frames, channels]."""
    return F.group_norm(x[:, None].permute(0, 3, 1, 2), groups, weight, bias, epsilon)[:, :, 0].mT
