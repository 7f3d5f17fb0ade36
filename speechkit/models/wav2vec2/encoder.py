"""The encoder of wav2vec2, HuBERT, data2vec and UniSpeech, from samples to CTC logits.

Axes: M packed frames, B utterances, T frames, C channels, D features, V labels.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.audio.features import standardise
from speechkit.audio.reading import SAMPLE_RATE
from speechkit.cancellation import check_cancelled
from speechkit.models.frames import encode_in_parts
from speechkit.models.wav2vec2.blocks import Block, PositionalConvolutions
from speechkit.models.weights import Weights
from speechkit.nn.convolution import Convolution, normalise_groups
from speechkit.nn.packing import Layout, OneWindow, Packing

_FEWEST_SAMPLES = 1600  # convolutions refuse less than their own span


class Wav2Vec2:
    """`config` is transformers'. With `normalises`, each waveform gets mean 0 and variance 1."""

    def __init__(self, weights: Weights, head: Weights, config: dict[str, Any], normalises: bool) -> None:
        self._backend, self._normalises = weights.backend, normalises
        self.frame_duration: float = prod(config["conv_stride"]) / SAMPLE_RATE
        self.convolutions = [
            _Downsampling(weights / f"feature_extractor.conv_layers.{index}", stride, config)
            for index, stride in enumerate(config["conv_stride"])
        ]
        weights = replace(weights, norm_epsilon=config["layer_norm_eps"])
        norm = weights / "feature_projection.layer_norm"
        self.feature_norm = norm.layer_norm() if "weight" in norm else torch.nn.Identity()
        self.projection = (weights.floating / "feature_projection.projection").linear()
        self.positions = PositionalConvolutions(weights / "encoder.pos_conv_embed", config)
        self.norms_first = bool(config.get("do_stable_layer_norm"))
        self.norm = (weights / "encoder.layer_norm").layer_norm()
        self.blocks = (weights / "encoder").layers(
            config["num_hidden_layers"],
            lambda own, _: Block(own, config["num_attention_heads"], self.norms_first),
        )
        self.head = head.exact.linear()

    def __call__(self, waveforms: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return encode_in_parts(self._encode, waveforms, self.frame_duration, self._backend.device)

    def features(self, samples: Tensor, lengths: Sequence[Tensor] = ()) -> Tensor:
        """[n] -> [T, C]. If it is padded, `lengths` count the real samples, and frames after each layer."""
        samples = F.pad(samples, (0, max(0, _FEWEST_SAMPLES - len(samples))))[:, None]
        if self._normalises:
            samples = standardise(samples, lengths[0] if lengths else None, 0, variance_floor=1e-7)
        x = samples[None].to(self._backend.dtype)
        for index, layer in enumerate(self.convolutions):
            check_cancelled()
            x = layer(x, lengths[index + 1] if lengths else None)
        return x[0]

    def encode_window(self, features: Tensor, length: Tensor) -> Tensor:
        """[T, C], padded past `length` [1] -> [T, V]."""
        padding = torch.arange(len(features), dtype=torch.int32) >= length
        return self._logits(features, OneWindow(padding[None]))

    def _encode(self, waveforms: Sequence[Tensor]) -> list[Tensor]:
        inputs = list(map(self.features, waveforms))
        packing = Packing(list(map(len, inputs)), self._backend.device)
        return packing.unpack(self._logits(packing.pack(inputs), packing))

    def _logits(self, features: Tensor, layout: Layout) -> Tensor:
        """[M, C] -> [M, V]."""
        x = self.projection(self.feature_norm(features))
        x = x + layout.apply(self.positions, x)
        x = x if self.norms_first else self.norm(x)
        for block in self.blocks:
            check_cancelled()
            x = block(x, layout)
        return self.head((self.norm(x) if self.norms_first else x).float())


class _Downsampling:
    """A strided convolution; a norm of each frame, of each channel over time, or none; and GELU."""

    def __init__(self, weights: Weights, stride: int, config: dict[str, Any]) -> None:
        norm = weights / "layer_norm"
        self.norm = (norm.placed("weight"), norm.placed("bias")) if "weight" in norm else None
        self.is_over_time = (
            config["model_type"] != "data2vec-audio" and config["feat_extract_norm"] == "group"
        )
        self.convolve = Convolution(
            weights.placed("conv.weight"),
            weights.placed("conv.bias") if "conv.bias" in weights else None,
            stride,
            activation="none" if self.norm else "gelu",
        )

    def __call__(self, x: Tensor, length: Tensor | None) -> Tensor:
        """[1, T, C] -> [1, T', C'], of which `length` [1] frames are real."""
        x = self.convolve.forward(x)
        if self.norm is None:
            return x
        weight, bias = self.norm
        if not self.is_over_time:
            return F.gelu(F.layer_norm(x, weight.shape, weight, bias))
        if length is None:
            return F.gelu(normalise_groups(x, len(weight), weight, bias))
        return F.gelu(standardise(x[0], length, 0, variance_floor=1e-5) * weight + bias)[None]
