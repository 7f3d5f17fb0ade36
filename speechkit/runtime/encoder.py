"""An encoder of fixed windows: a Preprocessor package, and an Encoder package that takes its outputs."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.windows import WindowSizes
from speechkit.errors import OptionError
from speechkit.models.frames import pad_frames
from speechkit.runtime.package import Bundle

AUDIO, ENCODED = ("audio_signal", "audio_length"), ("encoder", "encoder_length")
FEWEST_SAMPLES = 1600


class BundleEncoder:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self.frame_duration = bundle, bundle.manifest.frame_duration
        fronts, encoders = bundle.functions("Preprocessor"), bundle.functions("Encoder")
        if [it.name for it in fronts] != [it.name for it in encoders]:
            raise bundle.error("its Preprocessor and its Encoder have different windows")
        self._windows = {
            front.expect(AUDIO, encoder.inputs).inputs["audio_signal"].shape[-1]: (
                front,
                encoder.expect(front.outputs, ENCODED),
            )
            for front, encoder in zip(fronts, encoders, strict=True)
        }
        self.sizes = sorted(self._windows)
        """Of its windows, in samples."""

    @property
    def window_sizes(self) -> WindowSizes:
        longest = self.sizes[-1]
        overlap = min(SAMPLE_RATE, longest // 8) * (self._bundle.manifest.kind != "translation")
        return WindowSizes(longest, longest // 3, longest, overlap, self._bundle.manifest.one_voice)

    def __call__(self, waveforms: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return pad_frames(list(map(self._encode, waveforms)))

    def _encode(self, waveform: Tensor) -> Tensor:
        """[T, D], through the smallest window that holds `waveform`."""
        if (size := next((size for size in self.sizes if size >= len(waveform)), None)) is None:
            raise OptionError(
                f"bundle {self._bundle.name!r} hears at most {self.sizes[-1] / SAMPLE_RATE:g} s at once, "
                f"not {len(waveform) / SAMPLE_RATE:.1f}; export it with longer windows"
            )
        front, encoder = self._windows[size]
        length = torch.tensor(max(len(waveform), FEWEST_SAMPLES))
        encoded = encoder(
            **front(audio_signal=F.pad(waveform, (0, size - len(waveform))), audio_length=length)
        )
        output, frames = encoded["encoder"][0].T, int(encoded["encoder_length"])
        if not 0 < frames <= len(output):
            raise encoder.error(f"encoder_length is {frames}, outside 1 to {len(output)}")
        return output[:frames]
