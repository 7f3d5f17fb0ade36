"""A CTC checkpoint in transformers' format: wav2vec2's kin on our encoder, and any other on transformers'."""

from typing import Any

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.windows import WindowSizes
from speechkit.models.checkpoint import Checkpoint
from speechkit.models.frames import CTCModel, Encoder
from speechkit.models.pretrained import load_pretrained, using_transformers
from speechkit.models.tokenizer import check_language, read_vocabulary
from speechkit.models.transformers_encoder import TransformersEncoder
from speechkit.models.wav2vec2.encoder import Wav2Vec2
from speechkit.models.weights import Weights
from speechkit.nn.backend import Backend

WAV2VEC2_TYPES = ("wav2vec2", "hubert", "data2vec-audio", "unispeech", "unispeech-sat")

# Attention over 50 frames a second is slow in long windows, and normalising two voices as one costs words.
_WINDOW_SIZES = WindowSizes(40 * SAMPLE_RATE, 6 * SAMPLE_RATE, 24 * SAMPLE_RATE, SAMPLE_RATE, one_voice=True)
_FIXED_SETTINGS = {
    "hidden_act": "gelu",
    "feat_extract_activation": "gelu",
    "add_adapter": False,
    "conv_pos_batch_norm": False,
}


def load_ctc_model(checkpoint: Checkpoint, backend: Backend, language: str | None) -> CTCModel:
    """`language` picks the adapter of a model that has one a language, as MMS does."""
    config, audio = checkpoint.config, checkpoint.audio_settings()
    if not audio:
        raise checkpoint.error("it has no preprocessor_config.json, which says how to scale its audio")
    if (rate := audio.get("sampling_rate", SAMPLE_RATE)) != SAMPLE_RATE:
        raise checkpoint.error(f"it takes audio at {rate} Hz; only 16000 is supported")
    labels, blank = config["vocab_size"], config.get("pad_token_id", 0)
    if config.get("adapter_attn_dim"):
        language = language or checkpoint.json("tokenizer_config.json").get("target_lang")
        check_language(checkpoint, language)
        checkpoint.overlay(f"adapter.{language}.safetensors", f"adapter.{language}.bin")
        labels = len(checkpoint.tensor("lm_head.bias"))
    else:
        language = None
    return CTCModel(
        vocabulary=read_vocabulary(checkpoint, labels, blank, language),
        encoder=_load_encoder(checkpoint, backend, audio),
        blank=blank,
        name=checkpoint.name,
        device=backend.device,
        language=language,
        window_sizes=_WINDOW_SIZES,
    )


def _load_encoder(checkpoint: Checkpoint, backend: Backend, audio: dict[str, Any]) -> Encoder:
    config, weights = checkpoint.config, Weights(checkpoint, backend)
    unusual = [name for name, usual in _FIXED_SETTINGS.items() if config.get(name, usual) != usual]
    if config["model_type"] in WAV2VEC2_TYPES and not unusual:
        body = weights / config["model_type"].replace("-", "_")
        return Wav2Vec2(body, weights / "lm_head", config, audio.get("do_normalize", True))
    if unusual and config.get("adapter_attn_dim"):
        raise checkpoint.error(f"language adapters with {unusual[0]}={config[unusual[0]]} are not supported")
    with using_transformers(checkpoint) as transformers:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(
            checkpoint.location, trust_remote_code=False
        )
    return TransformersEncoder(load_pretrained(checkpoint, "AutoModelForCTC"), extractor, backend.cautious)
