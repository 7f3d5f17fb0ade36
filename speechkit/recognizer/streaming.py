"""Decoding audio as it arrives. The encoder hears each chunk with what surrounds it; the search carries on.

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
from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.silence import find_sound
from speechkit.errors import OptionError, SpeechkitError
from speechkit.recognizer.calibration import Calibration
from speechkit.recognizer.frames import FramePipeline
from speechkit.recognizer.pipeline import Pipeline
from speechkit.recognizer.utterance import Utterance
from speechkit.recognizer.word_edges import fit_to_speech
from speechkit.scorers.interface import Encoded
from speechkit.search.beam import BeamSearch
from speechkit.text.words import join_texts
from speechkit.transcript import Seconds, Update, Word


class _Timing(NamedTuple):
    chunk: Seconds
    lookahead: Seconds
    left_context: Seconds


_LATENCIES = {"normal": _Timing(0.8, 0.88, 8.0), "low": _Timing(0.32, 0.32, 4.0)}
_HELD: Seconds = 4.0  # of past audio at least, to fit words to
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
        self._first = self._next = self._samples = 0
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
        while self._samples >= (self._next + self._chunk + self._lookahead) * self._size:
            updates += self._step(self._next + self._chunk)
        if self._is_finished and self._samples:
            updates += self._step(-(-self._samples // self._size))
        return updates

    @torch.inference_mode()
    def _step(self, stop: int) -> list[Update]:
        """Decodes the frames up to `stop`."""
        held = torch.cat(self._parts) if len(self._parts) > 1 else self._parts[0]
        heard = held[: (stop + self._lookahead - self._first) * self._size]
        start, updates = max(self._first, self._next - self._left), []
        if self._utterance or self._has_sound(heard, stop):
            output = self._model.encode([heard[(start - self._first) * self._size :]]).output[0]
            with self._lock:  # scorers share caches
                updates = list(self._search_frames(output[self._next - start : stop - start], heard))
        first = max(self._first, stop - max(self._left, self._frames(_HELD)))
        self._parts, self._first, self._next = [held[(first - self._first) * self._size :]], first, stop
        return updates

    def _has_sound(self, heard: Tensor, stop: int) -> bool:
        margin = self._frames(_SOUND_MARGIN)
        low, high = (
            max(0, frame - self._first) * self._size // HOP for frame in (self._next - margin, stop + margin)
        )
        return bool(find_sound(heard)[low:high].any())

    def _search_frames(self, output: Tensor, heard: Tensor) -> Iterator[Update]:
        frame = self._next
        while len(output):
            if self._utterance is None:
                live = self._search.listen(self._template, self._earlier_tokens)
                self._utterance = Utterance(
                    live, self._template, frame * self._frame_duration, self._endpoint
                )
            taken = self._utterance.advance(output)
            frame, output = frame + taken, output[taken:]
            if self._utterance.has_ended:
                yield from self._update(self._utterance, heard, is_final=True)
        if self._utterance:
            is_last = self._is_finished and self._first * self._size + len(heard) == self._samples
            is_last = is_last and self._samples < (self._next + self._chunk + self._lookahead) * self._size
            yield from self._update(self._utterance, heard, is_final=is_last)

    def _update(self, utterance: Utterance, heard: Tensor, is_final: bool) -> Iterator[Update]:
        offset = self._first * self._frame_duration
        words, ripe = utterance.words(offset + len(heard) / SAMPLE_RATE, is_final)
        known = len(self._words)
        if ripe > known:
            context = max(0, known - 1)
            self._commit(fit_to_speech(words[context:], heard, offset)[known - context : ripe - context])
        update = Update(
            text=join_texts(word.text for word in self._words),
            words=list(self._words),
            tentative=join_texts(word.text for word in words[len(self._words) :]),
            is_final=is_final,
        )
        if (words or self._shown) and update != self._shown:
            self._shown = update
            yield update
        if is_final:
            self._earlier_tokens = (self._earlier_tokens + utterance.tokens)[-_EARLIER_TOKENS:]
            self._utterance, self._words, self._shown = None, [], None

    def _commit(self, words: Sequence[Word]) -> None:
        for word in self._calibration.apply(words) if self._calibration else words:
            start = max(word.start, self._spoken)
            self._spoken = max(start, word.end)
            self._words.append(replace(word, start=start, end=self._spoken))
