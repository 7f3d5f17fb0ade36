"""A Whisper checkpoint, loaded."""

from collections.abc import Sequence
from typing import Any

import torch
from tokenizers.models import BPE
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from speechkit.audio.features import HOP, mel_filters, whisper_features
from speechkit.errors import AudioError, ModelError, first_line
from speechkit.models.checkpoint import Checkpoint
from speechkit.models.frames import Part
from speechkit.models.revision import identity
from speechkit.models.transformer import cache_sized_parts
from speechkit.models.weights import Weights
from speechkit.models.whisper.network import WhisperDecoder, WhisperEncoder
from speechkit.models.whisper.padding import ThinnedEncoded, thin_frames
from speechkit.nn.backend import Backend
from speechkit.scorers.attention import AttentionDecoder
from speechkit.scorers.interface import Encoded
from speechkit.text.languages import language_code
from speechkit.text.whisper import TIMESTAMPS, WhisperVocabulary

_SAMPLES_A_FRAME = 2 * HOP
_ENGLISH_ONLY_SIZE = 51_864


class Whisper:
    """The networks, the vocabulary, and what the checkpoint says about decoding with them."""

    def __init__(self, checkpoint: Checkpoint, backend: Backend, padding_stride: int = 1) -> None:
        self.name = checkpoint.name
        self.backend = backend
        self.padding_stride = padding_stride
        self.identity: str | None = identity(checkpoint, backend, padding_stride)
        config = checkpoint.config
        self._cached_a_frame = 2 * int(config.get("decoder_layers", 0)) * int(config.get("d_model", 0))
        self.step_weights = 7 * self._cached_a_frame * int(config.get("d_model", 0))
        """About how many weights of the decoder's layers a step reads."""
        if config.get("activation_function", "gelu") != "gelu" or config.get("scale_embedding"):
            raise checkpoint.error(
                "only Whisper's own activation (gelu) and unscaled embeddings are supported"
            )
        try:
            self.vocabulary = read_whisper_vocabulary(checkpoint)
            self._read_decoding_defaults(config | checkpoint.json("generation_config.json"))
            self._build_networks(Weights(checkpoint, backend))
        except KeyError as error:
            raise checkpoint.error(f"its config or tokenizer lacks {error}") from error

    def _read_decoding_defaults(self, settings: dict[str, Any]) -> None:
        self.multilingual: bool = settings.get("is_multilingual", self.vocabulary.size != _ENGLISH_ONLY_SIZE)
        self.non_speech_tokens: list[int] = settings.get("suppress_tokens") or []
        self.alignment_heads = [(layer, head) for layer, head in settings.get("alignment_heads") or ()]
        # A distilled model may list those of the model that it was made from.
        if any(layer >= settings["decoder_layers"] for layer, _ in self.alignment_heads):
            self.alignment_heads = []
        language = settings.get("language") if self.multilingual else "en"
        self.language = language_code(language.strip("<|>")) if language else None
        """The language that the checkpoint was made for, if just one."""

    def _build_networks(self, weights: Weights) -> None:
        config = weights.checkpoint.config
        embedding = weights["model.decoder.embed_tokens.weight"]
        tied = "proj_out.weight" not in weights.checkpoint
        decoder = WhisperDecoder(
            weights / "model.decoder",
            layers=config["decoder_layers"],
            heads=config["decoder_attention_heads"],
            embedding=embedding,
            positions=weights["model.decoder.embed_positions.weight"],
            projection=self.backend.linear(embedding if tied else weights["proj_out.weight"]),
            activation="gelu",
        )
        self.encoder = WhisperEncoder(
            weights / "model.encoder", config["encoder_layers"], config["encoder_attention_heads"]
        )
        self._mel_filters = mel_filters(config["num_mel_bins"]).to(self.backend.device)
        self.decoder: AttentionDecoder = decoder
        self.context = len(decoder.positions)
        """The most tokens that the decoder holds, prompt included."""
        self.window = len(self.encoder.positions) * _SAMPLES_A_FRAME
        """The most samples that the encoder hears at once."""

    def window_bytes(self, hypotheses: int, samples: int) -> int:
        """About how much memory a window of `samples` takes while that many hypotheses of it are decoded."""
        heard = min(samples / self.window, 1.0)
        share = heard + (1 - heard) / self.padding_stride
        frames = share * (self.window // _SAMPLES_A_FRAME + self.context)
        keys_and_values = round(self._cached_a_frame * frames) * self.backend.dtype.itemsize
        return keys_and_values + 4 * hypotheses * self.vocabulary.size * 4

    def features(self, waveform: Tensor) -> Tensor:
        """[2 * frames, mel bands] of a whole window."""
        return whisper_features(waveform, self._mel_filters, self.window // HOP)

    def encode(self, waveforms: Sequence[Tensor]) -> Encoded:
        """Encodes 16 kHz `waveforms`, each of at most one window."""
        return self.assemble(self.encode_apart(waveforms), waveforms)

    @torch.inference_mode()
    def encode_apart(self, waveforms: Sequence[Tensor]) -> list[Part]:
        """Each window's kept frames [T, D] and, if its padding is thinned, their bias [T]."""
        if any(len(waveform) > self.window for waveform in waveforms):
            raise AudioError(
                f"the encoder takes at most {self.window} samples; `transcribe` takes any length"
            )
        device = self.backend.device
        features = torch.stack([self.features(waveform.to(device)) for waveform in waveforms])
        parts: list[Part] = []
        for some in cache_sized_parts(features):
            heard = max(_frames(waveforms[some]))
            if self.padding_stride == 1:
                parts += ({"output": output} for output in self.encoder(features[some], heard=heard))
                continue
            kept, biases = thin_frames(
                _frames(waveforms[some]), self.window // _SAMPLES_A_FRAME, self.padding_stride
            )
            biases = self.backend.place(biases)
            outputs = self.encoder(features[some], kept.to(device), biases, heard)
            parts += ({"output": output, "bias": bias} for output, bias in zip(outputs, biases, strict=True))
        return parts

    @torch.inference_mode()
    def assemble(self, parts: Sequence[Part], waveforms: Sequence[Tensor]) -> Encoded:
        device = self.backend.device
        output = pad_sequence([part["output"].to(device) for part in parts], batch_first=True)
        biases = [part["bias"].to(device) for part in parts if "bias" in part]
        return ThinnedEncoded(
            output,
            torch.tensor(_frames(waveforms), device=device),
            [waveform.to(device) for waveform in waveforms],
            vocabulary=self.vocabulary,
            bias=pad_sequence(biases, True, -torch.inf) if biases else None,
        )


def _frames(waveforms: Sequence[Tensor]) -> list[int]:
    return [-(-len(waveform) // _SAMPLES_A_FRAME) for waveform in waveforms]


def _read_tokenizer(checkpoint: Checkpoint) -> tuple[BPE, dict[str, int]]:
    """The text tokens' model, and the ids of the control tokens."""
    if tokenizer := checkpoint.json("tokenizer.json"):
        pairs = (pair.split(" ") if isinstance(pair, str) else pair for pair in tokenizer["model"]["merges"])
        pieces = BPE(tokenizer["model"]["vocab"], [(left, right) for left, right in pairs])
        return pieces, {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    if (vocab := checkpoint.file("vocab.json")) and (merges := checkpoint.file("merges.txt")):
        return BPE.from_file(str(vocab), str(merges)), checkpoint.json("added_tokens.json")
    raise checkpoint.error("it has no tokenizer; copy tokenizer.json from the model it was tuned from")


def read_whisper_vocabulary(checkpoint: Checkpoint) -> WhisperVocabulary:
    try:
        pieces, added = _read_tokenizer(checkpoint)
    except ModelError:
        raise
    except Exception as error:  # tokenizers raises nothing narrower
        raise checkpoint.error(f"cannot read its tokenizer: {first_line(error)}") from error
    vocabulary = WhisperVocabulary(pieces, added, checkpoint.config["vocab_size"])
    if vocabulary.size != vocabulary.first_timestamp + TIMESTAMPS:
        raise checkpoint.error(
            f"it has {vocabulary.size} tokens, but its timestamps end at "
            f"{vocabulary.first_timestamp + TIMESTAMPS}: the tokenizer is another's, or tokens were added"
        )
    return vocabulary
