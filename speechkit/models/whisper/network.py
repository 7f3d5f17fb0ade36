"""Whisper's encoder and decoder, for inference.

Axes: B utterances, T encoder frames, D features.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechkit.cancellation import check_cancelled
from speechkit.models.transformer import Block, TransformerDecoder
from speechkit.models.weights import Weights
from speechkit.models.whisper.padding import ThinnedEncoded
from speechkit.nn.attention import attend_sequences
from speechkit.scorers.interface import Encoded

_STEM_REACH, _MULTIPLE = 6, 64  # frames; few distinct shapes, since kernels are built per shape


class _Convolution(nn.Module):
    """Width 3 and then GELU, as a linear layer over three frames side by side."""

    def __init__(self, weights: Weights, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.linear = weights.backend.linear(weights["weight"].mT.flatten(1), weights["bias"], "gelu")

    def forward(self, x: Tensor) -> Tensor:
        padded, frames = F.pad(x, (0, 0, 1, 1)), x.shape[1]
        return self.linear(
            torch.cat([padded[:, tap : tap + frames : self.stride] for tap in range(3)], dim=2)
        )


class _EncoderBlock(Block):
    def forward(self, x: Tensor, bias: Tensor | None = None, kept: Tensor | None = None) -> Tensor:
        """All frames are attended to, with `bias` [B, T]; only the `kept` ones come out."""
        queries, keys, values = self.project(x).unbind(2)
        if kept is not None:
            windows = torch.arange(len(x), device=x.device)[:, None]
            x, queries = x[windows, kept], queries[windows, kept]
        return self.feed_forward(self.self_out(attend_sequences(queries, keys, values, bias)).add_(x))


class WhisperEncoder(nn.Module):
    def __init__(self, weights: Weights, layers: int, heads: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(_Convolution(weights / "conv1", 1), _Convolution(weights / "conv2", 2))
        self.positions = weights.placed("embed_positions.weight")  # [T, D]
        self.blocks = weights.layers(layers, lambda own, _: _EncoderBlock(own, heads))
        self.norm = (weights / "layer_norm").layer_norm()

    def forward(
        self,
        features: Tensor,
        kept: Tensor | None = None,
        bias: Tensor | None = None,
        heard: int | None = None,
    ) -> Tensor:
        """[B, 2 * T, mel bands] -> [B, T, D], or only the frames that `thin_frames` kept.

        Past `heard` frames there is only padding, on which the convolutions give the same again and again.
        """
        frames = len(self.positions)
        needed = (
            frames
            if heard is None
            else min(frames, (heard + _STEM_REACH) // _MULTIPLE * _MULTIPLE + _MULTIPLE)
        )
        x = self.stem(features[:, : 2 * needed].to(self.positions.dtype))
        if needed < frames:
            x = torch.cat([x[:, :-1], x[:, -2:-1].expand(-1, frames - needed, -1), x[:, -1:]], dim=1)
        x = self.blocks[0](x + self.positions, kept=kept)
        for block in self.blocks[1:]:
            check_cancelled()
            x = block(x, bias)
        return self.norm(x)


class WhisperDecoder(TransformerDecoder):
    def frame_bias(self, encoded: Encoded) -> Tensor | None:
        # Whisper was trained to attend to its padding too, so `lengths` masks nothing.
        return encoded.bias if isinstance(encoded, ThinnedEncoded) else None
