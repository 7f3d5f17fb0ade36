"""The only use of PyTorch's private CPU operators, most of them oneDNN's.

Callers keep a plain path beside it.
"""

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


def is_faster_than_blas(tensor: Tensor) -> bool:
    """Whether products of activations gain from `linear`. MKL's fp32 is as fast, but only on Intel's CPUs."""
    return serves(tensor) and not (tensor.dtype == torch.float32 and _is_intel())


@cache
def _is_intel() -> bool:
    return "Intel" in str(torch.cpu.get_capabilities().get("cpu_name"))


def has_int8() -> bool:
    return (
        _supports(torch.float32)
        and hasattr(torch.ops.onednn, "qlinear_pointwise")
        and hasattr(torch.ops.quantized, "embedding_bag_byte_prepack")
    )


@cache
def has_vnni() -> bool:
    """Without it, sums of two int8 products saturate at 16 bits, and weights must keep to 7."""
    capabilities = torch.cpu.get_capabilities()
    if not (has_int8() and (capabilities.get("avx512_vnni") or capabilities.get("avx_vnni"))):
        return False
    # oneDNN can be capped below what the processor has.
    weight, x = torch.full((64, 64), 127, dtype=torch.int8), torch.full((4, 64), 255, dtype=torch.uint8)
    sums = int8_linear(x, pack_int8(weight), torch.ones(64), torch.zeros(64, dtype=torch.long))
    return bool((sums == 64 * 127 * 255).all())


def pack_int8(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.onednn.qlinear_prepack(weight, [256, weight.shape[1]])
    return packed


def quantise_rows(x: Tensor) -> Tensor:
    """fp32 [..., D] in one pass as uint8 [..., D + 8]: levels, and then the step and lowest value in fp32."""
    packed: Tensor = torch.ops.quantized.embedding_bag_byte_prepack.default(x)
    return packed


def int8_linear(x: Tensor, weight: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    """(x @ weight.T) * scales in fp32, for uint8 `x` and a weight from `pack_int8`."""
    out: Tensor = torch.ops.onednn.qlinear_pointwise.default(
        x, 1.0, 0, weight, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )
    return out
