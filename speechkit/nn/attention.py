"""Dot-product attention. Queries arrive already scaled.

Axes: B utterances, H heads, Q queries, T keys, D features a head.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.nn import onednn

_FEW_SCORES = 400 * 400  # a head's; below it, one call for all heads is faster than a call each


def mask_to_bias(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.where(visible, 0.0, -torch.inf).to(dtype)


def attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None) -> Tensor:
    """A few queries [B, H, Q, D] over keys and values [B, H, T, D], as in a decoder step."""
    if not (onednn.is_faster_than_blas(queries) or torch.compiler.is_exporting()):
        return F.scaled_dot_product_attention(queries, keys, values, bias, scale=1.0)
    # The CPU's fused kernel is up to five times slower at these shapes.
    scores = queries.contiguous() @ keys.mT
    if bias is not None:
        scores += bias
    return scores.softmax(-1) @ values


def attend_sequences(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None) -> Tensor:
    """Many queries [B, Q, H, D] over keys and values [B, T, H, D] with `bias` [B, T] -> [B, Q, H * D]."""
    if not onednn.is_faster_than_blas(queries) or queries.shape[1] * keys.shape[1] < _FEW_SCORES:
        queries, keys, values = (part.transpose(1, 2) for part in (queries, keys, values))
        mask = None if bias is None else bias[:, None, None]
        return attend(queries, keys, values, mask).transpose(1, 2).flatten(2)
    attended = queries.new_empty(queries.shape)
    for index, out in enumerate(attended):
        row_bias = None if bias is None else bias[index]
        by_head = (part[index].transpose(0, 1).contiguous() for part in (queries, keys, values))
        # Head by head, the [Q, T] scores stay in the processor's cache.
        for head, (query, key, value) in enumerate(zip(*by_head, strict=True)):
            out[:, head] = onednn.linear(onednn.linear(query, key, row_bias).softmax(-1), value.T)
    return attended.flatten(2)
