"""Recordings through a CTC, transducer or hybrid model. Windows are independent, so any share a batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter

import torch

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.windows import Window, next_window
from speechkit.cancellation import check_cancelled
from speechkit.errors import AudioError, DecodingError
from speechkit.models.frames import FrameModel, HybridModel
from speechkit.recognizer.fusion import ScorerStore
from speechkit.recognizer.options import Options
from speechkit.recognizer.pipeline import (
    Clip,
    ProgressCallback,
    distinct_texts,
    free_memory,
    join_hypotheses,
    warn_of_cut_off,
)
from speechkit.recognizer.searches import plan_search
from speechkit.text.languages import short_code
from speechkit.text.words import group_words
from speechkit.transcript import Hypothesis, Seconds, Segment, TokenSpan, Transcript

_WINDOW = 40 * SAMPLE_RATE
_BATCH_SIZE = 32
_BATCH_SAMPLES = 480 * SAMPLE_RATE  # padding included
_BYTES_A_SAMPLE = 200  # of an encoder's activations, about
_MAX_ROWS = 4096  # hypotheses of all utterances of a batch
_MAX_DECODER_ROWS = 320


@dataclass
class _Piece:
    """A window of a recording, and what was heard in it."""

    window: Window
    share: float  # of its recording
    clip: Clip
    nbest: list[Hypothesis] = field(default_factory=list)
    timings: dict[str, Seconds] = field(default_factory=dict)


class FramePipeline:
    def __init__(self, model: FrameModel, options: Options, store: ScorerStore, has_hotwords: bool) -> None:
        self.model, self.options = model, options
        self.search, self.fusion = plan_search(model, options, store, has_hotwords)
        self.fusion.check_language(model.language or options.language)
        known = (language for reach in self.fusion.reaches for language in reach.languages)
        self._language = model.language or options.language or next(known, None)
        rows = _MAX_DECODER_ROWS if isinstance(model, HybridModel) else _MAX_ROWS
        self.batch_size = options.batch_size or max(1, min(_BATCH_SIZE, rows // (self.fusion.beam_size or 1)))

    def transcribe(self, clips: Sequence[Clip], progress: ProgressCallback) -> list[Transcript | AudioError]:
        pieces = [list(_cut(clip)) for clip in clips]
        done = 0.0
        for batch in self._batches([piece for own in pieces for piece in own]):
            self._decode(batch)
            done += sum(piece.share for piece in batch)
            progress(done)
        return [self._finish(clip, own) for clip, own in zip(clips, pieces, strict=True)]

    def _batches(self, pieces: list[_Piece]) -> Iterator[list[_Piece]]:
        budget = min(_BATCH_SAMPLES, free_memory(torch.device(self.model.device)) // 2 // _BYTES_A_SAMPLE)
        queue = sorted(pieces, key=lambda piece: -len(piece.window.samples))
        while queue:
            fitting = max(1, min(self.batch_size, budget // len(queue[0].window.samples)))
            size = self.options.batch_size or fitting
            yield queue[:size]
            del queue[:size]

    def _decode(self, batch: list[_Piece]) -> None:
        started = perf_counter()
        encoded = self.fusion.encode(
            self.model, [piece.window.samples for piece in batch], [piece.clip for piece in batch]
        )
        encoded = replace(
            encoded, languages=[short_code(self._language)] * len(batch) if self._language else None
        )
        encoded.lengths.tolist()  # waits for the device, so that the clock reads true
        encoded_at = perf_counter()
        try:
            nbests = self.fusion.rescore(self.search(encoded), encoded, self.search.length_penalty)
        except DecodingError as error:
            raise DecodingError(f"model {self.model.name!r}: {error}") from error
        timings = {"encoder": encoded_at - started, "search": perf_counter() - encoded_at}
        total = sum(len(piece.window.samples) for piece in batch)
        for piece, nbest in zip(batch, nbests, strict=True):
            nbest = distinct_texts(nbest, self.options.nbest)
            piece.nbest = [_place(hypothesis, piece.window) for hypothesis in nbest]
            piece.timings = {name: time * len(piece.window.samples) / total for name, time in timings.items()}

    def _finish(self, clip: Clip, pieces: list[_Piece]) -> Transcript | AudioError:
        parts = [piece.nbest[0] for piece in pieces]
        words, segments = [], []
        for piece, part in zip(pieces, parts, strict=True):
            spellings = [self.model.vocabulary.spellings[token] for token in part.tokens]
            stop = piece.window.stop / SAMPLE_RATE
            own = (
                group_words(spellings, part.spans, self.model.encoder.frame_duration, stop)
                if part.spans
                else []
            )
            start, stop = (own[0].start, own[-1].end) if own else (piece.window.start / SAMPLE_RATE, stop)
            words += own
            segments += [Segment(start=start, end=stop, text=part.text)] if part.text else []
        if any(part.cut_off for part in parts):
            warn_of_cut_off(clip.name)
        text = " ".join(segment.text for segment in segments)
        if cause := self.fusion.wrong_script(text):
            return AudioError(f"{clip.name}: {cause}")
        penalty = self.search.length_penalty
        return Transcript(
            nbest=pieces[0].nbest
            if len(pieces) == 1
            else [join_hypotheses(parts, self.fusion.weights, text, penalty)],
            words=words,
            segments=segments,
            duration=len(clip.samples) / SAMPLE_RATE,
            language=self.model.language or self.options.language,
            language_scores={},
            timings={
                name: sum((piece.timings[name] for piece in pieces), 0.0) for name in ("encoder", "search")
            },
        )


def _cut(clip: Clip) -> Iterator[_Piece]:
    position = 0
    while window := next_window(clip.samples, position, _WINDOW):
        check_cancelled()
        yield _Piece(window, (window.stop - position) / len(clip.samples), clip)
        position = window.stop


def _place(hypothesis: Hypothesis, window: Window) -> Hypothesis:
    """The same, with its times counted from the recording's start, and none past the window's end."""
    start, length = window.start / SAMPLE_RATE, len(window.samples) / SAMPLE_RATE
    last = hypothesis.spans[-1:]
    if not last or (not start and last[0].start + last[0].duration <= length):
        return hypothesis
    spans = [
        TokenSpan(
            start + min(span.start, length),
            max(0.0, min(span.duration, length - span.start)),
            span.confidence,
        )
        for span in hypothesis.spans
    ]
    return replace(hypothesis, spans=spans)
