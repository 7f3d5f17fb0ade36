"""The options shared by Python keywords, the command line and YAML, as a Hydra structured config."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from platformdirs import user_cache_path

from speechkit.errors import OptionError, did_you_mean, first_line
from speechkit.recognizer.espnet_names import translate
from speechkit.runtime.manifest import is_bundle, stored_options
from speechkit.text.languages import language_code
from speechkit.text.phrases import read_phrases

FALLBACK_TEMPERATURES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
MAX_BEAM_SIZE = 1000
MODEL_OPTIONS = ("model", "predictor", "ctc", "lm")
TEXT_OPTIONS = (*MODEL_OPTIONS, "cache", "calibration", "lm_prompt", "prompt")
"""Taken as typed: neither interpolated nor split at commas."""
LOADING_OPTIONS = (
    "model",
    "head",
    "predictor",
    "device",
    "precision",
    "padding_stride",
    "threads",
    "cuda_graphs",
    "compute_units",
)
"""Fixed once a model is loaded."""

_LABEL_OPTIONS = ("finish", "patience", "sample_len", "min_len", "min_len_ratio", "max_len_ratio")
_FAMILY_OPTIONS = {
    "Whisper": (
        *_LABEL_OPTIONS,
        "padding_stride",
        "recombine",
        "adaptive",
        "best_of",
        "task",
        "prompt",
        "suppress_tokens",
        "filters",
        "long_audio",
    ),
    "translation": (*_LABEL_OPTIONS, "target_language", "unk_penalty"),
    "hybrid": (*_LABEL_OPTIONS, "normalize_length"),
    "CTC": ("head", "skip_threshold", "normalize_length"),
    "transducer": ("head", "predictor", "max_symbols", "ignore_durations", "normalize_length"),
}
_BUILT_IN_WEIGHTS = ("decoder", "ctc", "second_ctc", "lm", "unknown", "ilm", "hotwords", "length")
_OBJECT_OPTIONS = ("scorers", "filters")
_CHOICES = {
    "task": ("transcribe", "translate"),
    "precision": ("auto", "fp32", "bf16", "fp16", "int8"),
    "finish": ("refill", "shrink"),
    "head": ("transducer", "ctc"),
    "long_audio": ("sequential", "batched"),
    "compute_units": ("all", "cpu", "cpu_gpu", "cpu_ne"),
    "latency": ("normal", "low"),
    "lm_unit": ("word", "piece", "nemo"),
}
_RANGES = {
    "beam_size": (1, MAX_BEAM_SIZE),
    "best_of": (1, MAX_BEAM_SIZE),
    "nbest": (1, MAX_BEAM_SIZE),
    "length_penalty": (0, 1),
    "sample_len": (1, math.inf),
    "min_len": (0, math.inf),
    "min_len_ratio": (0, math.inf),
    "max_len_ratio": (0, math.inf),
    "batch_size": (1, math.inf),
    "padding_stride": (1, 16),
    "max_symbols": (1, 100),
    "skip_threshold": (0.5, 1),
    "threads": (1, 1024),
    "cache_gb": (0, math.inf),
    "unk_penalty": (0, math.inf),
    "chunk": (0.02, 30),
    "lookahead": (0, 30),
    "left_context": (0, 60),
    "endpoint": (0.1, 60),
}
_WHISPER_SIZES = ("tiny", "base", "small", "medium", "large", "large-v2", "large-v3", "large-v3-turbo")


@dataclass
class Options:
    """Every option of `speechkit.load`, with its default. docs/options.md explains each."""

    model: str = "openai/whisper-small"
    head: str | None = None
    predictor: str | None = None
    device: str = "auto"
    precision: str = "auto"
    padding_stride: int | None = None
    threads: int | None = None
    cuda_graphs: bool = True
    compute_units: str | None = None
    batch_size: int | None = None
    cache: str | None = None
    cache_gb: float = 5.0

    beam_size: int | None = None
    nbest: int | None = None
    finish: str | None = None
    patience: float | None = None
    recombine: bool | None = None
    length_penalty: float | None = None
    normalize_length: bool = False
    temperature: list[float] | None = None
    best_of: int | None = None
    seed: int = 0

    max_symbols: int | None = None
    ignore_durations: bool = False
    skip_threshold: float = 0.999

    sample_len: int | None = None
    min_len: int = 0
    min_len_ratio: float = 0.0
    max_len_ratio: float | None = None

    task: str = "transcribe"
    language: str | None = None
    prompt: str | None = None
    long_audio: str = "sequential"
    condition_on_previous_text: bool = True
    without_timestamps: bool | None = None
    suppress_blank: bool = True
    suppress_tokens: list[int] = field(default_factory=lambda: [-1])

    target_language: str | None = None
    unk_penalty: float = 0.0

    word_times: bool = True
    calibration: str | None = None

    latency: str = "normal"
    chunk: float | None = None
    lookahead: float | None = None
    left_context: float | None = None
    endpoint: float = 0.6

    ctc: str | None = None
    ctc_language: str | None = None
    adaptive: bool | None = None
    lm: str | None = None
    lm_language: str | None = None
    lm_prompt: str | None = None
    lm_unit: str | None = None
    rescore: bool = False
    hotwords: Any = None
    weights: dict[str, float] = field(default_factory=dict)
    scorers: dict[str, Any] = field(default_factory=dict)
    filters: dict[str, Any] = field(default_factory=dict)

    @property
    def temperatures(self) -> tuple[float, ...]:
        """What to try, in order, until a window decodes well."""
        return FALLBACK_TEMPERATURES if self.temperature is None else tuple(self.temperature)

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """A checked copy with `changes`. Weights, scorers and filters merge by name.

        Naming a bundle as the model brings in the options that it was exported with.
        """
        model, base = self._parse("model", changes["model"]) if "model" in changes else None, self
        if model and model != self.model and is_bundle(model):
            base = replace(
                self, **{name: self._parse(name, it) for name, it in stored_options(model).items()}
            )
        options = replace(
            base, **{name: base._parse(name, value) for name, value in translate(changes).items()}
        )
        for problem in options._problems():
            raise OptionError(problem)
        return options

    def refuse(self, names: Iterable[str], model: str) -> None:
        """Raises if any of these options, which mean nothing to `model`, is not at its default."""
        for name in names:
            if getattr(self, name) != getattr(_DEFAULTS, name):
                raise OptionError(f"{name} does not apply to the {model}")

    def refuse_other_families(self, family: str, model: str) -> None:
        others = (name for names in _FAMILY_OPTIONS.values() for name in names)
        self.refuse(
            [name for name in others if name not in _FAMILY_OPTIONS[family]], f"{family} model {model!r}"
        )

    def _parse(self, name: str, value: Any) -> Any:
        if name not in OPTION_NAMES:
            raise OptionError(f"unknown option {name!r}{did_you_mean(name, OPTION_NAMES)}")
        if name in TEXT_OPTIONS and isinstance(value, str | os.PathLike):
            return os.fspath(value)
        if name == "cache" and isinstance(value, bool):
            return str(user_cache_path("speechkit") / "encoder") if value else None
        if name == "hotwords":
            return None if value is None else read_phrases(value)
        if name in _OBJECT_OPTIONS:
            if name == "filters" and isinstance(value, list | tuple):
                value = {f"filter_{place}": item for place, item in enumerate(value)}
            if not isinstance(value, Mapping):
                raise OptionError(f"{name} must map names to objects or to configs with a _target_")
            return {
                key: item for key, item in (getattr(self, name) | dict(value)).items() if item is not None
            }

        if name in ("temperature", "suppress_tokens") and isinstance(value, Real):
            value = [value]
        if name.endswith("language") and value is False:  # how YAML reads Norwegian's code
            value = "no"
        try:
            typed = OmegaConf.merge(_SCHEMA, {name: _plain(value)})[name]  # type: ignore[index]
            value = OmegaConf.to_object(typed) if OmegaConf.is_config(typed) else typed
        except (OmegaConfBaseException, TypeError) as error:
            raise OptionError(f"{name}={value!r} is not valid: {first_line(error)}") from error
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if not all(isinstance(item, Real) for item in items):  # OmegaConf lets nested lists through
            raise OptionError(f"{name}={value!r} is not valid: it must hold plain numbers")
        if name == "weights":
            return self.weights | value
        is_spoken = name.endswith("language") and name != "target_language"  # which its model checks
        return language_code(value) if is_spoken and value is not None else value

    def _problems(self) -> Iterator[str]:
        yield from self._value_problems()
        yield from self._search_problems()
        yield from self._scorer_problems()

    def _value_problems(self) -> Iterator[str]:
        if self.model.removesuffix(".en") in _WHISPER_SIZES and not Path(self.model).is_dir():
            yield f"model {self.model!r} is not a folder; did you mean 'openai/whisper-{self.model}'?"
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (*choices, None):
                yield f"{name} must be one of {', '.join(choices)}; not {getattr(self, name)!r}"
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not (low <= value <= high and math.isfinite(value)):
                allowed = f"at least {low}" if high == math.inf else f"between {low} and {high}"
                yield f"{name} must be {allowed}, not {value}"
        if self.patience is not None and not 0 < self.patience < math.inf:
            yield f"patience must be above 0, not {self.patience}"
        if not self.temperatures or not all(0 <= value < math.inf for value in self.temperatures):
            yield f"temperature must be a number of at least 0, or a list of them; not {self.temperature}"

    def _search_problems(self) -> Iterator[str]:
        if self.beam_size and self.best_of:
            yield "beam_size and best_of cannot be given together: one searches, the other samples"
        if self.best_of and not any(self.temperature or ()):
            yield "best_of needs a temperature above 0: at temperature 0 every sample is the same"
        if self.beam_size and all(self.temperatures):
            yield "beam_size needs temperature 0: above 0, tokens are sampled; unset one of the two"
        if self.patience is not None and not self.beam_size:
            yield "patience needs beam_size"
        if self.patience is not None and self.finish == "shrink":
            yield "patience needs finish=refill"
        if self.rescore and not (self.lm or self.ctc):
            yield "rescore needs an lm or a ctc"
        if self.lm_prompt and not self.lm:
            yield "lm_prompt needs a causal LM, such as lm=openai-community/gpt2"
        if self.ctc and self.task == "translate" and self.weights.get("ctc") != 0:
            yield f"ctc {self.ctc!r} scores the words that were said, so it cannot serve task=translate"
        has_own_beam = not self.beam_size and (self.lm or self.ctc or self.hotwords)
        has_own_beam = has_own_beam or (not self.beam_size and self.target_language)
        if self.nbest and self.nbest > (self.beam_size or self.best_of or 1) and not has_own_beam:
            yield f"nbest={self.nbest} needs a beam_size or best_of of at least {self.nbest}"
        if self.sample_len and self.min_len > self.sample_len:
            yield f"min_len={self.min_len} exceeds sample_len={self.sample_len}"

    def _scorer_problems(self) -> Iterator[str]:
        known = [*_BUILT_IN_WEIGHTS, *self.scorers]
        for name, weight in self.weights.items():
            if name not in known:
                yield f"weights.{name} belongs to no scorer{did_you_mean(name, known)}"
            if not math.isfinite(weight):
                yield f"weights.{name} must be finite, not {weight}"
        for name in self.scorers:
            if name in ("decoder", "length", "discount"):
                yield f"scorers.{name}: that name belongs to a built-in scorer"
            if name not in self.weights:
                yield f"scorers.{name} has no weight; set weights.{name}"
        if self.weights.get("decoder", 1) <= 0 and not (
            self.weights["decoder"] == 0 < self.weights.get("ctc", 0)
        ):
            yield "weights.decoder must be above 0"


OPTION_NAMES = [option.name for option in fields(Options)]
_DEFAULTS = Options()
_SCHEMA = OmegaConf.structured(Options)


def _plain(value: Any) -> Any:
    """NumPy's numbers, as a sweep in a notebook makes them, become Python's."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
