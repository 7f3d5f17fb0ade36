"""Putting our layers in the place of another library's.

Axes: B utterances, T frames, C channels.
"""

import torch
from torch import Tensor, nn

from speechkit.nn import onednn
from speechkit.nn.backend import Backend
from speechkit.nn.convolution import Convolution, normalise_groups
from speechkit.nn.layers import Layer
from speechkit.nn.onednn import Activation


def faster_layer(layer: nn.Module, backend: Backend, activation: Activation = "none") -> nn.Module | None:
    """The fp32 `layer` and then `activation`, as one faster layer on `backend`; None if there is none."""
    if type(layer) is nn.Linear:
        return _Linear(layer, backend, activation)
    if not onednn.serves(backend.place(torch.empty(0))):
        return None
    if type(layer) is nn.Conv1d and layer.dilation == (1,) and layer.padding_mode == "zeros":
        return None if isinstance(layer.padding, str) else _Conv1d(layer, backend, activation)
    if type(layer) is nn.GroupNorm and activation == "none":
        return _GroupNorm(layer)
    return None


class _Linear(nn.Module):
    def __init__(self, layer: nn.Linear, backend: Backend, activation: Activation) -> None:
        super().__init__()
        self.weight = backend.place(torch.empty(0))  # models read its type and device
        self.linear = backend.linear(layer.weight, layer.bias, activation)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x)


class _Conv1d(nn.Module):
    """Its output [B, C, T] has the channels last in memory, as the next layer wants them."""

    def __init__(self, layer: nn.Conv1d, backend: Backend, activation: Activation) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = layer.kernel_size, layer.stride, layer.padding
        weight, bias = backend.place(layer.weight), None if layer.bias is None else backend.place(layer.bias)
        self.convolve: Layer = Convolution(
            weight, bias, layer.stride[0], int(layer.padding[0]), layer.groups, activation
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.convolve(x.mT).mT


class _GroupNorm(nn.Module):
    """Keeps the channels of [B, C, T] last in memory."""

    def __init__(self, layer: nn.GroupNorm) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        layer = self.layer
        return normalise_groups(x.mT, layer.num_groups, layer.weight, layer.bias, layer.eps).mT
