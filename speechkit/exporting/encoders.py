"""Feature front ends and encoders, for a window of fixed size.

Axes: F features, T frames, D encoder features or labels.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.audio.features import HOP, KaldiFilterbank, standardise
from speechkit.audio.reading import SAMPLE_RATE
from speechkit.errors import OptionError
from speechkit.exporting.masking import masking
from speechkit.exporting.parts import Part, divide, integers
from speechkit.models.ctc import WAV2VEC2_TYPES
from speechkit.models.frames import FrameModel
from speechkit.models.parakeet.encoder import FastConformer
from speechkit.models.seamless import TranslationModel
from speechkit.models.transformers_encoder import TransformersEncoder
from speechkit.models.wav2vec2.encoder import Wav2Vec2
from speechkit.models.whisper.model import Whisper
from speechkit.runtime.encoder import AUDIO, ENCODED

Stage = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class _Stages(NamedTuple):
    features: str  # the name of what passes between the two
    front: Stage  # samples [n] and their number [1] -> features [1, F, T] and their length [1]
    encoder: Stage  # those two -> [T, D] and its length [1]


def function_name(window: float) -> str:
    return f"window_{window:g}s".replace(".", "_")


def encoder_parts(model: Whisper | FrameModel, windows: Sequence[float]) -> list[Part]:
    name, front, encoder = _stages(model)

    def preprocess(audio: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        return front(audio[0], length)

    def encode(features: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        output, frames = encoder(features, length)
        return output.T.masked_fill(torch.arange(len(output), dtype=torch.int32) >= frames, 0)[
            None
        ], frames.clamp(min=1)

    parts = []
    for window in windows:
        size, function = round(window * SAMPLE_RATE), function_name(window) if windows[1:] else "main"
        audio = torch.randn(1, size, generator=torch.Generator().manual_seed(0)) / 10
        inputs = dict(zip(AUDIO, (audio, integers(size)), strict=True))
        first = Part("Preprocessor", preprocess, inputs, (name, f"{name}_length"), True, function)
        parts += [first, Part("Encoder", encode, first.run(), ENCODED, function=function)]
    return parts


def _stages(model: Whisper | FrameModel) -> _Stages:
    if isinstance(model, Whisper):
        return _whisper(model)
    if isinstance(model.encoder, FastConformer):
        return _conformer(model.encoder)
    if isinstance(model.encoder, Wav2Vec2):
        return _wav2vec2(model.encoder)
    if isinstance(model, TranslationModel) and isinstance(model.encoder, TransformersEncoder):
        return _seamless(model.encoder.network, model.encoder.extractor)
    raise OptionError(
        f"model {model.name!r} cannot be exported; Whisper, FastConformer, SeamlessM4T and these can: "
        + ", ".join(WAV2VEC2_TYPES)
    )


def _whisper(model: Whisper) -> _Stages:
    """It hears its padding, so the lengths only pass through."""
    return _Stages(
        "mel",
        lambda audio, length: (model.features(audio).T[None], divide(length, HOP)),
        lambda mel, length: (model.encoder(mel.mT)[0], divide(length + 1, 2)),
    )


def _conformer(encoder: FastConformer) -> _Stages:
    def front(audio: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        frames = divide(length, encoder.features.hop)
        return encoder.features(audio, length, frames).T[None], frames

    def encode(mel: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        lengths = [length]
        for _ in range(1 + len(encoder.subsampling.later)):
            lengths.append(divide(lengths[-1] + 1, 2))
        return encoder.encode_window(mel[0].T, lengths[1:]), lengths[-1]

    return _Stages("mel", front, encode)


def _wav2vec2(encoder: Wav2Vec2) -> _Stages:
    """Its convolutions go with the front end, since the Neural Engine takes no axis as long as a waveform."""

    def front(audio: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        lengths = [length]
        for layer in encoder.convolutions:
            lengths.append(divide(lengths[-1] - layer.convolve.width, layer.convolve.stride) + 1)
        return encoder.features(audio, lengths).T[None], lengths[-1]

    return _Stages("features", front, lambda x, length: (encoder.encode_window(x[0].T, length), length))


def _seamless(network: Any, extractor: Any) -> _Stages:
    filterbank, stride = KaldiFilterbank(extractor.num_mel_bins), extractor.stride

    def front(audio: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        frames = divide(length - filterbank.WINDOW, HOP) + 1
        mel = standardise(filterbank(audio), frames, variance_floor=1e-7)
        is_real = torch.arange(len(mel), dtype=torch.int32)[:, None] < frames
        mel = F.pad(mel.masked_fill(~is_real, extractor.padding_value), (0, 0, 0, -len(mel) % stride))
        return mel.T[None], frames

    def encode(mel: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        stacked = mel[0].T.reshape(1, mel.shape[2] // stride, -1)
        # As in transformers, a last frame that is half padding is there, but is not attended to.
        whole, config = divide(length, stride), network.config
        mask = (torch.arange(stacked.shape[1], dtype=torch.int32) < whole)[None].int()
        with masking(network, stacked.shape[1], divide(length + stride - 1, stride)):
            output = network(stacked, attention_mask=mask).last_hidden_state[0]
        reach = config.adaptor_kernel_size // 2 * 2 - config.adaptor_kernel_size
        return output, divide(whole + reach, config.adaptor_stride) + 1 if config.add_adapter else whole

    return _Stages("mel", front, encode)
