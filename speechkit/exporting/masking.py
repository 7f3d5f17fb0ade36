"""Keeping a window's padding out of a transformers network, which may take no mask or leak past one.

Axes: C channels, T frames.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from speechkit.exporting.parts import divide
from speechkit.models.transformers_encoder import Centred

_HIDDEN = -3e4


class Lengths(dict[int, Tensor]):
    """The real frames [1] of every padded number of frames that the network has had."""

    def mask(self, frames: int) -> Tensor:
        return torch.arange(frames, dtype=torch.int32) < self[frames]

    def mean(self, x: Tensor, axis: int) -> Tensor:
        shares = self.mask(x.shape[axis]).float() / self[x.shape[axis]].float()
        return (x * shares.view(-1, *[1] * (x.dim() - 1 - axis))).sum(axis, keepdim=True)

    def before_convolution(self, _: nn.Conv1d, inputs: tuple[Tensor]) -> Tensor | None:
        (x,) = inputs
        return x * self.mask(x.shape[2]).float() if x.shape[2] in self else None

    def after_convolution(self, layer: Any, inputs: tuple[Tensor], out: Tensor) -> None:
        if inputs[0].shape[2] in self and out.shape[2] not in self:
            reach = 2 * layer.padding[0] - layer.dilation[0] * (layer.kernel_size[0] - 1) - 1
            self[out.shape[2]] = divide(self[inputs[0].shape[2]] + reach, layer.stride[0]) + 1

    def group_norm(self, layer: nn.GroupNorm, inputs: tuple[Tensor], _: Tensor) -> Tensor:
        grouped = inputs[0].view(1, layer.num_groups, -1, inputs[0].shape[2])  # [1, groups, C / groups, T]
        centred = grouped - self.mean(grouped, 3).mean(2, keepdim=True)
        variance = self.mean(centred.square(), 3).mean(2, keepdim=True)
        return (centred / (variance + layer.eps).sqrt()).flatten(1, 2) * layer.weight[:, None] + layer.bias[
            :, None
        ]

    def centre(self, _: Centred, inputs: tuple[Tensor], __: Tensor) -> Tensor:
        return inputs[0] - self.mean(inputs[0], 1)

    def before_attention(self, _: nn.Module, inputs: tuple[Tensor], options: dict[str, Any]) -> Any:
        return inputs, options | {"frame_bias": (1 - self.mask(inputs[0].shape[1]).float()[None]) * _HIDDEN}


@contextmanager
def masking(network: nn.Module, frames: int, length: Tensor) -> Iterator[Lengths]:
    """While it lasts, `network` treats an input of `frames` as if it had just `length` [1] of them."""
    lengths = Lengths({frames: length})
    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.Conv1d):
                hooks.enter_context(layer.register_forward_pre_hook(lengths.before_convolution))
                hooks.enter_context(layer.register_forward_hook(lengths.after_convolution))
            elif isinstance(layer, nn.GroupNorm):
                hooks.enter_context(layer.register_forward_hook(lengths.group_norm))
            elif isinstance(layer, Centred):
                hooks.enter_context(layer.register_forward_hook(lengths.centre))
            elif hasattr(layer, "k_proj"):
                hooks.enter_context(
                    layer.register_forward_pre_hook(lengths.before_attention, with_kwargs=True)
                )
        yield lengths
