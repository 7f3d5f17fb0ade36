"""An ESPnet2 model with its decoder, CTC head and language model on our own layers."""

import math

import torch

from speechkit.models.espnet.encoder import EspnetEncoder
from speechkit.models.espnet.files import EspnetCheckpoint
from speechkit.models.frames import Encoder, HybridModel
from speechkit.models.lm.rnn import RNNLM, StoredRNNLM
from speechkit.models.transformer import TransformerDecoder
from speechkit.models.weights import Weights
from speechkit.nn.backend import Backend
from speechkit.nn.positions import sinusoids
from speechkit.nn.recurrent import CELLS
from speechkit.scorers.rnnlm import RNNLMScorer
from speechkit.text.pieces import PieceVocabulary

_POSITIONS = 5000
_DECODER_DEFAULTS = {
    "input_layer": "embed",
    "normalize_before": True,
    "concat_after": False,
    "use_output_layer": True,
    "qk_norm": False,
}
_RENAMES = {
    r"^decoder\.decoders\.": "decoder.layers.",
    r"^decoder\.after_norm\.": "decoder.layer_norm.",
    r"\.src_attn\.": ".encoder_attn.",
    r"\.linear_(q|k|v|out)\.": r".\1_proj.",
    r"\.feed_forward\.w_(\d)\.": r".fc\1.",
    r"\.norm1\.": ".self_attn_layer_norm.",
    r"\.norm2\.": ".encoder_attn_layer_norm.",
    r"\.norm3\.": ".final_layer_norm.",
}


def load_hybrid(
    checkpoint: EspnetCheckpoint, backend: Backend, encoder: Encoder | None = None
) -> HybridModel:
    """`encoder` stands in for ESPnet's own."""
    config, checkpoint.renames = checkpoint.config, _RENAMES
    settings = {
        "model": config.get("model", "espnet"),
        "decoder": config.get("decoder"),
        **(config.get("decoder_conf") or {}),
    }
    for name, supported in {"model": "espnet", "decoder": "transformer", **_DECODER_DEFAULTS}.items():
        if (value := settings.get(name, supported)) != supported:
            raise checkpoint.error(f"an ESPnet model with {name}={value!r} is not supported")
    weights = Weights(checkpoint, backend, norm_epsilon=1e-12)
    embedding = weights["decoder.embed.0.weight"]
    decoder = TransformerDecoder(
        weights / "decoder",
        layers=settings.get("num_blocks", 6),
        heads=settings.get("attention_heads", 4),
        embedding=embedding * math.sqrt(embedding.shape[1]),
        positions=sinusoids(torch.arange(_POSITIONS), embedding.shape[1]),
        projection=(weights / "decoder.output_layer").linear(),
        activation="relu",
    )
    ctc = (weights.exact / "ctc.ctc_lo").linear() if "ctc.ctc_lo.weight" in checkpoint else None
    return HybridModel(
        encoder=encoder or EspnetEncoder(checkpoint, backend.device),
        vocabulary=read_espnet_vocabulary(checkpoint),
        blank=0,
        decoder=decoder,
        ctc_head=ctc,
        context=_POSITIONS,
        name=checkpoint.name,
        device=backend.device,
    )


def load_espnet_lm(checkpoint: EspnetCheckpoint, backend: Backend) -> StoredRNNLM:
    settings = checkpoint.config.get("lm_conf") or {}
    kind, cell = checkpoint.config["lm"], settings.get("rnn_type", "lstm").lower()
    if kind != "seq_rnn" or cell not in CELLS:
        raise checkpoint.error(
            f"ESPnet's {cell if kind == 'seq_rnn' else kind} LM is not supported; LSTM and GRU are"
        )
    network = RNNLM(
        Weights(checkpoint, backend) / "lm", cell, settings.get("nlayers", 2), ("encoder", "rnn", "decoder")
    )
    vocabulary = read_espnet_vocabulary(checkpoint)
    return StoredRNNLM(RNNLMScorer(network, vocabulary.end), vocabulary)


def read_espnet_vocabulary(checkpoint: EspnetCheckpoint) -> PieceVocabulary:
    config = checkpoint.config
    tokens = [str(token) for token in config["token_list"]]
    lead = " " if config.get("token_type") in ("word", "phn") else ""
    pieces = [
        " " if token == "<space>" else token if token.startswith("<") else lead + token for token in tokens
    ]
    end = tokens.index("<sos/eos>") if "<sos/eos>" in tokens else len(tokens) - 1
    if not (path := config.get("token_type") == "bpe" and checkpoint.locate(config.get("bpemodel") or "")):
        return PieceVocabulary(pieces, end=end)

    from sentencepiece import SentencePieceProcessor

    model, numbers = (
        SentencePieceProcessor(model_proto=path.read_bytes()),
        {token: n for n, token in enumerate(tokens)},
    )
    return PieceVocabulary(
        pieces, lambda text: [numbers.get(it, end) for it in model.encode(text, out_type=str)], end
    )
