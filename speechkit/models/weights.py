"""Turning a checkpoint's named tensors into layers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import torch
from torch import Tensor

from speechkit.models.checkpoint import Checkpoint
from speechkit.nn.backend import Backend
from speechkit.nn.lanes import map_in_lanes
from speechkit.nn.layers import Layer, LayerNorm
from speechkit.nn.onednn import Activation
from speechkit.nn.recurrent import LAYER_TENSORS

Built = TypeVar("Built")


@dataclass(frozen=True)
class Weights:
    """The tensors under one prefix: `(weights / "encoder" / "conv1")["bias"]`."""

    checkpoint: Checkpoint
    backend: Backend
    prefix: str = ""
    norm_epsilon: float = 1e-5

    def __truediv__(self, name: str) -> Self:
        return replace(self, prefix=f"{self.prefix}{name}.")

    def __getitem__(self, name: str) -> Tensor:
        return self.checkpoint.tensor(self.prefix + name)

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.checkpoint

    def placed(self, name: str) -> Tensor:
        return self.backend.place(self[name])

    @property
    def floating(self) -> Self:
        """These weights, for layers that int8 would not speed up or would harm."""
        return replace(self, backend=self.backend.floating)

    @property
    def exact(self) -> Self:
        """These weights in fp32, for a small head whose logits would tie in half precision."""
        return replace(self, backend=replace(self.backend, precision="fp32"))

    def affine(self) -> tuple[Tensor, Tensor]:
        """The weight as a matrix [out, in], and the bias, which is zeros where the layer has none."""
        weight = self["weight"].flatten(1)
        return weight, self["bias"] if "bias" in self else weight.new_zeros(len(weight))

    def linear(self, activation: Activation = "none", scale: float = 1.0) -> Layer:
        """A linear layer or a pointwise convolution, times `scale` before the activation."""
        weight, bias = self.affine() if scale == 1 else (part * scale for part in self.affine())
        return self.backend.linear(weight, bias if bias.any() else None, activation)

    def layers(self, count: int, build: Callable[[Self, int], Built]) -> list[Built]:
        """`build` of each "layers.N" and its number, side by side, since packing uses one thread."""

        def one(index: int) -> Built:
            with torch.inference_mode(False):  # such tensors could not be exported
                return build(self / f"layers.{index}", index)

        return map_in_lanes(one, range(count), [1] * count, self.backend.device)

    def recurrent_layers(self, layers: int) -> list[list[Tensor]]:
        """The tensors of PyTorch's LSTM or GRU, as `speechkit.nn.recurrent` takes them."""
        return [[self[f"{name}_l{layer}"] for name in LAYER_TENSORS] for layer in range(layers)]

    def layer_norm(self) -> Layer:
        return LayerNorm(self.placed("weight"), self.placed("bias"), self.norm_epsilon)
