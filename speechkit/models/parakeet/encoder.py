"""The FastConformer encoder, from samples to frames.

Axes: B utterances, T frames, F mel bands, C channels, D features.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.audio.features import NormalisedLogMel
from speechkit.audio.reading import SAMPLE_RATE
from speechkit.cancellation import check_cancelled
from speechkit.models.frames import encode_in_parts
from speechkit.models.parakeet.conformer import ConformerBlock
from speechkit.models.weights import Weights
from speechkit.nn.layers import Layer
from speechkit.nn.packing import Layout, OneWindow, Packing


class FastConformer:
    """`config` is transformers' `encoder_config`. `head` is applied to each frame of the output."""

    def __init__(
        self, weights: Weights, config: dict[str, Any], features: NormalisedLogMel, head: Layer = lambda x: x
    ) -> None:
        self.features = features
        self.head = head
        factor = config.get("subsampling_factor", 8)
        self.frame_duration = factor * features.hop / SAMPLE_RATE
        # Scaling the input up would overflow fp16, so the first block's sums are scaled down.
        gain = config["hidden_size"] ** -0.5 if config.get("scale_input", True) else 1.0
        self.subsampling = Subsampling(weights / "subsampling", factor)
        self.blocks = weights.layers(
            config["num_hidden_layers"],
            lambda own, index: ConformerBlock(own, config["num_attention_heads"], 1 if index else gain),
        )

    def __call__(self, waveforms: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return encode_in_parts(self._encode, waveforms, self.frame_duration, self.features.filters.device)

    def _encode(self, waveforms: Sequence[Tensor]) -> list[Tensor]:
        inputs = []
        for waveform in waveforms:
            check_cancelled()
            inputs.append(self.subsampling(self.features(waveform)))
        packing = Packing([len(frames) for frames in inputs], inputs[0].device)
        return packing.unpack(self._conform(packing.pack(inputs), packing))

    def encode_window(self, features: Tensor, lengths: Sequence[Tensor]) -> Tensor:
        """Padded `features` [T, F] -> [T / factor, D]. `lengths` count real frames after each halving."""
        x = self.subsampling(features, lengths)
        return self._conform(x, OneWindow(_padding(x, lengths[-1])[None]))

    def _conform(self, x: Tensor, layout: Layout) -> Tensor:
        x = self.subsampling.projection(x)
        for block in self.blocks:
            check_cancelled()
            x = block(x, layout)
        return self.head(x)


class Subsampling:
    """Halves time and frequency with a full convolution, and then with depthwise separable ones."""

    def __init__(self, weights: Weights, factor: int) -> None:
        floating = weights.floating
        self.dtype = weights.backend.dtype
        self.first = (floating / "layers.0").linear("relu")
        self.later = [
            (
                weights.placed(f"layers.{index}.weight"),
                weights.placed(f"layers.{index}.bias"),
                (floating / f"layers.{index + 1}").linear("relu"),
            )
            for index in range(2, 3 * (factor.bit_length() - 2), 3)
        ]
        weight, bias = (weights / "linear").affine()
        # The checkpoint's inputs run channel by channel, and ours band by band.
        weight = weight.unflatten(1, (len(self.later[0][0]), -1)).mT.flatten(1)
        self.projection = floating.backend.linear(weight, bias)

    def __call__(self, features: Tensor, lengths: Sequence[Tensor] = ()) -> Tensor:
        """One utterance's [T, F] -> [T / factor, F / factor * C], for `projection`."""
        padded, (frames, bands) = F.pad(features.to(self.dtype), (1, 1, 1, 1)), features.shape
        patches = [
            padded[row : row + frames : 2, column : column + bands : 2]
            for row in range(3)
            for column in range(3)
        ]
        x = self.first(torch.stack(patches, dim=2))  # [T / 2, F / 2, C]
        for stage, (taps, bias, mix) in enumerate(self.later):
            x = x.masked_fill(_padding(x, lengths[stage])[:, None, None], 0) if lengths else x
            image = F.conv2d(x[None].permute(0, 3, 1, 2), taps, bias, stride=2, padding=1, groups=len(taps))
            x = mix(image[0].permute(1, 2, 0))
        return x.flatten(1)


def _padding(x: Tensor, length: Tensor) -> Tensor:
    return torch.arange(len(x), dtype=torch.int32) >= length
