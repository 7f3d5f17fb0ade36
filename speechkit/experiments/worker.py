"""Decoding a chunk of items in this process, which may be one of a cluster's."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache
from importlib.metadata import version
from platform import python_version
from threading import Lock
from typing import Any

from torch import Tensor

from speechkit.audio.excerpts import read_excerpt
from speechkit.audio.reading import SAMPLE_RATE, read_audio
from speechkit.audio.tape import Tape
from speechkit.errors import AudioError
from speechkit.experiments.data.items import Item
from speechkit.experiments.runs import Row
from speechkit.models.revision import revision
from speechkit.recognizer.options import LOADING_OPTIONS, MODEL_OPTIONS, Options
from speechkit.recognizer.pipeline import Clip, ProgressCallback
from speechkit.recognizer.plugins import build_plugins
from speechkit.recognizer.recognizer import Recognizer
from speechkit.transcript import Transcript

_LIBRARIES = ("speechkit", "torch", "transformers", "tokenizers", "av", "whisper-normalizer")
_loading = Lock()


class Worker:
    def __init__(self, options: Options, recognizer: Recognizer | None = None) -> None:
        self.recognizer = recognizer or recognizer_for(options)
        self.options = build_plugins(options)

    def describe(self) -> dict[str, Any]:
        """What the options come to on this machine."""
        names = {option: name for option in MODEL_OPTIONS if (name := getattr(self.options, option))}
        if self.recognizer.model.identity is None:  # built by the user
            names.pop("model", None)
        plain = self.recognizer.plan(self.options, has_hotwords=bool(self.options.hotwords)).fusion
        biased = self.recognizer.plan(self.options, has_hotwords=True).fusion  # as for an item with a list
        return {
            "revisions": {option: revision(name) for option, name in names.items()},
            "precision": self.recognizer.backend.precision,
            "weights": biased.weights,
            "beam_size": plain.beam_size,
            "adaptive": plain.adapts,
            "device": str(self.recognizer.backend.device),
            "versions": {"python": python_version()} | {name: version(name) for name in _LIBRARIES},
        }

    def read(self, items: Sequence[Item]) -> list[Clip | AudioError]:
        clips: list[Clip | AudioError] = []
        for item in items:
            hotwords = (self.options.hotwords or {}) if item.hotwords is None else item.hotwords
            try:
                is_whole = item.start is None and item.end is None
                tape = Tape.open(item.source(), item.sample_rate) if is_whole else Tape(read_samples(item))
                clips.append(Clip(item.id, tape, hotwords, item.language))
            except AudioError as error:
                clips.append(AudioError(f"{item.id}: {f'{item.path}: ' if item.path else ''}{error}"))
        return clips

    def decode(
        self,
        items: Sequence[Item],
        clips: Sequence[Clip | AudioError],
        progress: ProgressCallback = lambda done: None,
    ) -> list[Row]:
        results = self.recognizer.transcribe_clips(clips, self.options, progress)
        return [_as_row(item, result) for item, result in zip(items, results, strict=True)]


def read_samples(item: Item) -> Tensor:
    if item.start is None and item.end is None:
        return read_audio(item.source(), item.sample_rate)
    if item.path:
        return read_excerpt(item.path, item.start or 0.0, item.end)
    first, last = (None if time is None else round(time * SAMPLE_RATE) for time in (item.start, item.end))
    return read_audio(item.source(), item.sample_rate)[first:last]


def item_of(row: Row) -> Item:
    """The item that a row came from, as far as the row tells."""
    fields: dict[str, Any] = {name: row.get(name) for name in ("audio", "hotwords", "start", "end")}
    return Item(row["id"], language=row.get("given_language"), **fields)


def recognizer_for(options: Options) -> Recognizer:
    """The last one is kept, so that the points of a sweep load their model once."""
    with _loading:
        values = tuple((name, getattr(options, name)) for name in (*LOADING_OPTIONS, "language"))
        return _load(values, tuple(revision(name) for name in (options.model, options.predictor) if name))


@lru_cache(maxsize=1)
def _load(values: tuple[tuple[str, Any], ...], _: tuple[str, ...]) -> Recognizer:
    _load.cache_clear()  # frees the last model before the next is read
    return Recognizer(Options(**dict(values)))


def _as_row(item: Item, result: Transcript | AudioError) -> Row:
    given = {
        "reference": item.text,
        "speaker": item.speaker,
        "given_language": item.language,
        "audio": item.path and str(item.path),
        "start": item.start,
        "end": item.end,
        "hotwords": item.hotwords,
        "fingerprint": item.fingerprint(),
    }
    given = {name: value for name, value in given.items() if value is not None}
    if isinstance(result, AudioError):
        return {"id": item.id, "text": "", "error": str(result).removeprefix(f"{item.id}: "), **given}
    shown = ("text", "score", "rank_score", "scores")
    return {
        "id": item.id,
        "text": result.text,
        **given,
        **{name: getattr(result, name) for name in ("duration", "language", "cut_off", "timings", "tokens")},
        "score": result.nbest[0].score,
        "scores": result.nbest[0].scores,
        "nbest": [{name: getattr(hypothesis, name) for name in shown} for hypothesis in result.nbest],
        "words": [vars(word) for word in result.words],
        "segments": list(map(asdict, result.segments)),
    }
