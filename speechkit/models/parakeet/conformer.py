"""The blocks of a FastConformer. Constant factors and batch norm are folded into the weights.

Axes: M packed frames, B utterances, T frames, D features, H heads, K features a head.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.models.weights import Weights
from speechkit.nn.packing import Layout
from speechkit.nn.positions import sinusoids

_BATCH_NORM_EPSILON = 1e-5
_FEWEST_POSITIONS = 256
_HIDDEN = -1e4  # and not -inf, which Core ML mishandles in fp16


class ConformerBlock:
    """Its input, and all that it adds to it, is `gain` times the checkpoint's. Its last norm undoes that."""

    def __init__(self, weights: Weights, heads: int, gain: float = 1.0) -> None:
        weights = replace(weights, norm_epsilon=weights.norm_epsilon * gain**2)
        self.first = FeedForward(weights / "norm_feed_forward1", weights / "feed_forward1", gain)
        self.attention = RelativeAttention(weights / "norm_self_att", weights / "self_attn", heads, gain)
        self.convolution = Convolution(weights / "norm_conv", weights / "conv", gain)
        self.second = FeedForward(weights / "norm_feed_forward2", weights / "feed_forward2", gain)
        self.norm = (weights / "norm_out").layer_norm()

    def __call__(self, x: Tensor, packing: Layout) -> Tensor:
        """[M, D] -> [M, D], overwriting `x`."""
        x += self.first(x)
        x += self.attention(x, packing)
        x += self.convolution(x, packing)
        x += self.second(x)
        return self.norm(x)


class FeedForward:
    def __init__(self, norm: Weights, weights: Weights, gain: float) -> None:
        self.norm = norm.layer_norm()
        self.widen = (weights / "linear1").linear("swish")
        self.narrow = (weights / "linear2").linear(scale=gain / 2)

    def __call__(self, x: Tensor) -> Tensor:
        return self.narrow(self.widen(self.norm(x)))


class RelativeAttention:
    """Transformer-XL's scores, (q + u) k + (q + v) p, as (q + u) k + (q + u) p + (v - u) p."""

    def __init__(self, norm: Weights, weights: Weights, heads: int, gain: float) -> None:
        backend = weights.backend
        self.heads = heads
        self.norm = norm.layer_norm()
        content, position = weights["bias_u"], weights["bias_v"]  # [H, K]
        scale = content.shape[1] ** -0.5
        matrices, biases = zip(*((weights / f"{part}_proj").affine() for part in "qkv"), strict=True)
        self.project = backend.linear(
            torch.cat([matrices[0] * scale, *matrices[1:]]),
            torch.cat([(biases[0] + content.flatten()) * scale, *biases[1:]]),
        )
        self.out = (weights / "o_proj").linear(scale=gain)
        self._position_weight = weights.placed("relative_k_proj.weight")
        self._position_query = backend.place((position - content)[:, None] * scale)  # [H, 1, K]
        self._cached = self._project_positions(1)

    def __call__(self, x: Tensor, packing: Layout) -> Tensor:
        return self.out(packing.apply(self._attend, self.project(self.norm(x))))

    def _attend(self, projected: Tensor, padding: Tensor | None) -> Tensor:
        """[B, T, 3 * D] -> [B, T, H, K]."""
        batch, frames, _ = projected.shape
        queries, keys, values = (
            projected.view(batch, frames, 3, self.heads, -1).permute(2, 0, 3, 1, 4).contiguous()
        )
        positions, position_bias = self._positions(frames)
        by_distance = (queries @ positions.mT).add_(position_bias)  # [B, H, T, 2 * T - 1]
        # Query i meets key j in column T - 1 - i + j.
        width = max(2 * frames - 2, 1)
        skewed = by_distance.flatten(2)[:, :, frames - 1 : frames - 1 + frames * width]
        shifted = skewed.unflatten(2, (frames, width))[..., :frames]
        scores = (queries @ keys.mT).add_(shifted)
        if padding is not None:
            scores.masked_fill_(padding[:, None, None], _HIDDEN)
        attended: Tensor = scores.softmax(3) @ values
        return attended.transpose(1, 2)

    def _positions(self, frames: int) -> tuple[Tensor, Tensor]:
        """Keys [H, 2 * T - 1, K] and biases [H, 1, 2 * T - 1] of the distances from T - 1 down to 1 - T."""
        keys, biases = self._cached
        if 2 * frames - 1 > keys.shape[1]:
            keys, biases = self._cached = self._project_positions(
                -(-frames // _FEWEST_POSITIONS) * _FEWEST_POSITIONS
            )
        window = slice(keys.shape[1] // 2 + 1 - frames, keys.shape[1] // 2 + frames)
        return keys[:, window], biases[:, :, window]

    def _project_positions(self, frames: int) -> tuple[Tensor, Tensor]:
        weight = self._position_weight
        distances = torch.arange(frames - 1, -frames, -1, device=weight.device)
        waves = sinusoids(distances, weight.shape[1]).to(weight.dtype)
        keys = F.linear(waves, weight).unflatten(1, (self.heads, -1)).transpose(0, 1).contiguous()
        return keys, self._position_query @ keys.mT


class Convolution:
    def __init__(self, norm: Weights, weights: Weights, gain: float) -> None:
        self.norm = norm.layer_norm()
        self.widen = (weights / "pointwise_conv1").linear()
        batch_norm = weights / "norm"
        normalising = batch_norm["weight"] * (batch_norm["running_var"] + _BATCH_NORM_EPSILON).rsqrt()
        taps, bias = (weights / "depthwise_conv").affine()  # [D, width]
        self.taps = weights.backend.place((taps * normalising[:, None])[:, None, None])
        self.bias = weights.backend.place(
            (bias - batch_norm["running_mean"]) * normalising + batch_norm["bias"]
        )
        self.out = (weights / "pointwise_conv2").linear(scale=gain)

    def __call__(self, x: Tensor, packing: Layout) -> Tensor:
        return self.out(F.silu(packing.apply(self._convolve, F.glu(self.widen(self.norm(x))))))

    def _convolve(self, x: Tensor, padding: Tensor | None) -> Tensor:
        x = x if padding is None else x.masked_fill(padding[:, :, None], 0)
        # As an image with its channels last, which is how the frames already lie in memory.
        image = x[:, None].permute(0, 3, 1, 2)
        image = F.conv2d(
            image, self.taps, self.bias, padding=(0, self.taps.shape[3] // 2), groups=len(self.taps)
        )
        return image[:, :, 0].mT
