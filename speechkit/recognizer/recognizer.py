"""Files and arrays in, transcripts out, in batches."""

import os
from collections.abc import Iterable, Iterator
from threading import Event
from typing import Any, overload

import torch

from speechkit.audio.reading import SAMPLE_RATE, Audio, read_audio
from speechkit.cancellation import cancel_on, check_cancelled
from speechkit.errors import AudioError, BatchError, OptionError
from speechkit.models.frames import FrameModel
from speechkit.models.whisper.model import Whisper
from speechkit.recognizer.frames import FramePipeline
from speechkit.recognizer.models import load_model
from speechkit.recognizer.options import LOADING_OPTIONS, Options
from speechkit.recognizer.pipeline import Clip, Pipeline, ProgressCallback
from speechkit.recognizer.plugins import build_plugins
from speechkit.recognizer.whisper.pipeline import WhisperPipeline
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
        self.model = model or load_model(options)
        self._cancelled = Event()
        self._pipeline(self.options)  # refuses the options that this model cannot serve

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
        pipeline = self._pipeline(self._options_for_call(options))
        unread = enumerate(items)
        done = 0
        while True:
            with cancel_on(cancelled):
                group = _read_group(unread, sample_rate, pipeline.batch_size * _GROUP_BATCHES)
                if not group:
                    return
                clips = [item for item in group if isinstance(item, Clip)]
                transcripts = iter(pipeline.transcribe(clips, lambda share: progress(done + share)))  # noqa: B023
            done += len(group)
            progress(done)
            for item in group:
                yield next(transcripts) if isinstance(item, Clip) else item

    def _pipeline(self, options: Options) -> Pipeline:
        if isinstance(self.model, Whisper):
            return WhisperPipeline(self.model, options)
        return FramePipeline(self.model, options)

    def _options_for_call(self, changes: dict[str, Any]) -> Options:
        for name in LOADING_OPTIONS:
            if name in changes and changes[name] != getattr(self.options, name):
                raise OptionError(f"{name} cannot change in a call; give it to speechkit.load")
        return build_plugins(self.options.updated(changes))


def _read_group(items: Iterator[tuple[int, Audio]], sample_rate: int, size: int) -> list[Clip | AudioError]:
    group: list[Clip | AudioError] = []
    held = 0
    for index, audio in items:
        check_cancelled()
        name = os.fspath(audio) if isinstance(audio, str | os.PathLike) else f"item {index}"
        try:
            samples = read_audio(audio, sample_rate)
        except AudioError as error:
            group.append(AudioError(f"{name}: {error}"))
        else:
            group.append(Clip(name, samples))
            held += len(samples)
        if len(group) >= size or held >= _GROUP_SAMPLES:
            break
    return group
