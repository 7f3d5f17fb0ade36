"""The only use of PyTorch's private oneDNN operators. Callers keep a plain path beside it."""

import os
from functools import cache
from typing import Literal

import torch
from torch import Tensor

Activation = Literal["none", "gelu", "relu", "swish"]

# oneDNN and PyTorch each keep a kernel of about 0.5 MB a shape, 1024 by default. Clips of many lengths fill
# that, and a kernel takes only 0.3 ms to build again. Both read their limit on first use.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
os.environ.setdefault("LRU_CACHE_CAPACITY", "256")


@cache
def _supports(dtype: torch.dtype) -> bool:
    operators = (
        "_reorder_linear_weight",
        "_linear_pointwise",
        "_reorder_convolution_weight",
        "_convolution_pointwise",
        "_is_mkldnn_bf16_supported",
    )
    if not all(hasattr(torch.ops.mkldnn, name) for name in operators):
        return False
    # ARM builds ship the operators too, with other kernels behind them that were never tried here.
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    return dtype == torch.float32 or (
        dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def serves(tensor: Tensor) -> bool:
    """Whether the functions here take this tensor's device and type."""
    is_on = bool(torch.backends.mkldnn.enabled) and not torch.compiler.is_exporting()
    return tensor.is_cpu and is_on and _supports(tensor.dtype)


def has_native_bf16() -> bool:
    """oneDNN also emulates bf16, more slowly than it runs fp32."""
    return _supports(torch.bfloat16) and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def pack(weight: Tensor) -> Tensor:
    """`weight` [out, in] in the layout that `linear` reads fastest."""
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, 256)
    return packed


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: Activation = "none") -> Tensor:
    """activation(x @ weight.T + bias) in one kernel, with a packed or a plain weight."""
    out: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, *_post_op(activation))
    return out


def pack_convolution(weight: Tensor, stride: int, groups: int) -> Tensor:
    """A `Conv1d`'s weight in the layout that `convolve` reads fastest."""
    shape = [1, weight.shape[1] * groups, 1, 1024]
    packed: Tensor = torch.ops.mkldnn._reorder_convolution_weight(
        weight[:, :, None], [0, 0], [1, stride], [1, 1], groups, shape
    )
    return packed


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, groups: int, activation: Activation
) -> Tensor:
    """An unpadded convolution over the frames of `x` [B, T, C], and its activation, in one kernel."""
    image = x.contiguous()[:, None].permute(0, 3, 1, 2)
    out: Tensor = torch.ops.mkldnn._convolution_pointwise.default(
        image, weight, bias, [0, 0], [1, stride], [1, 1], groups, *_post_op(activation)
    )
    return out[:, :, 0].mT


def _post_op(activation: Activation) -> tuple[str, list[float], str]:
    return activation, [], "none" if activation == "gelu" else ""  # "none" is the exact GELU


def has_int8() -> bool:
    return _supports(torch.float32) and hasattr(torch.ops.onednn, "qlinear_pointwise")


def int8_weight_limit() -> int:
    """Without VNNI, sums of two products saturate at 16 bits unless weights keep to 7."""
    capabilities = torch.cpu.get_capabilities()
    return 127 if capabilities.get("avx512_vnni") or capabilities.get("avx_vnni") else 63


def pack_int8(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.onednn.qlinear_prepack(weight, [256, weight.shape[1]])
    return packed


def int8_linear(x: Tensor, weight: Tensor, scales: Tensor, zeros: Tensor, dtype: torch.dtype) -> Tensor:
    """(x @ weight.T) * scales, for int8 `x`, which it overwrites, and a weight from `pack_int8`."""
    # Weights are packed for unsigned input; signed input falls to a kernel thousands of times slower.
    unsigned = x.view(torch.uint8).bitwise_xor_(128)
    out: Tensor = torch.ops.onednn.qlinear_pointwise.default(
        unsigned, 1.0, 128, weight, scales, zeros, None, 1.0, 0, dtype, "none", [], ""
    )
    return out
