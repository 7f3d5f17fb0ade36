"""What the bundle of a recogniser holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.errors import OptionError
from speechkit.exporting.decoders import decoder_parts
from speechkit.exporting.encoders import encoder_parts
from speechkit.exporting.parts import Part
from speechkit.exporting.scorers import hotword_tables, lm_part, prefix_parts, prune_part
from speechkit.exporting.transducers import transducer_parts
from speechkit.files import json_line
from speechkit.models.checkpoint import Checkpoint
from speechkit.models.frames import FrameModel, TransducerModel
from speechkit.models.lm import rnn
from speechkit.models.lm.arpa import is_arpa, read_arpa
from speechkit.models.lm.table_file import table_bytes
from speechkit.models.loading import open_checkpoint
from speechkit.models.seamless import TranslationModel
from speechkit.models.transducer.kda import KDAPredictor
from speechkit.models.whisper.model import Whisper
from speechkit.recognizer.options import Options
from speechkit.recognizer.recognizer import Recognizer
from speechkit.runtime.manifest import INNER_PATHS, SOURCE_FILES, STORED_OPTIONS, Manifest
from speechkit.runtime.models import HOST
from speechkit.runtime.transducer import EMBEDDING_FILE
from speechkit.scorers.hotwords.scorer import HotwordScorer
from speechkit.text.whisper import TIMESTAMP_STEP

_FEWEST_ROWS, _MOST_ROWS = 8, 32  # of a decoder step, which also reads prompts
_COPIED = (
    *("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "tokenizer.model"),
    *("vocab.json", "merges.txt", "added_tokens.json", "vocabulary.json", "README.md"),
)


@dataclass
class Plan:
    """Of one folder."""

    manifest: Manifest
    parts: list[Part]
    files: dict[str, bytes] = field(default_factory=dict)


def load_source(options: Options) -> Recognizer:
    """In fp32, and with plain weights."""
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        return Recognizer(options.updated({"precision": "fp32", "device": "cpu", "padding_stride": None}))


def plan_bundle(source: Recognizer, precision: str, joint: str, windows: Sequence[float]) -> dict[str, Plan]:
    """By each folder's path within the bundle."""
    options, model = source.options, source.model
    fusion = source.plan(options, bool(options.hotwords)).fusion
    own_windows = [model.window / SAMPLE_RATE] if isinstance(model, Whisper) else windows
    plans = {".": (main := _plan_model(model, precision, own_windows, options.model))}
    encoded = main.parts[-1].run()["encoder"] if main.manifest.kind != "ctc" else torch.zeros(0)
    if isinstance(model, Whisper | TranslationModel):
        main.parts += decoder_parts(
            model.decoder, encoded, min(max(fusion.beam_size or 1, _FEWEST_ROWS), _MOST_ROWS)
        )
        main.parts += [prune_part(fusion.beam_size, model.vocabulary.size)] if fusion.beam_size else []
    elif isinstance(model, TransducerModel):
        main.parts += transducer_parts(model, encoded.shape[1], joint)
        if isinstance(model.predictor, KDAPredictor):
            main.files[EMBEDDING_FILE] = save({"weight": model.predictor.embedding.weight})
    if fusion.ctc and options.ctc:
        longest = own_windows[-1]
        plans["ctc"] = _plan_model(
            fusion.ctc, precision, [*(it for it in windows if it < longest), longest], options.ctc
        )
        plans["ctc"].parts += prefix_parts([it for it in plans["ctc"].parts if it.package == "Encoder"])
    if options.lm and "lm" in fusion.weights:
        if is_arpa(options.lm):
            main.files[INNER_PATHS["lm"][1]] = table_bytes(read_arpa(Path(options.lm).expanduser()))
        else:
            plans["lm"] = _plan_lm(options.lm, precision)
    if options.hotwords and isinstance(scorer := fusion.scorers.get("hotwords"), HotwordScorer):
        main.files["hotwords.safetensors"] = save(hotword_tables(scorer, options.hotwords))
    if options.calibration:
        main.files[INNER_PATHS["calibration"][0]] = Path(options.calibration).expanduser().read_bytes()

    defaults, manifest = Options(), main.manifest
    manifest.options = {
        name: it for name in STORED_OPTIONS if (it := getattr(options, name)) != getattr(defaults, name)
    }
    manifest.source_options = {
        name: it for name in ("head", "predictor", "ctc", "lm") if (it := getattr(options, name))
    }
    manifest.weights = fusion.weights
    return plans


def check_lm(name: str) -> None:
    if not is_arpa(name) and Checkpoint(name).json("config.json").get("model_type") != rnn.MODEL_TYPE:
        raise OptionError(
            f"lm {name!r} cannot be exported, since it is neither an ARPA file nor "
            "from `speechkit train-lm`; give it when you decode from the bundle"
        )


def _plan_model(model: Whisper | FrameModel, precision: str, windows: Sequence[float], name: str) -> Plan:
    vocabulary, parts = model.vocabulary, encoder_parts(model, windows)
    manifest = Manifest("ctc", name, precision, labels=vocabulary.end, language=model.language)
    if isinstance(model, Whisper):
        own = {
            key: value
            for key, value in vars(model.vocabulary).items()
            if type(value) is int and key != "size"
        }
        manifest.kind, manifest.labels, manifest.frame_duration = "whisper", vocabulary.size, TIMESTAMP_STEP
        manifest.special_tokens, manifest.languages = own | model.vocabulary.tasks, model.vocabulary.languages
    else:
        manifest.frame_duration, manifest.one_voice = (
            model.encoder.frame_duration,
            model.window_sizes.one_voice,
        )
        manifest.special_tokens = {"blank": model.blank}
    if isinstance(model, TransducerModel):
        manifest.kind, manifest.durations, manifest.max_symbols = (
            "transducer",
            [*model.durations],
            model.max_symbols,
        )
    if isinstance(model, TranslationModel):
        manifest.kind, manifest.labels, manifest.languages = (
            "translation",
            vocabulary.size,
            dict(model.languages),
        )
        manifest.special_tokens |= {"start": model.start, "end": vocabulary.end, "unknown": model.unknown}
    pieces = [
        spelling.decode(errors="surrogateescape") for spelling in vocabulary.spellings[: manifest.labels]
    ]
    return Plan(
        manifest,
        parts,
        _source_files(open_checkpoint(name)) | {"vocabulary.json": json_line({"pieces": pieces})},
    )


def _plan_lm(name: str, precision: str) -> Plan:
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        stored = rnn.load_rnnlm(name, HOST)
    tokens: dict[str, Any] = {"start": stored.scorer.start, "end": stored.vocabulary.end}
    manifest = Manifest("rnnlm", name, precision, labels=stored.vocabulary.size, special_tokens=tokens)
    return Plan(manifest, [lm_part(stored.scorer.network)], _source_files(Checkpoint(name)))


def _source_files(checkpoint: Checkpoint) -> dict[str, bytes]:
    return {f"{SOURCE_FILES}/{name}": contents for name in _COPIED if (contents := checkpoint.read(name))}
