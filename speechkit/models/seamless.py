"""SeamlessM4T's speech to text, v1 and v2: transformers' speech encoder, and our own decoder."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import torch
from torch import Tensor

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.windows import WindowSizes
from speechkit.errors import OptionError
from speechkit.models.checkpoint import Checkpoint, rename
from speechkit.models.frames import HybridModel
from speechkit.models.pretrained import load_pretrained, using_transformers
from speechkit.models.tokenizer import read_pieces
from speechkit.models.transformer import TransformerDecoder
from speechkit.models.transformers_encoder import TransformersEncoder
from speechkit.models.weights import Weights
from speechkit.nn.backend import Backend
from speechkit.text.languages import short_code
from speechkit.text.pieces import PieceVocabulary

MODEL_TYPES = {
    "seamless_m4t": "SeamlessM4TForSpeechToText",
    "seamless_m4t_v2": "SeamlessM4Tv2ForSpeechToText",
}

_UNKNOWN = 1  # in every SeamlessM4T tokenizer
_RENAMES = {r"\.cross_attention": ".encoder_attn", r"\.ffn\.": ".", r"\.ffn_layer_norm": ".final_layer_norm"}
_WINDOW_SIZES = WindowSizes(40 * SAMPLE_RATE, 8 * SAMPLE_RATE, 20 * SAMPLE_RATE)


@dataclass(frozen=True, kw_only=True)
class TranslationModel(HybridModel):
    """Its prompt is `start`, and then the token of the language to write."""

    start: int
    languages: Mapping[str, int]
    unknown: int

    def language_code(self, language: str) -> str | None:
        """The model's own code for a code or a name; None for "unk"."""
        name, by_case = language.strip().strip("_").lower(), {code.lower(): code for code in self.languages}
        if name == "unk" or name in by_case:
            return by_case.get(name)
        is_short = len(name) != 3 and "_" not in name  # else a typo could be some other language's code
        if alike := [code for code in self.languages if is_short and short_code(code) == short_code(name)]:
            return alike[0]
        near = [by_case[code] for code in get_close_matches(name, by_case, n=5, cutoff=0.3)] or [
            *self.languages
        ][:5]
        raise OptionError(
            f"model {self.name!r} cannot write target_language={language}; near codes: {', '.join(near)}"
        )


class _Decoder(Checkpoint):
    """The tensors as transformers loaded them, so with the tied ones filled in."""

    def __init__(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        self.name = name
        self._readers = {rename(key, _RENAMES): tensor.detach for key, tensor in tensors.items()}


def load_seamless(checkpoint: Checkpoint, backend: Backend) -> TranslationModel:
    codes = checkpoint.json("generation_config.json").get("text_decoder_lang_to_code_id")
    if not codes:
        raise checkpoint.error("its generation_config.json lacks text_decoder_lang_to_code_id")
    network = load_pretrained(checkpoint, MODEL_TYPES[checkpoint.config["model_type"]])
    with using_transformers(checkpoint) as transformers:
        extractor = transformers.SeamlessM4TFeatureExtractor.from_pretrained(checkpoint.location)
    config = network.config
    if config.activation_function not in ("relu", "gelu", "swish"):
        raise checkpoint.error(
            f"a decoder with the activation {config.activation_function!r} is not supported"
        )
    languages = {code: token for code, token in codes.items() if token < config.vocab_size}
    return TranslationModel(
        vocabulary=read_translation_vocabulary(checkpoint, config.vocab_size, config.eos_token_id, languages),
        decoder=_load_decoder(Weights(_Decoder(checkpoint.name, network.state_dict()), backend), config),
        encoder=TransformersEncoder(network.speech_encoder, extractor, backend),
        ctc_head=None,
        blank=config.pad_token_id,
        start=config.decoder_start_token_id,
        languages=languages,
        unknown=_UNKNOWN,
        context=config.max_position_embeddings,
        window_sizes=_WINDOW_SIZES,
        name=checkpoint.name,
        device=backend.device,
    )


def read_translation_vocabulary(
    checkpoint: Checkpoint, size: int, end: int, languages: Mapping[str, int]
) -> PieceVocabulary:
    (pieces, tokenize), silent = read_pieces(checkpoint), {*languages.values(), end}
    return PieceVocabulary(
        ["" if token in silent else pieces.get(token, "") for token in range(size)], tokenize, end
    )


def _load_decoder(weights: Weights, config: Any) -> TransformerDecoder:
    half = config.hidden_size // 2
    rates = torch.exp(torch.arange(half) * -(math.log(10_000) / (half - 1)))
    angles = (torch.arange(config.max_position_embeddings) + config.pad_token_id + 1)[:, None] * rates
    scale = math.sqrt(config.hidden_size) if config.scale_embedding else 1.0
    return TransformerDecoder(
        weights / "text_decoder",
        layers=config.decoder_layers,
        heads=config.decoder_attention_heads,
        embedding=weights["text_decoder.embed_tokens.weight"] * scale,
        positions=torch.cat([angles.sin(), angles.cos()], dim=1),
        projection=weights.backend.linear(weights["lm_head.weight"]),
        activation=config.activation_function,
    )
