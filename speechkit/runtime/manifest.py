"""What a bundle says of itself. docs/coreml.md has the format."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from speechkit.errors import ModelError, first_line
from speechkit.files import json_line, write_whole

FORMAT_VERSION = 1
FILENAME = "speechkit.json"
SOURCE_FILES = "source"
"""The folder with the source model's tokenizer and configs."""
STORED_OPTIONS = (
    *("beam_size", "nbest", "finish", "patience", "recombine", "length_penalty", "normalize_length"),
    *("temperature", "best_of", "seed", "max_symbols", "ignore_durations", "skip_threshold"),
    *("sample_len", "min_len", "min_len_ratio", "max_len_ratio", "task", "language", "prompt", "long_audio"),
    *("condition_on_previous_text", "without_timestamps", "suppress_blank", "suppress_tokens"),
    *("target_language", "unk_penalty", "word_times", "latency", "chunk", "lookahead", "left_context"),
    *("endpoint", "ctc_language", "adaptive", "lm_language", "lm_unit", "rescore", "hotwords", "weights"),
)
"""None of them names code to run or a file to open."""
INNER_PATHS = {"ctc": ("ctc",), "lm": ("lm", "ngram.safetensors"), "calibration": ("calibration.json",)}
"""Options whose value is whichever of these the bundle holds."""

_LARGEST_FILE = 2**26
_KINDS = ("whisper", "ctc", "transducer", "translation", "rnnlm")


@dataclass
class Port:
    shape: list[int]
    type: str  # float32 or int32

    def __str__(self) -> str:
        return f"{self.type} {self.shape}"


@dataclass
class Signature:
    inputs: dict[str, Port]
    outputs: dict[str, Port]


@dataclass
class Manifest:
    kind: str
    source: str
    precision: str
    source_options: dict[str, str] = field(default_factory=dict)
    """The other models that it was made from, by their options."""
    packages: dict[str, dict[str, Signature]] = field(default_factory=dict)
    """By name, and then by function."""
    labels: int = 0
    special_tokens: dict[str, int] = field(default_factory=dict)
    languages: dict[str, int] = field(default_factory=dict)
    language: str | None = None
    frame_duration: float = 0.0
    one_voice: bool = False
    durations: list[int] = field(default_factory=list)
    max_symbols: int = 10
    weights: dict[str, float] = field(default_factory=dict)
    """With the defaults filled in, for apps."""
    options: dict[str, Any] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        write_whole(
            folder / FILENAME, json_line({"format_version": FORMAT_VERSION, **asdict(self)}, indent=1)
        )

    @classmethod
    def load(cls, name: str | Path) -> Self:
        from pydantic import TypeAdapter, ValidationError

        try:
            with (Path(name).expanduser() / FILENAME).open("rb") as file:
                stored = dict(json.loads(file.read(_LARGEST_FILE)))
            if (found := stored.pop("format_version", None)) != FORMAT_VERSION:
                raise ModelError(
                    f"bundle {str(name)!r}: its format version is {found}, and this release reads "
                    f"{FORMAT_VERSION}; upgrade speechkit"
                )
            manifest = TypeAdapter(cls).validate_python(stored)
            manifest._check()
        except (OSError, ValueError, TypeError, RecursionError) as error:
            fault = error.errors()[0] if isinstance(error, ValidationError) else None
            cause = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" if fault else first_line(error)
            raise ModelError(f"bundle {str(name)!r}: its {FILENAME} is damaged ({cause})") from error
        return manifest

    def _check(self) -> None:
        if self.kind not in _KINDS:
            raise ValueError(f"kind={self.kind}")
        if self.kind != "rnnlm" and not (0.001 <= self.frame_duration <= 10 and 0 < self.labels < 2**24):
            raise ValueError("frame_duration or labels is out of range")
        if not all(0 <= token <= self.labels for token in (self.special_tokens | self.languages).values()):
            raise ValueError("a special token is out of range")
        if not all(name.isidentifier() and functions for name, functions in self.packages.items()):
            raise ValueError("a package has a wrong name, or no function")
        if other := self.options.keys() - {*STORED_OPTIONS}:
            raise ValueError(f"a bundle cannot set {min(other)}")
        if not isinstance(self.options.get("hotwords", {}), dict) or not math.isfinite(
            sum(self.weights.values())
        ):
            raise ValueError("its hotwords or weights are not a mapping to numbers")


def is_bundle(name: str | Path) -> bool:
    try:
        return (Path(name).expanduser() / FILENAME).is_file()
    except (OSError, RuntimeError):  # a name that no path could have
        return False


def stored_options(name: str) -> dict[str, Any]:
    """Those that the bundle was exported with."""
    folder = Path(name).expanduser()
    inner = {
        option: folder / it for option, paths in INNER_PATHS.items() for it in paths if (folder / it).exists()
    }
    return Manifest.load(name).options | {option: str(path) for option, path in inner.items()}
