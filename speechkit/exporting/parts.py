"""What goes into a package: functions of tensors with fixed shapes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Part(NamedTuple):
    package: str
    compute: Callable[..., Sequence[Tensor]]
    inputs: dict[str, Tensor]  # examples, in the order that `compute` takes them
    outputs: Sequence[str]
    is_exact: bool = False  # it stays in fp32
    function: str = "main"

    @torch.no_grad()
    def run(self, inputs: dict[str, Tensor] | None = None) -> dict[str, Tensor]:
        """In PyTorch."""
        results = self.compute(*((inputs or self.inputs)[name].clone() for name in self.inputs))
        return dict(zip(self.outputs, results, strict=True))


def integers(*values: int) -> Tensor:
    return torch.tensor(values, dtype=torch.int32)


def divide(counts: Tensor, divisor: int) -> Tensor:
    """Rounds down. Core ML would divide an int32 in fp16."""
    return (counts.long() // divisor).int()
