"""A Parakeet checkpoint, or one of its kin, as a CTC or transducer model."""

from dataclasses import replace
from typing import Any

import torch

from speechkit.audio.features import NormalisedLogMel
from speechkit.audio.reading import SAMPLE_RATE
from speechkit.models.checkpoint import Checkpoint
from speechkit.models.frames import CTCModel, TransducerModel
from speechkit.models.parakeet.encoder import FastConformer
from speechkit.models.tokenizer import read_vocabulary
from speechkit.models.transducer.joint import ACTIVATIONS, AdditiveJoint
from speechkit.models.transducer.lstm import LSTMPredictor
from speechkit.models.weights import Weights
from speechkit.nn.backend import Backend
from speechkit.nn.layers import Layer, in_few_shapes

MODEL_TYPES = ("parakeet_ctc", "parakeet_rnnt", "parakeet_tdt")

_FIXED_SETTINGS = {
    "model_type": "parakeet_encoder",
    "hidden_act": "silu",
    "subsampler_hidden_act": "relu",
    "subsampling_conv_kernel_size": 3,
    "subsampling_conv_stride": 2,
    "sampling_rate": SAMPLE_RATE,
}


def load_ctc(checkpoint: Checkpoint, backend: Backend) -> CTCModel:
    weights, labels = Weights(checkpoint, backend), checkpoint.config["vocab_size"]
    blank = checkpoint.config.get("pad_token_id", labels - 1)
    vocabulary = read_vocabulary(checkpoint, labels, blank)
    head = (weights.exact / "ctc_head").linear()
    encoder = _load_encoder(weights, lambda x: head(x.float()))
    return CTCModel(
        encoder=encoder, vocabulary=vocabulary, blank=blank, name=checkpoint.name, device=backend.device
    )


def load_transducer(checkpoint: Checkpoint, backend: Backend) -> TransducerModel:
    weights, config = Weights(checkpoint, backend), checkpoint.config
    activation = config.get("hidden_act", "relu")
    if activation not in ACTIVATIONS:
        raise checkpoint.error(f"a joint with the activation {activation!r} is not supported")
    # A step's few rows gain from int8 only by its smaller weights, which beside bf16 is too little.
    stepping = weights if backend.dtype == torch.float32 else weights.floating
    return TransducerModel(
        vocabulary=read_vocabulary(checkpoint, config["vocab_size"], config["blank_token_id"]),
        predictor=LSTMPredictor(stepping / "decoder", config["num_decoder_layers"]),
        joint=AdditiveJoint(
            (weights.floating / "encoder_projector").linear(),
            ACTIVATIONS[activation],
            in_few_shapes((stepping / "joint.head").linear()),
            backend.dtype,
        ),
        encoder=_load_encoder(weights, lambda x: x),
        blank=config["blank_token_id"],
        durations=tuple(config.get("durations") or ()),
        max_symbols=config.get("max_symbols_per_step") or TransducerModel.max_symbols,
        name=checkpoint.name,
        device=backend.device,
    )


def _load_encoder(weights: Weights, head: Layer) -> FastConformer:
    checkpoint = weights.checkpoint
    config: dict[str, Any] = checkpoint.config["encoder_config"]
    audio = checkpoint.audio_settings()
    for name, supported in (_FIXED_SETTINGS | {"num_key_value_heads": config["num_attention_heads"]}).items():
        if (value := (config | audio).get(name, supported)) != supported:
            raise checkpoint.error(f"a FastConformer with {name}={value!r} is not supported")
    features = NormalisedLogMel(
        bands=config["num_mel_bins"],
        fft_size=audio.get("n_fft", 512),
        window_size=audio.get("win_length", 400),
        hop=audio.get("hop_length", 160),
        preemphasis=audio.get("preemphasis", 0.97) or 0.0,
        device=weights.backend.device,
    )
    weights = replace(weights, backend=replace(weights.backend, int8_block=16))  # its WER needs no more
    return FastConformer(weights / "encoder", config, features, head)
