"""A .nemo archive, shown as a checkpoint in transformers' format. Nothing in it is unpacked or run."""

import json
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import yaml
from torch import Tensor

from speechkit.errors import first_line
from speechkit.models.checkpoint import Checkpoint, rename

# The values that our FastConformer can run. The first is NeMo's default, except in `_NO_DEFAULT`.
_SUPPORTED: dict[str, dict[str, tuple[Any, ...]]] = {
    "encoder": {
        "_target_": ("ConformerEncoder",),
        "subsampling": ("dw_striding",),
        "self_attention_model": ("rel_pos",),
        "att_context_size": (None, [-1, -1]),
        "causal_downsampling": (False,),
        "conv_norm_type": ("batch_norm",),
        "conv_context_size": (None,),
        "reduction": (None,),
        "feat_out": (-1,),
    },
    "preprocessor": {
        "_target_": ("AudioToMelSpectrogramPreprocessor",),
        "normalize": ("per_feature",),
        "window": ("hann",),
        "log": (True,),
        "log_zero_guard_type": ("add",),
        "log_zero_guard_value": (2**-24,),
        "frame_splicing": (1,),
        "lowfreq": (0,),
        "highfreq": (None, 8000),
        "mag_power": (2,),
        "mel_norm": ("slaney",),
        "exact_pad": (False,),
    },
    "decoder": {
        "_target_": ("ConvASRDecoder", "RNNTDecoder"),
        "normalization_mode": (None,),
        "blank_as_pad": (True,),
    },
    "tokenizer": {"type": ("bpe",)},
}
_NO_DEFAULT = ("_target_", "subsampling", "type")
_RENAMES = {
    r"^encoder\.pre_encode\.conv\.": "encoder.subsampling.layers.",
    r"^encoder\.pre_encode\.out\.": "encoder.subsampling.linear.",
    r"\.linear_([qkv])\.": r".\1_proj.",
    r"\.linear_out\.": ".o_proj.",
    r"\.linear_pos\.": ".relative_k_proj.",
    r"\.pos_bias_": ".bias_",
    r"\.batch_norm\.": ".norm.",
    r"^(ctc_)?decoder\.decoder_layers\.0\.": "ctc_head.",
    r"^decoder\.prediction\.embed\.": "decoder.embedding.",
    r"^decoder\.prediction\.dec_rnn\.": "decoder.",
    r"^joint\.pred\.": "decoder.decoder_projector.",
    r"^joint\.enc\.": "encoder_projector.",
    r"^joint\.joint_net\.\d+\.": "joint.head.",
}


class NemoArchive(Checkpoint):
    """Each weight can be read once: it is then let go, so that loading never holds two copies of a model."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self._path = name, path
        self._members: dict[str, tarfile.TarInfo] = {}
        with self._open("model_config.yaml") as file:
            settings = yaml.safe_load(file)
        try:
            self._refuse_unsupported(settings)
            self.config = _model_config(settings)
            self._audio = _audio_config(settings["preprocessor"])
            self._tokenizer = PurePosixPath(settings["tokenizer"]["model_path"].removeprefix("nemo:")).name
        except (KeyError, TypeError, AttributeError) as error:
            raise self.error(f"its model_config.yaml is not a speech recogniser's: {error!r}") from error

    def read(self, filename: str) -> bytes | None:
        if filename == "tokenizer.model":
            with self._open(self._tokenizer) as file:
                return file.read()
        return json.dumps(self._audio).encode() if filename == "preprocessor_config.json" else None

    @contextmanager
    def _open(self, filename: str) -> Iterator[IO[bytes]]:
        try:
            with tarfile.open(self._path) as archive:
                # Listing every member also finds a truncated archive.
                self._members = self._members or {
                    PurePosixPath(it.name).name: it for it in archive if it.isfile()
                }
                member = self._members.get(filename)
                if not (file := member and archive.extractfile(member)):
                    raise self.error(f"the archive has no {filename}")
                yield file
        except (tarfile.TarError, zlib.error, EOFError, OSError, yaml.YAMLError) as error:
            raise self.error(f"corrupt, or not a .nemo archive: {first_line(error)}") from error

    @cached_property
    def _readers(self) -> dict[str, Callable[[], Tensor]]:
        with self._open("model_weights.ckpt") as file:
            tensors = self._unpickle(file, "model_weights.ckpt")
        return {rename(key, _RENAMES): partial(tensors.pop, key) for key in tensors}

    def _refuse_unsupported(self, settings: dict[str, Any]) -> None:
        kind = settings.get("target", "model").rpartition(".")[2]
        for section, supported in _SUPPORTED.items():
            for name, values in supported.items():
                value = (settings.get(section) or {}).get(name, None if name in _NO_DEFAULT else values[0])
                value = value.rpartition(".")[2] if name == "_target_" and value else value
                if value not in values:
                    raise self.error(f"NeMo's {kind} with {section}.{name}={value!r} is not supported")
        if "Prompt" in kind or _big_blanks(settings):
            raise self.error(f"NeMo's {kind} with prompts or with several blanks is not supported")


def _big_blanks(settings: dict[str, Any]) -> bool:
    return "joint" in settings and (settings["joint"].get("num_extra_outputs") or 0) != len(
        _durations(settings)
    )


def _durations(settings: dict[str, Any]) -> list[int]:
    return list((settings.get("decoding") or {}).get("durations") or ())


def _model_config(settings: dict[str, Any]) -> dict[str, Any]:
    encoder, decoder = settings["encoder"], settings["decoder"]
    blank = decoder["vocab_size" if "joint" in settings else "num_classes"]
    config = {
        "model_type": "parakeet_ctc",
        "vocab_size": blank + 1,
        "encoder_config": {
            "hidden_size": encoder["d_model"],
            "num_hidden_layers": encoder["n_layers"],
            "num_attention_heads": encoder.get("n_heads", 4),
            "num_mel_bins": encoder["feat_in"],
            "subsampling_factor": encoder.get("subsampling_factor", 4),
            "scale_input": encoder.get("xscaling", True),
        },
    }
    if "joint" not in settings:
        return config
    return config | {
        "model_type": "parakeet_tdt" if _durations(settings) else "parakeet_rnnt",
        "blank_token_id": blank,
        "durations": _durations(settings),
        "num_decoder_layers": decoder["prednet"]["pred_rnn_layers"],
        "hidden_act": settings["joint"]["jointnet"]["activation"].lower(),
        "max_symbols_per_step": ((settings.get("decoding") or {}).get("greedy") or {}).get("max_symbols"),
    }


def _audio_config(preprocessor: dict[str, Any]) -> dict[str, Any]:
    rate = preprocessor.get("sample_rate", 16_000)
    window = preprocessor.get("n_window_size") or int(preprocessor.get("window_size", 0.02) * rate)
    return {
        "sampling_rate": rate,
        "win_length": window,
        "hop_length": preprocessor.get("n_window_stride")
        or int(preprocessor.get("window_stride", 0.01) * rate),
        "n_fft": preprocessor.get("n_fft") or 1 << (window - 1).bit_length(),
        "preemphasis": preprocessor.get("preemph", 0.97),
    }
