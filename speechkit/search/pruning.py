"""Top-k with a fixed order for ties."""

from functools import lru_cache

import torch
from torch import Tensor

_BLOCK = 128


def best_columns(scores: Tensor, count: int) -> Tensor:
    """Columns [N, count] of the highest `scores` [N, V] (fp32), best first; all if there are fewer.

    Ties go to the lower column on every device, and NaN counts as highest so that it cannot hide.
    """
    rows, width = scores.shape
    if torch.compiler.is_exporting():  # Core ML cannot read a float's bits
        return scores.topk(min(count, width), dim=1).indices
    if width <= 4 * count * _BLOCK:
        return _top(scores, count)
    # The best lie in the blocks with the best maxima, and finding maxima is far cheaper than top-k.
    whole = width - width % _BLOCK
    maxima = scores[:, :whole].unflatten(1, (-1, _BLOCK)).amax(2)
    blocks = _top(maxima, count).sort(1).values
    columns = column_range(0, _BLOCK, scores.device).add(blocks[:, :, None], alpha=_BLOCK).flatten(1)
    columns = torch.cat([columns, column_range(whole, width, scores.device).expand(rows, -1)], dim=1)
    return columns.gather(1, _top(scores.gather(1, columns), count))


@lru_cache(maxsize=64)
def column_range(start: int, stop: int, device: torch.device) -> Tensor:
    """Shared between callers, so never written to."""
    with torch.inference_mode(False):
        return torch.arange(start, stop, device=device)


def _top(scores: Tensor, count: int) -> Tensor:
    count = min(count, scores.shape[1])
    # torch.topk orders ties as it likes, so it ranks integers: the score's bits, then the column.
    bits = (scores.nan_to_num(torch.inf, torch.inf, -torch.inf) + 0.0).view(torch.int32)  # -0 becomes 0
    rising = torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    keys = rising.long() * 2**32 - column_range(0, scores.shape[1], scores.device)
    return keys.topk(count, dim=1).indices
