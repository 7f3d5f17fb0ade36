"""MIL's ops, under MIL's names for their parameters. Every parameter but a string is a tensor."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

VARIADIC = ("values",)


def _conv(
    x: Tensor,
    weight: Tensor,
    strides: Tensor,
    pad_type: str,
    pad: Tensor,
    dilations: Tensor,
    groups: Tensor,
    bias: Tensor | None = None,
) -> Tensor:
    if pad_type == "same" and (strides == 1).all():
        reach = (torch.tensor(weight.shape[2:]) - 1) * dilations
        pad_type, pad = "custom", torch.stack([reach // 2, reach - reach // 2], dim=1)
    if pad_type not in ("valid", "custom"):
        raise NotImplementedError(f"pad_type={pad_type}")
    x = _pad(x, pad) if pad_type == "custom" else x
    return (F.conv1d, F.conv2d)[x.dim() - 3](
        x, weight, bias, strides.tolist(), 0, dilations.tolist(), int(groups)
    )


def _pad(x: Tensor, pad: Tensor, mode: str = "constant", constant_val: Any = 0.0) -> Tensor:
    widths = pad.view(-1, 2).flip(0).flatten().tolist()
    if mode == "constant":
        return F.pad(x, widths, value=float(constant_val))
    while len(widths) > 2 and widths[-2:] == [0, 0]:
        del widths[-2:]
    return F.pad(x[None], widths, mode)[0]


def _index(begin: Tensor, end: Tensor, **given: Tensor) -> tuple[int | slice, ...]:
    strides, from_start, to_end, squeezed = (
        given.pop(name).tolist() if name in given else [default] * len(begin)
        for name, default in (("stride", 1), ("begin_mask", 0), ("end_mask", 0), ("squeeze_mask", 0))
    )
    if given:
        raise NotImplementedError(", ".join(given))
    return tuple(
        first * (not opens) if squeezes else slice(None if opens else first, None if closes else last, stride)
        for first, last, stride, opens, closes, squeezes in zip(
            begin.tolist(), end.tolist(), strides, from_start, to_end, squeezed, strict=True
        )
    )


def _gather(
    x: Tensor, indices: Tensor, axis: Any = 0, batch_dims: Any = 0, validate_indices: Any = False
) -> Tensor:
    if batch_dims:
        raise NotImplementedError("batch_dims")
    axis = int(axis) % x.dim()
    return x.index_select(axis, indices.flatten()).view(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


def _gather_nd(x: Tensor, indices: Tensor, batch_dims: Any = 0, validate_indices: Any = False) -> Tensor:
    if batch_dims:
        raise NotImplementedError("batch_dims")
    return x[indices.unbind(-1)]


def _expand_dims(x: Tensor, axes: Tensor) -> Tensor:
    rank = x.dim() + len(axes)
    for axis in sorted(axis % rank for axis in axes.tolist()):
        x = x.unsqueeze(axis)
    return x


def _concat(values: Sequence[Tensor], axis: Tensor, interleave: Any = False) -> Tensor:
    axis_number = int(axis) % values[0].dim()
    if interleave:
        return torch.stack(list(values), axis_number + 1).flatten(axis_number, axis_number + 1)
    return torch.cat(list(values), axis_number)


def _layer_norm(x: Tensor, axes: Tensor, epsilon: Tensor, gamma: Any = None, beta: Any = None) -> Tensor:
    if [axis % x.dim() for axis in axes.tolist()] != [x.dim() - 1]:
        raise NotImplementedError(f"axes={axes.tolist()}")
    return F.layer_norm(x, x.shape[-1:], gamma, beta, float(epsilon))


def _dequantize(quantized_data: Tensor, zero_point: Tensor, scale: Tensor, axis: Tensor) -> Tensor:
    shape = [-1 if place == int(axis) % quantized_data.dim() else 1 for place in range(quantized_data.dim())]
    return (quantized_data.float() - zero_point.view(shape)) * scale.view(shape)


def _topk(x: Tensor, k: Tensor, axis: Any = -1, ascending: Any = False, **_: Any) -> Sequence[Tensor]:
    ranked = x.sort(dim=int(axis), descending=not ascending, stable=True)
    return [part.narrow(int(axis), 0, int(k)) for part in ranked]


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x, y: function(x, y)


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x: function(x)


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axes=None, keep_dims=False: function(
        x, list(range(x.dim())) if axes is None else axes.tolist(), bool(keep_dims)
    )


_UNARY = {
    name: getattr(torch, name)
    for name in ("abs", "exp", "floor", "relu", "sigmoid", "sqrt", "tanh", "square")
}
_UNARY |= {"silu": F.silu, "softplus": F.softplus, "identity": lambda x: x, "logical_not": torch.logical_not}
_BINARY = {
    name: getattr(torch, name)
    for name in ("add", "sub", "mul", "pow", "maximum", "minimum", "less", "greater")
}
_BINARY |= {
    name: getattr(torch, name)
    for name in ("less_equal", "greater_equal", "not_equal", "logical_and", "logical_or")
}
_BINARY |= {
    "equal": torch.eq,
    "real_div": operator.truediv,
    "floor_div": operator.floordiv,
    "mod": torch.remainder,
}
_REDUCTIONS: dict[str, Any] = {"reduce_sum": torch.sum, "reduce_mean": torch.mean, "reduce_max": torch.amax}

OPS: dict[str, Callable[..., Any]] = {
    **{name: _unary(function) for name, function in _UNARY.items()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    **{name: _reduction(function) for name, function in _REDUCTIONS.items()},
    "batch_norm": lambda x, mean, variance, epsilon, gamma=None, beta=None: F.batch_norm(
        x, mean, variance, gamma, beta, eps=float(epsilon)
    ),
    "cast": lambda x, dtype: x,  # as every result, it is then rounded to its declared type
    "clip": lambda x, alpha, beta: x.clamp(alpha, beta),
    "concat": _concat,
    "constexpr_affine_dequantize": _dequantize,
    "conv": _conv,
    "einsum": lambda values, equation: torch.einsum(equation, *values),
    "expand_dims": _expand_dims,
    "fill_like": lambda ref_tensor, value: value.expand(ref_tensor.shape),
    "gather": _gather,
    "gather_nd": _gather_nd,
    "gather_along_axis": lambda x, indices, axis, validate_indices=False: x.gather(int(axis), indices),
    "gelu": lambda x, mode="EXACT": F.gelu(
        x, approximate={"EXACT": "none", "TANH_APPROXIMATION": "tanh"}[mode]
    ),
    "layer_norm": _layer_norm,
    "linear": lambda x, weight, bias=None: F.linear(x, weight, bias),
    "log": lambda x, epsilon: (x + epsilon).log(),
    "matmul": lambda x, y, transpose_x=False, transpose_y=False: (
        (x.mT if transpose_x else x) @ (y.mT if transpose_y else y)
    ),
    "pad": _pad,
    "range_1d": lambda start, end, step: torch.arange(start, end, step),
    "reduce_argmax": lambda x, axis, keep_dims=False, output_dtype=None: x.argmax(int(axis), bool(keep_dims)),
    "reshape": lambda x, shape: x.reshape(shape.tolist()),
    "rsqrt": lambda x, epsilon: (x + epsilon).rsqrt(),
    "select": lambda cond, a, b: torch.where(cond, a, b),
    "slice_by_index": lambda x, **limits: x[_index(**limits)],
    "softmax": lambda x, axis=-1: x.softmax(int(axis)),
    "split": lambda x, axis, num_splits=None, split_sizes=None: (
        x.chunk(int(num_splits), int(axis))
        if split_sizes is None
        else x.split(split_sizes.tolist(), int(axis))
    ),
    "squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(axes.tolist()),
    "stack": lambda values, axis: torch.stack(values, int(axis)),
    "tile": lambda x, reps: x.repeat(reps.tolist()),
    "topk": _topk,
    "transpose": lambda x, perm: x.permute(perm.tolist()),
}
