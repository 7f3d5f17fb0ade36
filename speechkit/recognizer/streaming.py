"""Decoding audio as it arrives. After each chunk the encoder hears the last few seconds anew.

Positions are in encoder frames from the stream's start, unless they are named as samples.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from speechkit.audio.features import HOP
from speechkit.audio.live import LiveAudio
from speechkit.audio.pauses import pause_ends, quiet_frames
from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.silence import find_sound
from speechkit.errors import OptionError, SpeechkitError
from speechkit.recognizer.calibration import Calibration
from speechkit.recognizer.frames import FramePipeline
from speechkit.recognizer.pipeline import Pipeline
from speechkit.recognizer.utterance import Progress, Utterance
from speechkit.recognizer.word_edges import fit_to_speech
from speechkit.scorers.interface import Encoded
from speechkit.search.beam import BeamSearch
from speechkit.text.words import join_texts
from speechkit.transcript import Seconds, Update, Word


class _Timing(NamedTuple):
    chunk: Seconds
    lookahead: Seconds
    left_context: Seconds


_LATENCIES = {"normal": _Timing(0.96, 1.12, 16.0), "low": _Timing(0.32, 0.64, 5.0)}
_LEAST_CONTEXT = 0.45  # of the most; between the two, the encoder starts at a pause
_SOUND_MARGIN: Seconds = 0.4  # models write a token up to this far from its sound
_EARLIER_TOKENS = 32


class Stream:
    """`Recognizer.stream` makes one. Streams are independent; each is for one thread at a time."""

    def __init__(self, pipeline: Pipeline, sample_rate: int, lock: AbstractContextManager[Any]) -> None:
        options = pipeline.options
        if not isinstance(pipeline, FramePipeline) or isinstance(pipeline.search, BeamSearch):
            raise OptionError(
                f"model {options.model!r} cannot stream, since its decoder attends to a whole utterance; "
                "use a CTC or transducer model, such as nvidia/parakeet-tdt-0.6b-v3"
            )
        if pipeline.fusion.ctc or pipeline.fusion.second_pass:
            raise OptionError(
                f"{'ctc' if pipeline.fusion.ctc else 'rescore'} needs whole utterances, so it cannot stream"
            )
        self._search, self._model, self._lock = pipeline.search, pipeline.model, lock
        self._audio, self._calibration = LiveAudio(sample_rate), Calibration.named(options)
        self._frame_duration = self._model.encoder.frame_duration
        self._size = round(self._frame_duration * SAMPLE_RATE)  # samples a frame
        given = {name: value for name in _Timing._fields if (value := getattr(options, name)) is not None}
        self._chunk, self._lookahead, self._left = map(
            self._frames, _LATENCIES[options.latency]._replace(**given)
        )
        self._left = min(self._left, self._model.window_sizes.whole // self._size)
        self._endpoint = options.endpoint
        nothing = torch.zeros(1, 0, 1, device=self._model.device)
        self._template = pipeline.with_language(
            Encoded(
                nothing,
                nothing.new_zeros(1, dtype=torch.long),
                hotwords=[options.hotwords] if options.hotwords else None,
                vocabulary=self._model.vocabulary,
                frame_duration=self._frame_duration,
                names=["stream"],
            )
        )
        self._parts: list[Tensor] = []  # the samples from frame `_first` on
        self._first = self._samples = 0
        self._now = self._resume = 0  # how far the encoder has heard, and from where the search needs it
        self._utterance: Utterance | None = None
        self._words: list[Word] = []  # committed, of that utterance
        self._earlier_tokens: list[int] = []
        self._spoken: Seconds = 0.0
        self._shown: Update | None = None
        self._is_finished = False

    def feed(self, samples: Any) -> list[Update]:
        """Takes the next samples, [n] or [n, channels], and returns the updates that they bring."""
        if self._is_finished:
            raise SpeechkitError("the stream is finished; start another with .stream()")
        return self._take(self._audio.push(samples))

    def finish(self) -> list[Update]:
        """Ends the audio, and returns the remaining updates."""
        if self._is_finished:
            return []
        self._is_finished = True
        return self._take(self._audio.flush())

    def _frames(self, seconds: Seconds) -> int:
        return max(1, round(seconds / self._frame_duration))

    def _take(self, samples: Tensor) -> list[Update]:
        self._parts += [samples] * bool(len(samples))
        self._samples += len(samples)
        updates: list[Update] = []
        while self._samples >= (self._now + self._chunk) * self._size:
            updates += self._step(self._now + self._chunk, is_last=False)
        if self._is_finished and self._samples:
            updates += self._step(-(-self._samples // self._size), is_last=True)
        return updates

    @torch.inference_mode()
    def _step(self, now: int, is_last: bool) -> list[Update]:
        held = torch.cat(self._parts) if len(self._parts) > 1 else self._parts[0]
        heard, updates = held[: (now - self._first) * self._size], []
        sound = find_sound(heard)
        if (self._utterance and self._utterance.tokens) or sound[self._hop(self._resume) :].any():
            is_quiet = quiet_frames(heard)
            start = self._window_start(now, is_quiet)
            encoded = self._model.encode([heard[(start - self._first) * self._size :]])
            output = encoded.output[0, : int(encoded.lengths[0])]
            hops = [min(self._hop(start + frame + 0.5), len(sound) - 1) for frame in range(len(output))]
            with self._lock:  # scorers share caches
                updates = list(self._hear(output, (sound & ~is_quiet)[hops].tolist(), start, heard, is_last))
        else:
            self._resume = max(self._resume, now - self._frames(_SOUND_MARGIN))
            self._utterance = None
            updates = list(self._show(Progress([], 0, True), heard))
        first = max(self._first, min(now - self._left, self._resume - self._frames(_SOUND_MARGIN)))
        self._parts, self._first, self._now = [held[(first - self._first) * self._size :]], first, now
        return updates

    def _hop(self, frame: float) -> int:
        """Among the 10 ms frames of the samples that are held."""
        return int((frame - self._first) * self._size) // HOP

    def _window_start(self, now: int, is_quiet: Tensor) -> int:
        """Models drop whole sentences of audio that starts in mid-word."""
        latest = min(now - round(self._left * _LEAST_CONTEXT), self._resume)
        starts = (self._first + hop * HOP // self._size for hop in pause_ends(is_quiet))
        fixed = max(self._first, min(now - self._left, self._resume))
        if self._utterance and self._utterance.fruitless:  # so it hears no earlier words, or else more
            return self._resume if self._utterance.fruitless % 2 else fixed
        return max((start for start in starts if fixed <= start <= latest), default=fixed)

    def _hear(
        self, output: Tensor, is_speech: list[bool], start: int, heard: Tensor, is_last: bool
    ) -> Iterator[Update]:
        """`output` [T, D] and `is_speech` begin at frame `start`."""
        while self._utterance or self._resume < start + len(output):
            utterance = self._utterance or Utterance(
                self._search.listen(self._template, self._earlier_tokens),
                self._template,
                self._resume,
                self._lookahead,
                self._endpoint,
            )
            progress = utterance.hear(
                output[self._resume - start :], is_speech[self._resume - start :], is_last
            )
            self._utterance, self._resume = None if progress.has_ended else utterance, utterance.resume
            yield from self._show(progress, heard)
            if not progress.has_ended:
                break
            self._earlier_tokens = (self._earlier_tokens + utterance.tokens)[-_EARLIER_TOKENS:]

    def _show(self, progress: Progress, heard: Tensor) -> Iterator[Update]:
        if progress.ripe:
            before = self._words[-1:]
            fitted = fit_to_speech(before + progress.words, heard, self._first * self._frame_duration)
            self._commit(fitted[len(before) : len(before) + progress.ripe])
        update = Update(
            text=join_texts(word.text for word in self._words),
            words=list(self._words),
            tentative=join_texts(word.text for word in progress.words[progress.ripe :]),
            is_final=progress.has_ended,
        )
        if (progress.words or self._shown) and update != self._shown:
            yield update
            self._shown = update
        if progress.has_ended:
            self._words, self._shown = [], None

    def _commit(self, words: Sequence[Word]) -> None:
        for word in self._calibration.apply(words) if self._calibration else words:
            start = max(word.start, self._spoken)
            self._spoken = max(start, word.end)
            self._words.append(replace(word, start=start, end=self._spoken))
