"""The Transformer of wav2vec2.

Axes: M packed frames, B utterances, T frames, D features, H heads, K features a head.
"""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.models.transformer import projections
from speechkit.models.weights import Weights
from speechkit.nn.attention import attend_sequences
from speechkit.nn.convolution import Convolution
from speechkit.nn.layers import Layer
from speechkit.nn.packing import Layout

_HIDDEN = -3e4  # and not -inf, which Core ML mishandles in fp16
_WEIGHT_NORMS = (("weight_g", "weight_v"), tuple(f"parametrizations.weight.original{i}" for i in (0, 1)))


class PositionalConvolutions:
    """One wide convolution or, in data2vec, several narrow ones with a norm each."""

    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        self.is_normed = config["model_type"] == "data2vec-audio"
        count = config["num_conv_pos_embeddings"]
        self.layers = []
        for name in [f"layers.{index}.conv" for index in range(count)] if self.is_normed else ["conv"]:
            weight = weights.backend.place(_kernel(weights / name))
            self.layers.append(
                Convolution(
                    weight,
                    (weights / name).placed("bias"),
                    padding=weight.shape[2] // 2,
                    groups=config["num_conv_pos_embedding_groups"],
                    activation="none" if self.is_normed else "gelu",
                )
            )

    def __call__(self, x: Tensor, padding: Tensor | None) -> Tensor:
        """[B, T, D] -> [B, T, D]."""
        for layer in self.layers:
            x = layer(x if padding is None else x.masked_fill(padding[:, :, None], 0))[:, : x.shape[1]]
            x = F.gelu(F.layer_norm(x, x.shape[2:])) if self.is_normed else x
        return x


def _kernel(weights: Weights) -> Tensor:
    """A convolution's weight, which may be stored as a size and a direction for each tap."""
    for size, direction in _WEIGHT_NORMS:
        if size in weights:
            return weights[size] * F.normalize(weights[direction], dim=(0, 1))  # type: ignore[arg-type]
    return weights["weight"]


class Block:
    def __init__(self, weights: Weights, heads: int, norms_first: bool) -> None:
        self.heads, self.norms_first = heads, norms_first
        self.attention_norm = (weights / "layer_norm").layer_norm()
        self.queries_values = projections(weights / "attention", "qv", heads)
        self.keys = projections(weights / "attention", "k", heads)
        self.out = (weights / "attention.out_proj").linear()
        self.feed_norm = (weights / "final_layer_norm").layer_norm()
        self.widen = (weights / "feed_forward.intermediate_dense").linear("gelu")
        self.narrow = (weights / "feed_forward.output_dense").linear()
        adapter = replace(weights.floating / "adapter_layer", norm_epsilon=1e-5)
        self.adapter = _adapter(adapter) if "norm.weight" in adapter else None

    def __call__(self, x: Tensor, layout: Layout) -> Tensor:
        """[M, D] -> [M, D]."""
        if not self.norms_first:
            x = self.attention_norm(self._attention(x, layout).add_(x))
            return self.feed_norm(self.narrow(self.widen(x)).add_(x))
        x = self._attention(self.attention_norm(x), layout).add_(x)
        x = self.narrow(self.widen(self.feed_norm(x))).add_(x)
        return self.adapter(x).add_(x) if self.adapter else x

    def _attention(self, x: Tensor, layout: Layout) -> Tensor:
        projected = torch.cat([self.queries_values(x), self.keys(layout.apply(_centred, x))], dim=1)
        return self.out(layout.apply(self._attend, projected))

    def _attend(self, projected: Tensor, padding: Tensor | None) -> Tensor:
        """[B, T, 3 * D] -> [B, T, D]."""
        queries, values, keys = projected.view(*projected.shape[:2], 3, self.heads, -1).unbind(2)
        bias = None if padding is None else padding.to(projected.dtype) * _HIDDEN
        return attend_sequences(queries, keys, values, bias)


def _centred(x: Tensor, padding: Tensor | None) -> Tensor:
    """[B, T, D] without its mean over time.

    What all keys share cannot change the softmax, but in wav2vec2 it drives scores past 10,000, where half
    precision has no digits left for the rest.
    """
    if padding is None:
        return x - x.mean(1, keepdim=True)
    real = 1 - padding[:, :, None].to(x.dtype)
    return (x - (x * (real / real.sum(1, keepdim=True))).sum(1, keepdim=True)) * real


def _adapter(weights: Weights) -> Layer:
    """The small layer that MMS has for each language."""
    norm, narrow = (weights / "norm").layer_norm(), (weights / "linear_1").linear("relu")
    widen = (weights / "linear_2").linear()
    return lambda x: widen(narrow(norm(x)))
