"""A pre-norm Transformer decoder, for inference, from weights under transformers' names.

Axes: B utterances, T encoder frames, Q new tokens an utterance, D features, H heads, N rows, V tokens.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechkit.models.weights import Weights
from speechkit.nn.attention import mask_to_bias
from speechkit.nn.cache import EncoderMemory, KVCache
from speechkit.nn.layers import Layer
from speechkit.nn.onednn import Activation
from speechkit.scorers.interface import Encoded


def projections(attention: Weights, parts: str, heads: int) -> Layer:
    """The projections named in `parts` ("q", "k", "v") as one layer, with the queries' scale folded in."""
    weights, biases = [], []
    for part in parts:
        weight = attention[f"{part}_proj.weight"]
        scale = (len(weight) // heads) ** -0.5 if part == "q" else 1.0
        weights.append(weight * scale)
        # What all keys share cannot change the softmax.
        biases.append(torch.zeros(len(weight)) if part == "k" else attention[f"{part}_proj.bias"] * scale)
    return attention.backend.linear(torch.cat(weights), torch.cat(biases))


class Block(nn.Module):
    """The parts that encoder and decoder blocks share."""

    def __init__(self, weights: Weights, heads: int, activation: Activation = "gelu") -> None:
        super().__init__()
        self.heads = heads
        self.self_norm = (weights / "self_attn_layer_norm").layer_norm()
        self.self_in = projections(weights / "self_attn", "qkv", heads)
        self.self_out = (weights / "self_attn.out_proj").linear()
        self.feed_norm = (weights / "final_layer_norm").layer_norm()
        self.feed_in = (weights / "fc1").linear(activation)
        self.feed_out = (weights / "fc2").linear()

    def project(self, x: Tensor) -> Tensor:
        """[B, T, D] -> queries, keys and values [B, T, 3, H, D / H]."""
        return self.self_in(self.self_norm(x)).view(*x.shape[:2], 3, self.heads, -1)

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.feed_out(self.feed_in(self.feed_norm(x))).add_(x)


class _DecoderBlock(Block):
    def __init__(self, weights: Weights, heads: int, index: int, activation: Activation) -> None:
        super().__init__(weights, heads, activation)
        self.index = index
        self.cross_norm = (weights / "encoder_attn_layer_norm").layer_norm()
        self.cross_query = projections(weights / "encoder_attn", "q", heads)
        self.cross_memory = projections(weights / "encoder_attn", "kv", heads)
        self.cross_out = (weights / "encoder_attn.out_proj").linear()

    def remember(self, output: Tensor) -> Tensor:
        """[B, T, D] -> keys and values [2, B, H, T, D / H]."""
        return self.cross_memory(output).view(*output.shape[:2], 2, self.heads, -1).permute(2, 0, 3, 1, 4)

    def forward(self, x: Tensor, cache: KVCache, memory: EncoderMemory) -> Tensor:
        projected = self.project(x).permute(2, 0, 3, 1, 4)  # [3, B, H, Q, D / H]
        attended = cache.attend(self.index, projected[0], projected[1:])
        x = self.self_out(attended.transpose(1, 2).flatten(2)).add_(x)
        queries = self.cross_query(self.cross_norm(x)).view(*x.shape[:2], self.heads, -1)
        attended = memory.attend(self.index, queries.transpose(1, 2))
        return self.feed_forward(self.cross_out(attended.transpose(1, 2).flatten(2)).add_(x))


class TransformerDecoder(nn.Module):
    """An `AttentionDecoder`."""

    def __init__(
        self,
        weights: Weights,
        layers: int,
        heads: int,
        embedding: Tensor,
        positions: Tensor,
        projection: Layer,
        activation: Activation,
    ) -> None:
        super().__init__()
        self.heads = heads
        self.embedding = weights.backend.place(embedding)  # [V, D]
        self.positions = weights.backend.place(positions)  # [context, D]
        self.blocks = weights.layers(layers, lambda own, index: _DecoderBlock(own, heads, index, activation))
        self.norm = (weights / "layer_norm").layer_norm()
        self.projection = projection

    def remember(self, encoded: Encoded) -> EncoderMemory:
        batch, frames, size = encoded.output.shape
        memory = self.positions.new_empty(len(self.blocks), 2, batch, self.heads, frames, size // self.heads)
        for part in cache_sized_parts(encoded.output):
            for layer, block in zip(memory, self.blocks, strict=True):
                layer[:, part] = block.remember(encoded.output[part].to(memory.dtype))
        bias = self.frame_bias(encoded)
        return EncoderMemory(memory, None if bias is None else bias[:, None, None])

    def frame_bias(self, encoded: Encoded) -> Tensor | None:
        """What cross-attention adds to its score of each frame, [B, T]."""
        return mask_to_bias(encoded.real_frames, self.positions.dtype)

    def step(self, tokens: Tensor, positions: Tensor, cache: KVCache, memory: EncoderMemory) -> Tensor:
        x = F.embedding(tokens, self.embedding) + F.embedding(positions, self.positions)  # [B, Q, D]
        for block in self.blocks:
            x = block(x, cache, memory)
        return self.norm(x)

    def logits(self, features: Tensor) -> Tensor:
        return self.projection(features)


def cache_sized_parts(batch: Tensor) -> list[slice]:
    """How to split a batch of windows: one already fills a CPU, and more would only leave its cache."""
    size = 1 if batch.is_cpu else len(batch)
    return [slice(start, start + size) for start in range(0, len(batch), size)]
