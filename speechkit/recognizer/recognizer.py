"""Files and arrays in, transcripts out, in batches."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice, repeat
from threading import Event
from typing import Any, overload

import torch

from speechkit.audio.reading import SAMPLE_RATE, Audio, read_audio
from speechkit.cancellation import cancel_on, check_cancelled
from speechkit.errors import AudioError, BatchError, OptionError
from speechkit.models.frames import FrameModel
from speechkit.models.whisper.model import Whisper
from speechkit.nn.backend import Backend
from speechkit.recognizer.frames import FramePipeline
from speechkit.recognizer.fusion import ScorerStore
from speechkit.recognizer.models import load_model
from speechkit.recognizer.options import LOADING_OPTIONS, Options
from speechkit.recognizer.pipeline import Clip, Pipeline, ProgressCallback
from speechkit.recognizer.plugins import build_plugins
from speechkit.recognizer.whisper.pipeline import WhisperPipeline
from speechkit.text.phrases import read_phrases
from speechkit.text.vocabulary import Vocabulary
from speechkit.transcript import Transcript

# Items are read in groups, and sorted by length within each.
_GROUP_BATCHES = 4
_GROUP_SAMPLES = 30 * 60 * SAMPLE_RATE


class Recognizer:
    """A loaded model and its options. `speechkit.load` makes one."""

    def __init__(self, options: Options, model: FrameModel | None = None) -> None:
        self.options = build_plugins(options)
        if options.threads:
            torch.set_num_threads(options.threads)
        backend = Backend.choose(str(model.device) if model else options.device, options.precision)
        self.model = model or load_model(options, backend)
        self._store = ScorerStore(self.vocabulary, backend)
        self._cancelled = Event()
        self._pipeline(
            self.options, bool(options.hotwords)
        )  # refuses the options that this model cannot serve

    def cancel(self) -> None:
        """Makes the calls now under way, in any thread, raise `Cancelled`. Later calls run as usual."""
        cancelled, self._cancelled = self._cancelled, Event()
        cancelled.set()

    @property
    def vocabulary(self) -> Vocabulary:
        return self.model.vocabulary

    @overload
    def transcribe(self, audio: Audio, *, sample_rate: int = ..., **options: Any) -> Transcript: ...
    @overload
    def transcribe(
        self, audio: Iterable[Audio], *, sample_rate: int = ..., **options: Any
    ) -> list[Transcript]: ...
    def transcribe(
        self, audio: Any, *, sample_rate: int = SAMPLE_RATE, **options: Any
    ) -> Transcript | list[Transcript]:
        """Transcribes a path or an array at `sample_rate`; a list of them gives a list.

        `options` override the recogniser's for this call. Where items of a list are unreadable,
        the rest are still transcribed, and the `BatchError` raised at the end holds every result.
        """
        single = isinstance(audio, str | bytes) or hasattr(audio, "dtype") or not isinstance(audio, Iterable)
        results = list(self.transcribe_each([audio] if single else audio, sample_rate=sample_rate, **options))
        if errors := [result for result in results if isinstance(result, AudioError)]:
            more = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
            raise errors[0] if single else BatchError(f"{errors[0]}{more}", results)
        transcripts = [result for result in results if isinstance(result, Transcript)]
        return transcripts[0] if single else transcripts

    def transcribe_each(
        self,
        items: Iterable[Audio],
        *,
        sample_rate: int = SAMPLE_RATE,
        progress: ProgressCallback = lambda done: None,
        **options: Any,
    ) -> Iterator[Transcript | AudioError]:
        """Yields each item's transcript, or the reason it is unreadable, in order and in bounded memory."""
        cancelled = self._cancelled
        own_lists = options.pop("hotwords") if _is_list_of_lists(options.get("hotwords")) else None
        checked = self._options_for_call(options)
        # Items without hotwords keep the search, and so the result, that they would have had anyway.
        pipeline = cache(partial(self._pipeline, checked))
        size = pipeline(bool(checked.hotwords)).batch_size * _GROUP_BATCHES
        unread = enumerate(_pair_hotwords(items, own_lists, checked.hotwords or {}))
        done = 0
        while True:
            with cancel_on(cancelled):
                group = _read_group(unread, sample_rate, size)
                if not group:
                    return
                transcripts = {}
                for biased in (False, True):
                    if clips := [
                        item for item in group if isinstance(item, Clip) and bool(item.hotwords) == biased
                    ]:
                        transcripts[biased] = iter(
                            pipeline(biased).transcribe(clips, partial(_after, progress, done))
                        )
                        done += len(clips)
            done += sum(isinstance(item, AudioError) for item in group)
            progress(done)
            for item in group:
                yield next(transcripts[bool(item.hotwords)]) if isinstance(item, Clip) else item

    def _pipeline(self, options: Options, has_hotwords: bool) -> Pipeline:
        if isinstance(self.model, Whisper):
            return WhisperPipeline(self.model, options, self._store, has_hotwords)
        return FramePipeline(self.model, options, self._store, has_hotwords)

    def _options_for_call(self, changes: dict[str, Any]) -> Options:
        for name in LOADING_OPTIONS:
            if name in changes and changes[name] != getattr(self.options, name):
                raise OptionError(f"{name} cannot change in a call; give it to speechkit.load")
        return build_plugins(self.options.updated(changes))


def _after(progress: ProgressCallback, done: int, share: float) -> None:
    progress(done + share)


def _is_list_of_lists(hotwords: Any) -> bool:
    return isinstance(hotwords, list | tuple) and any(
        isinstance(own, list | tuple | set | Mapping) for own in hotwords
    )


def _pair_hotwords(
    items: Iterable[Audio], own_lists: Sequence[Any] | None, default: Mapping[str, float]
) -> Iterator[tuple[Audio, Mapping[str, float]]]:
    """Each item with its phrases. Among `own_lists`, None stands for the `default`."""
    if own_lists is None:
        return zip(items, repeat(default))
    items = list(islice(items, len(own_lists) + 1))
    if len(items) != len(own_lists):
        raise OptionError(f"hotwords holds {len(own_lists)} lists, which is not one an item")
    return zip(items, [default if own is None else read_phrases(own) for own in own_lists], strict=True)


def _read_group(
    items: Iterator[tuple[int, tuple[Audio, Mapping[str, float]]]], sample_rate: int, size: int
) -> list[Clip | AudioError]:
    group: list[Clip | AudioError] = []
    held = 0
    for index, (audio, hotwords) in items:
        check_cancelled()
        name = os.fspath(audio) if isinstance(audio, str | os.PathLike) else f"item {index}"
        try:
            samples = read_audio(audio, sample_rate)
        except AudioError as error:
            group.append(AudioError(f"{name}: {error}"))
        else:
            group.append(Clip(name, samples, hotwords))
            held += len(samples)
        if len(group) >= size or held >= _GROUP_SAMPLES:
            break
    return group
