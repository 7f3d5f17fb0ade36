"""Sinusoidal position encodings."""

import torch
from torch import Tensor


def sinusoids(positions: Tensor, size: int) -> Tensor:
    """[T] -> [T, size], sines and cosines in turn."""
    rates = 1 / 10_000 ** (torch.arange(0, size, 2, device=positions.device) / size)
    angles = positions[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)
