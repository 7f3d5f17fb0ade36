"""CTC, transducer and hybrid models as their parts, any of which can be a researcher's own.

Axes: B utterances, T frames, D features or labels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain
from math import ceil
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.windows import WindowSizes
from speechkit.cancellation import check_cancelled
from speechkit.errors import ModelError
from speechkit.nn.lanes import lane_count, map_in_lanes
from speechkit.scorers.attention import AttentionDecoder
from speechkit.scorers.interface import Encoded
from speechkit.search.transducer import Joint, Predictor
from speechkit.text.pieces import PieceVocabulary
from speechkit.transcript import Seconds

_WINDOW_SIZES = WindowSizes(40 * SAMPLE_RATE, 10 * SAMPLE_RATE, 30 * SAMPLE_RATE, SAMPLE_RATE)
_PROBE_SAMPLES = 15_360  # a whole number of frames at any usual rate
_CPU_FRAMES = 640  # enough to keep the matrix products efficient, and their activations in the cache
_FEWEST_LANE_FRAMES = 128  # each lane reads all the weights, which fewer frames do not repay

Part = dict[str, Tensor]
"""What an encoder gave for one utterance, without padding."""


class Encoder(Protocol):
    @property
    def frame_duration(self) -> Seconds:
        """The time from one frame of output to the next."""

    def __call__(self, waveforms: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """B of [samples] at 16 kHz -> the output [B, T, D] and its lengths [B]."""


@dataclass(frozen=True, kw_only=True)
class FrameModel:
    encoder: Encoder
    vocabulary: PieceVocabulary
    blank: int
    name: str = "custom"
    device: str | torch.device = "cpu"
    """Where the encoder wants its waveforms."""
    language: str | None = None
    """The language that the model was loaded for, if it has to be told one."""
    identity: str | None = None
    """What its encoder's output depends on. Without one, that output is never cached."""
    window_sizes: WindowSizes = _WINDOW_SIZES

    @torch.inference_mode()
    def encode(self, waveforms: Sequence[Tensor]) -> Encoded:
        """Encodes 16 kHz `waveforms`, each whole."""
        return self._encoded(*self.encoder([waveform.to(self.device) for waveform in waveforms]), waveforms)

    def encode_apart(self, waveforms: Sequence[Tensor]) -> list[Part]:
        encoded = self.encode(waveforms)
        return [{"output": own[:n]} for own, n in zip(encoded.output, encoded.lengths.tolist(), strict=True)]

    def assemble(self, parts: Sequence[Part], waveforms: Sequence[Tensor]) -> Encoded:
        return self._encoded(*pad_frames([part["output"].to(self.device) for part in parts]), waveforms)

    def _encoded(self, output: Tensor, lengths: Tensor, waveforms: Sequence[Tensor]) -> Encoded:
        waveforms = [waveform.to(self.device) for waveform in waveforms]
        return Encoded(
            output, lengths, waveforms, vocabulary=self.vocabulary, frame_duration=self.encoder.frame_duration
        )


@dataclass(frozen=True, kw_only=True)
class CTCModel(FrameModel):
    """Its encoder gives each label's logit or log-probability."""


@dataclass(frozen=True, kw_only=True)
class TransducerModel(FrameModel):
    predictor: Predictor
    joint: Joint
    durations: Sequence[int] = ()
    """Empty for RNN-T."""
    max_symbols: int = 10


@dataclass(frozen=True, kw_only=True)
class HybridModel(FrameModel):
    """An attention decoder and a CTC head on one encoder. The vocabulary's end also starts a sentence."""

    decoder: AttentionDecoder
    ctc_head: Callable[[Tensor], Tensor] | None
    context: int | None = None
    """The most tokens that the decoder holds."""

    def ctc_alone(self) -> CTCModel:
        if self.ctc_head is None:
            raise ModelError(f"model {self.name!r} has no CTC head")
        shared = {part.name: getattr(self, part.name) for part in fields(FrameModel)}
        return replace(
            CTCModel(**shared),
            encoder=_WithHead(self.encoder, self.ctc_head),
            identity=self.identity and f"{self.identity} CTC",
        )


@dataclass(frozen=True)
class _WithHead:
    encoder: Encoder
    head: Callable[[Tensor], Tensor]

    @property
    def frame_duration(self) -> Seconds:
        return self.encoder.frame_duration

    def __call__(self, waveforms: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        output, lengths = self.encoder(waveforms)
        return self.head(output), lengths


def measure_frame_duration(encode: Callable[[Tensor], Tensor]) -> Seconds:
    """Of a function of one waveform to its frames [T, D]."""
    with torch.no_grad():
        shorter, longer = (len(encode(torch.zeros(n * _PROBE_SAMPLES))) for n in (1, 2))
    return _PROBE_SAMPLES / SAMPLE_RATE / (longer - shorter)


def encode_each(
    encode: Callable[[Tensor], Tensor], waveforms: Sequence[Tensor], fewest_samples: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """What an `Encoder` returns, from a function of one waveform to its frames [T, D]."""

    def padded(waveform: Tensor) -> Tensor:
        check_cancelled()
        return encode(F.pad(waveform, (0, max(0, fewest_samples - len(waveform)))))

    return pad_frames(map_in_lanes(padded, waveforms, list(map(len, waveforms)), device))


def encode_in_parts(
    encode: Callable[[Sequence[Tensor]], list[Tensor]],
    waveforms: Sequence[Tensor],
    frame_duration: Seconds,
    device: torch.device,
) -> tuple[Tensor, Tensor]:
    """The same from a function of several waveforms. On a CPU it gets parts of about equal length."""
    lanes, frames = lane_count(device), sum(map(len, waveforms)) / SAMPLE_RATE / frame_duration
    lanes = lanes if frames >= lanes * _FEWEST_LANE_FRAMES else 1
    count = lanes * max(1, ceil(frames / lanes / _CPU_FRAMES)) if device.type == "cpu" else 1
    parts: list[dict[int, Tensor]] = [{} for _ in range(min(count, len(waveforms)))]
    for index, waveform in sorted(enumerate(waveforms), key=lambda pair: -len(pair[1])):
        min(parts, key=lambda part: (sum(map(len, part.values())), len(part)))[index] = waveform
    inputs = [list(part.values()) for part in parts]
    encoded = map_in_lanes(encode, inputs, [sum(map(len, part)) for part in inputs], device)
    by_index = dict(zip(chain(*parts), chain(*encoded), strict=True))
    return pad_frames([by_index[index] for index in range(len(waveforms))])


def pad_frames(outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
    """What an `Encoder` returns, from each utterance's frames [T, D]."""
    output = pad_sequence(outputs, batch_first=True)
    return output, torch.tensor(list(map(len, outputs)), device=output.device)
