"""ESPnet's own front end and encoder. This is the only part that needs ESPnet installed."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.errors import first_line
from speechkit.models.espnet.files import EspnetCheckpoint
from speechkit.models.frames import encode_each, measure_frame_duration

_FEWEST_SAMPLES = 4000  # subsampling refuses less than its own span
# These load further checkpoints, with code, from wherever the config says.
_UNSAFE = {
    "frontend": ("s3prl", "fused", "huggingface", "espnet_ssl"),
    "encoder": ("wav2vec2", "hubert", "avhubert", "beats"),
}


class EspnetEncoder:
    """Runs in fp32, and one utterance at a time, since padding changes what ESPnet's encoders give."""

    def __init__(self, checkpoint: EspnetCheckpoint, device: torch.device) -> None:
        settings: dict[str, Any] = checkpoint.config | {"init": None, "specaug": None}
        for part, kinds in _UNSAFE.items():
            if settings.get(part) in kinds:
                raise checkpoint.error(f"{part}={settings[part]} is not supported: loading it could run code")
        rate = str((settings.get("frontend_conf") or {}).get("fs", SAMPLE_RATE)).lower()
        if settings.get("input_size") is not None or rate not in ("16k", "16000"):
            raise checkpoint.error("only models that take audio at 16000 Hz are supported")
        if statistics := (settings.get("normalize_conf") or {}).get("stats_file"):
            if not (found := checkpoint.locate(statistics)):
                raise checkpoint.error(f"it lacks {statistics}")
            settings["normalize_conf"] = settings["normalize_conf"] | {"stats_file": str(found)}
        try:
            from espnet2.tasks.asr import ASRTask
        except ImportError as error:
            hint = "in speechkit's folder, run: pip install '.[espnet]'"
            raise checkpoint.error(f"ESPnet's encoders need ESPnet ({error}); {hint}") from error
        try:
            self._network = ASRTask.build_model(Namespace(**settings))
            self._network.load_state_dict(checkpoint.state)
        except Exception as error:  # ESPnet raises many kinds
            raise checkpoint.error(f"ESPnet cannot build it: {first_line(error)}") from error
        self._network.decoder = None
        self._network.to(device).eval()
        self._device = device
        self.frame_duration = measure_frame_duration(lambda silence: self._encode(silence.to(device)))

    def __call__(self, waveforms: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return encode_each(self._encode, waveforms, _FEWEST_SAMPLES, self._device)

    def _encode(self, waveform: Tensor) -> Tensor:
        output, _ = self._network.encode(waveform[None], torch.tensor([len(waveform)], device=self._device))
        frames: Tensor = (output[0] if isinstance(output, tuple) else output)[0]  # intermediate CTC adds more
        return frames
