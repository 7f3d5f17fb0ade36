"""Any CTC model of transformers: wav2vec2, HuBERT, MMS and their kin."""

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.windows import WindowSizes
from speechkit.models.checkpoint import Checkpoint
from speechkit.models.frames import CTCModel
from speechkit.models.pretrained import load_pretrained, using_transformers
from speechkit.models.tokenizer import check_language, read_vocabulary
from speechkit.models.transformers_encoder import TransformersEncoder
from speechkit.nn.backend import Backend

# Attention over 50 frames a second is slow in long windows, and normalising two voices as one costs words.
_WINDOW_SIZES = WindowSizes(40 * SAMPLE_RATE, 6 * SAMPLE_RATE, 24 * SAMPLE_RATE, SAMPLE_RATE, one_voice=True)


def load_transformers_ctc(checkpoint: Checkpoint, backend: Backend, language: str | None) -> CTCModel:
    """`language` picks the adapter of a model that has one a language, as MMS does."""
    if checkpoint.config.get("adapter_attn_dim"):
        language = language or checkpoint.json("tokenizer_config.json").get("target_lang")
        check_language(checkpoint, language)
    else:
        language = None
    network = load_pretrained(checkpoint, "AutoModelForCTC")
    with using_transformers(checkpoint) as transformers:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(
            checkpoint.location, trust_remote_code=False
        )
        if language:
            network.load_adapter(language)
    if extractor.sampling_rate != SAMPLE_RATE:
        raise checkpoint.error(f"it takes audio at {extractor.sampling_rate} Hz; only 16000 is supported")
    blank = network.config.pad_token_id
    return CTCModel(
        vocabulary=read_vocabulary(checkpoint, network.config.vocab_size, blank, language),
        encoder=TransformersEncoder(network.eval().requires_grad_(False), extractor, backend),
        blank=blank,
        name=checkpoint.name,
        device=backend.device,
        language=language,
        window_sizes=_WINDOW_SIZES,
    )
