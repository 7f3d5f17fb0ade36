"""One utterance of a dataset, from a manifest's fields or from a Python object."""

import hashlib
import io
import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from speechkit.errors import DataError, OptionError
from speechkit.text.phrases import read_phrases
from speechkit.transcript import Seconds

# Of several names that a manifest has, the first counts.
_NAMES = {
    "id": "id utt_id utterance_id utt key",
    "audio": "audio audio_filepath audio_path audio_file wav wav_filename path filepath file filename",
    "text": "reference text sentence transcript transcription raw_transcription wrd ref",
    "speaker": "speaker speaker_id spk spk_id client_id",
    "language": "language lang locale source_lang",
    "hotwords": "hotwords",
    "start": "offset start start_time",
    "end": "end end_time",
    "duration": "duration",
    "sample_rate": "sample_rate sampling_rate",
}
_FIELDS = {
    name.replace("_", ""): (field, rank)
    for field, names in _NAMES.items()
    for rank, name in enumerate(names.split())
}


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    audio: Any = None
    """A path, an array at `sample_rate`, or a file's bytes."""
    text: str | None = None
    """The reference."""
    speaker: str | None = None
    language: str | None = None
    hotwords: Mapping[str, float] | None = None
    """In place of the run's own."""
    start: Seconds | None = None
    end: Seconds | None = None
    sample_rate: int = 16_000

    @property
    def path(self) -> Path | None:
        return Path(self.audio) if isinstance(self.audio, str | os.PathLike) else None

    @property
    def size(self) -> int:
        """In bytes; 0 for a file that is missing."""
        try:
            return self.path.stat().st_size if self.path else len(_as_bytes(self.audio))
        except (OSError, ValueError):
            return 0

    def fingerprint(self) -> str:
        """Changes with what is to be decoded, or with its reference."""
        audio = (
            (self.path.name, self.size) if self.path else hashlib.sha256(_as_bytes(self.audio)).hexdigest()
        )
        described = replace(self, audio=audio, hotwords=self.hotwords and dict(self.hotwords))
        values = [getattr(described, name) for name in _FINGERPRINTED]
        return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]

    def source(self) -> Any:
        return io.BytesIO(self.audio) if isinstance(self.audio, bytes) else self.audio


# Stored runs hold these, so the list is part of their format.
_FINGERPRINTED = ("id", "audio", "text", "language", "hotwords", "start", "end", "sample_rate")


@lru_cache(maxsize=1024)
def field_named(name: str) -> tuple[str, int] | None:
    """The field that a column or key stands for, however it is written, and the rank of that name."""
    return _FIELDS.get(re.sub(r"[\W_]", "", name.lower()))


def from_fields(record: Mapping[Any, Any], where: str, folder: Path | None = None, position: int = 0) -> Item:
    """`where` names the record in errors. Relative paths start from `folder`."""
    named = sorted((found, key) for key in record if (found := field_named(str(key))))
    fields = {field: record[key] for (field, _), key in reversed(named) if record[key] is not None}
    audio, rate, name = _audio(fields.get("audio"), fields.get("sample_rate") or 16_000)
    if isinstance(audio, str | os.PathLike):
        name = os.fspath(audio).strip()
        audio = _locate(name, folder) if name else None
    start, end = (_number(fields.get(key), key, where) for key in ("start", "end"))
    # Alone, a duration only describes the file.
    if start is not None and end is None and (duration := _number(fields.get("duration"), "duration", where)):
        end = start + duration
    end = None if end == -1 else end
    if (start or 0) < 0 or (end is not None and end < (start or 0)):
        raise DataError(f"{where}: a segment cannot run from {start or 0:g} s to {end} s")
    if not isinstance(fields.get("text", ""), str | int | float):
        raise DataError(f"{where}: the text must be a string")
    name = f"{name}@{start:g}" if name and start else name
    return Item(
        id=_word(fields.get("id")) or name or str(position),
        audio=audio,
        text=str(fields["text"]).strip() if "text" in fields else None,
        speaker=_word(fields.get("speaker")),
        language=_word(fields.get("language")),
        hotwords=read_list(fields.get("hotwords"), where),
        start=start,
        end=end,
        sample_rate=int(_number(rate, "sample rate", where) or 0) if not isinstance(audio, Path) else 16_000,
    )


def as_item(value: Any, position: int) -> Item:
    """From an `Item`, a mapping such as a Hugging Face dataset's row, a pair (audio, text), or audio."""
    if isinstance(value, Item):
        hotwords = read_list(value.hotwords, value.id)
        return replace(
            value,
            id=str(value.id),
            audio=(value.path and value.path.absolute()) or value.audio,
            hotwords=hotwords,
        )
    if isinstance(value, tuple) and len(value) == 2:
        value = {"audio": value[0], "text": value[1]}
    return from_fields(
        value if isinstance(value, Mapping) else {"audio": value}, f"item {position}", None, position
    )


def read_list(value: Any, where: str) -> dict[str, float] | None:
    """Phrases, from a list or a mapping, from either as JSON, or from between commas, semicolons or bars."""
    try:
        if isinstance(value, str):
            value = value.strip()
            value = json.loads(value) if value.startswith(("[", "{")) else value and re.split("[,;|]", value)
        return None if value is None or (isinstance(value, str) and not value) else read_phrases(value)
    except (OptionError, ValueError, RecursionError) as error:
        raise DataError(f"{where}: cannot read its hotwords: {error}") from error


def _audio(audio: Any, rate: Any) -> tuple[Any, Any, str | None]:
    """The audio, its rate and its name, from the forms in which Hugging Face datasets hold them."""
    if hasattr(audio, "get_all_samples"):
        samples = audio.get_all_samples()
        return samples.data, samples.sample_rate, None
    if isinstance(audio, Mapping):
        held = next((audio[key] for key in ("array", "bytes", "path") if audio.get(key) is not None), None)
        return _audio(held, audio.get("sampling_rate") or rate)
    if isinstance(audio, list):
        import numpy as np

        return np.asarray(audio), rate, None
    return audio, rate, None


def _locate(name: str, folder: Path | None) -> Path:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path raises on an unknown user)
    if folder is None:
        return path.absolute()
    # Common Voice keeps its audio in clips/, and a manifest from Windows has backslashes.
    places = (folder / path, folder / "clips" / path, folder / name.replace("\\", "/"))
    return next(filter(os.path.exists, places), places[0]).absolute()


def _number(value: Any, name: str, where: str) -> float | None:
    if value is None or str(value).strip() == "":
        return None
    try:
        number = float(str(value).replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise DataError(f"{where}: the {name} must be a number, not {value!r}")
    return number


def _word(value: Any) -> str | None:
    return None if value is None else str(value).strip() or None


def _as_bytes(audio: Any) -> bytes:
    audio = audio.detach().cpu().double().numpy() if hasattr(audio, "detach") else audio
    return audio if isinstance(audio, bytes) else audio.tobytes() if hasattr(audio, "tobytes") else b""
