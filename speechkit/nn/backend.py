"""Where a model runs, and in which number format."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from speechkit.errors import OptionError, first_line
from speechkit.nn import onednn
from speechkit.nn.int8 import Int8Linear
from speechkit.nn.layers import Layer, Linear
from speechkit.nn.onednn import Activation

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_FEWEST_INT8_WEIGHTS = 2**17  # of a layer; fewer do not repay the quantising


def _cpu_precision() -> str:
    return "bf16" if onednn.has_native_bf16() else "int8" if onednn.has_vnni() else "fp32"


@dataclass(frozen=True)
class Backend:
    device: torch.device
    precision: str
    has_graphs: bool = False  # whether steps are replayed as CUDA graphs
    is_automatic: bool = False  # whether `choose` picked the precision
    int8_block: int = 64  # channels that a rotation mixes; fewer are faster and less exact

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> Self:
        """Resolves "auto": an accelerator if there is one, and the fastest format that keeps the accuracy."""
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        try:
            place = (accelerator or torch.device("cpu")) if device == "auto" else torch.device(device)
            if place.type != "cpu" and (accelerator is None or accelerator.type != place.type):
                raise OptionError(f"device={device}: PyTorch finds no such device on this machine")
            torch.empty(0, device=place)
        except RuntimeError as error:
            raise OptionError(f"device={device}: {first_line(error)}") from error
        is_automatic = precision == "auto"
        if is_automatic:
            precision = "fp16" if place.type != "cpu" else _cpu_precision()
        if precision == "int8" and not (place.type == "cpu" and onednn.has_int8()):
            raise OptionError("precision=int8 needs device=cpu on an x86 processor")
        return cls(place, precision, place.type == "cuda", is_automatic)

    @property
    def dtype(self) -> torch.dtype:
        """The type of activations; with int8, of those between the linear layers."""
        if self.precision == "int8":
            return torch.bfloat16 if onednn.has_native_bf16() else torch.float32
        return _DTYPES[self.precision]

    @property
    def floating(self) -> Self:
        """The same, but with linear layers in `dtype` where they would be in int8."""
        return replace(self, precision=next(name for name, dtype in _DTYPES.items() if dtype == self.dtype))

    @property
    def cautious(self) -> Self:
        """For a model whose accuracy in int8 is not known: it gets int8 only on request."""
        return self.floating if self.is_automatic else self

    def place(self, tensor: Tensor) -> Tensor:
        # Always a copy: a view would keep the whole checkpoint file mapped.
        return tensor.to(self.device, self.dtype, copy=True)

    def linear(self, weight: Tensor, bias: Tensor | None = None, activation: Activation = "none") -> Layer:
        if self.precision == "int8" and not (self.is_automatic and weight.numel() < _FEWEST_INT8_WEIGHTS):
            return Int8Linear(weight, bias, activation, self.int8_block)
        return Linear(self.place(weight), None if bias is None else self.place(bias), activation)

    def synchronize(self) -> None:
        """Waits for queued work, so that a clock reads true."""
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)
