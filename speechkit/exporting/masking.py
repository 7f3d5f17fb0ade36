"""Keeping a window's padding out of a transformers network, which may take no mask or leak past one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from speechkit.exporting.parts import divide


class Lengths(dict[int, Tensor]):
    """The real frames [1] of every padded number of frames that the network has had."""

    def mask(self, frames: int) -> Tensor:
        return torch.arange(frames, dtype=torch.int32) < self[frames]

    def before_convolution(self, _: nn.Conv1d, inputs: tuple[Tensor]) -> Tensor | None:
        (x,) = inputs
        return x * self.mask(x.shape[2]).float() if x.shape[2] in self else None

    def after_convolution(self, layer: Any, inputs: tuple[Tensor], out: Tensor) -> None:
        if inputs[0].shape[2] in self and out.shape[2] not in self:
            reach = 2 * layer.padding[0] - layer.dilation[0] * (layer.kernel_size[0] - 1) - 1
            self[out.shape[2]] = divide(self[inputs[0].shape[2]] + reach, layer.stride[0]) + 1


@contextmanager
def masking(network: nn.Module, frames: int, length: Tensor) -> Iterator[None]:
    """While it lasts, `network` treats an input of `frames` as if it had just `length` [1] of them."""
    lengths = Lengths({frames: length})
    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.Conv1d):
                hooks.enter_context(layer.register_forward_pre_hook(lengths.before_convolution))
                hooks.enter_context(layer.register_forward_hook(lengths.after_convolution))
        yield
