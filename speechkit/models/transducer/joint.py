"""The usual joint network: add, activate, project."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from speechkit.nn.layers import Layer

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "tanh": torch.tanh_,
    "sigmoid": torch.sigmoid_,
}


@dataclass(frozen=True)
class AdditiveJoint:
    projection: Layer
    activation: Layer
    head: Layer
    dtype: torch.dtype

    def project(self, output: Tensor) -> Tensor:
        return self.projection(output.to(self.dtype))

    def logits(self, frames: Tensor, predictions: Tensor) -> Tensor:
        return self.head(self.activation((frames + predictions).to(self.dtype)))
