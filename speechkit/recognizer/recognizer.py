"""Files and arrays in, transcripts out, in batches."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice, repeat
from threading import Event, Lock
from typing import Any, overload

import torch

from speechkit.audio.reading import SAMPLE_RATE, Audio
from speechkit.audio.tape import Tape
from speechkit.cancellation import cancel_on, check_cancelled
from speechkit.errors import AudioError, BatchError, OptionError
from speechkit.models.frames import FrameModel
from speechkit.models.seamless import TranslationModel
from speechkit.models.whisper.model import Whisper
from speechkit.nn.backend import Backend
from speechkit.recognizer import walk
from speechkit.recognizer.alignment import align
from speechkit.recognizer.calibration import Calibration
from speechkit.recognizer.frames import FramePipeline
from speechkit.recognizer.fusion import ScorerStore
from speechkit.recognizer.models import choose_backend, load_model
from speechkit.recognizer.options import LOADING_OPTIONS, Options
from speechkit.recognizer.pipeline import Clip, Pipeline, ProgressCallback
from speechkit.recognizer.plugins import build_plugins
from speechkit.recognizer.streaming import Stream
from speechkit.recognizer.translation import TranslationPipeline
from speechkit.recognizer.whisper.pipeline import WhisperPipeline
from speechkit.text.languages import short_code
from speechkit.text.phrases import read_phrases
from speechkit.text.vocabulary import Vocabulary
from speechkit.transcript import Source, Transcript

# Items are read in groups, and sorted by length within each.
_GROUP_BATCHES = 4
_GROUP_SAMPLES = 30 * 60 * SAMPLE_RATE


class Recognizer:
    """A loaded model and its options. `speechkit.load` makes one."""

    def __init__(self, options: Options, model: FrameModel | None = None) -> None:
        self.options = build_plugins(options)
        if options.calibration:  # a bad one is refused before the model loads
            Calibration.load(options.calibration)
        if options.threads:
            torch.set_num_threads(options.threads)
        self.backend = (
            Backend.choose(str(model.device), options.precision) if model else choose_backend(options)
        )
        self.model = model or load_model(options, self.backend)
        self._store = ScorerStore(self.vocabulary, self.backend, options.compute_units)
        self._cancelled, self._streaming = Event(), Lock()
        self.plan(self.options, bool(options.hotwords))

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
        self._latest = audio if single else None  # so that a notebook can still play a slice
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
        plan = cache(partial(self._plan_for, checked))
        size = plan(bool(checked.hotwords), None).batch_size * _GROUP_BATCHES
        unread = enumerate(_pair_hotwords(items, own_lists, checked.hotwords or {}))
        done = 0
        while True:
            with cancel_on(cancelled):
                group = _read_group(unread, sample_rate, size)
                results = _transcribe(group, plan, partial(_after, progress, done))
            if not group:
                return
            done += len(group)
            yield from results

    def stream(self, *, sample_rate: int = SAMPLE_RATE, **options: Any) -> Stream:
        """Starts decoding audio that arrives in pieces. `options` override the recogniser's.

        stream = asr.stream(sample_rate=16000)
        for update in stream.feed(samples) + stream.finish(): ...
        """
        checked = self._options_for_call(options)
        with self._streaming:
            return Stream(self.plan(checked, bool(checked.hotwords)), sample_rate, self._streaming)

    def align(self, audio: Audio, text: str, *, sample_rate: int = SAMPLE_RATE) -> Transcript:
        """When each word of `text` is said in a path or an array, by forced alignment with a CTC model."""
        try:
            with cancel_on(self._cancelled):
                transcript = align(self.model, Tape.open(audio, sample_rate), text, self.options.language)
        except AudioError as error:
            raise AudioError(f"{_name(audio, 0)}: {error}") from error
        vars(transcript)["source"], self._latest = Source(audio, sample_rate), audio
        return transcript

    def transcribe_clips(
        self,
        clips: Sequence[Clip | AudioError],
        options: Options,
        progress: ProgressCallback = lambda done: None,
    ) -> list[Transcript | AudioError]:
        """Of audio that has been read, under whole `options` whose scorers have been built."""
        with cancel_on(self._cancelled):
            return _transcribe(clips, partial(self._plan_for, options), progress)

    def plan(self, options: Options, has_hotwords: bool) -> Pipeline:
        """The model under `options`. It refuses those that the model cannot serve."""
        if isinstance(self.model, Whisper):
            return WhisperPipeline(self.model, options, self._store, has_hotwords)
        if isinstance(self.model, TranslationModel):
            return TranslationPipeline(self.model, options, self._store, has_hotwords)
        return FramePipeline(self.model, options, self._store, has_hotwords)

    def _plan_for(self, options: Options, has_hotwords: bool, language: str | None) -> Pipeline:
        """`language` is an item's own, in any notation."""
        code, loaded = language and short_code(language), self.model.language
        if code and isinstance(self.model, Whisper):
            options = options.updated({"language": code})
        elif code and not (loaded and short_code(loaded) == code):
            options = replace(options, language=code)
        return self.plan(options, has_hotwords)

    def _options_for_call(self, changes: dict[str, Any]) -> Options:
        for name in LOADING_OPTIONS:
            if name in changes and changes[name] != getattr(self.options, name):
                raise OptionError(f"{name} cannot change in a call; give it to speechkit.load")
        return build_plugins(self.options.updated(changes))


def _transcribe(
    group: Sequence[Clip | AudioError],
    plan: Callable[[bool, str | None], Pipeline],
    progress: ProgressCallback,
) -> list[Transcript | AudioError]:
    results: dict[int, Transcript | AudioError] = {}
    # Items without hotwords keep the search, and so the result, that they would have had anyway.
    kinds: dict[tuple[bool, str | None], dict[int, Clip]] = {}
    for place, clip in enumerate(group):
        if isinstance(clip, Clip):
            kinds.setdefault((bool(clip.hotwords), clip.language), {})[place] = clip
        else:
            results[place] = clip
    for (has_hotwords, language), clips in kinds.items():
        try:
            pipeline = plan(has_hotwords, language)
        except OptionError as error:
            if language is None:
                raise
            results |= {place: AudioError(f"{clip.name}: {error}") for place, clip in clips.items()}
            continue
        decoded = walk.transcribe(pipeline, list(clips.values()), partial(_after, progress, len(results)))
        results.update(zip(clips, decoded, strict=True))
    progress(len(group))
    return [results[place] for place in range(len(group))]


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


def _name(audio: Audio, index: int) -> str:
    return os.fspath(audio) if isinstance(audio, str | os.PathLike) else f"item {index}"


def _read_group(
    items: Iterator[tuple[int, tuple[Audio, Mapping[str, float]]]], sample_rate: int, size: int
) -> list[Clip | AudioError]:
    group: list[Clip | AudioError] = []
    held = 0
    for index, (audio, hotwords) in items:
        check_cancelled()
        name = _name(audio, index)
        try:
            tape = Tape.open(audio, sample_rate)
        except AudioError as error:
            group.append(AudioError(f"{name}: {error}"))
        else:
            group.append(Clip(name, tape, hotwords, source=Source(audio, sample_rate)))
            held += tape.held
        if len(group) >= size or held >= _GROUP_SAMPLES:
            break
    return group
