"""Recordings of any length through a pipeline, in bounded memory. Positions are in samples."""

import logging
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf

import torch

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.windows import is_longer, next_window
from speechkit.cancellation import check_cancelled
from speechkit.errors import AudioError, DecodingError
from speechkit.recognizer import gaps
from speechkit.recognizer.calibration import Calibration
from speechkit.recognizer.passages import Passage, in_order, join_hypotheses, join_segments
from speechkit.recognizer.pipeline import Clip, Piece, Pipeline, ProgressCallback, Recording
from speechkit.transcript import Hypothesis, Seconds, Transcript

_log = logging.getLogger("speechkit")

# Of long recordings, read before any of it is decoded. On a CPU, more only fragments the heap.
_CPU_ROUND, _ROUND = 240 * SAMPLE_RATE, 960 * SAMPLE_RATE


def transcribe(
    pipeline: Pipeline, clips: Sequence[Clip], progress: ProgressCallback
) -> list[Transcript | AudioError]:
    calibration = Calibration.named(pipeline.options)
    walks = [_Walk(pipeline, clip) for clip in clips]
    by_recording = {walk.recording: walk for walk in walks}
    decode = _Halving(pipeline)
    while pieces := list(_next_round(walks, _CPU_ROUND if pipeline.device.type == "cpu" else _ROUND)):
        for batch in pipeline.batches(pieces):
            for piece, passage in zip(batch, decode(batch), strict=True):
                by_recording[piece.recording].accept(piece, passage)
            progress(sum(walk.share_done for walk in walks))
        pieces.clear()  # before the next round is read
    return [walk.finish(calibration) for walk in walks]


class _Halving:
    """When the device runs out of memory, it halves the batch, and keeps to that size."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._most = pipeline, sys.maxsize

    def __call__(self, batch: Sequence[Piece]) -> list[Passage | None]:
        passages: list[Passage | None] = []
        while part := batch[len(passages) : len(passages) + self._most]:
            try:
                passages += self._pipeline.decode(part)
            except torch.OutOfMemoryError:
                self._most = len(part) // 2
            if not self._most:
                raise DecodingError(
                    f"{part[0].recording.clip.name}: the device has too little memory for one window; "
                    "try a smaller model or beam, or device=cpu"
                )
        return passages


def _next_round(walks: Sequence["_Walk"], room: int) -> Iterator[Piece]:
    for walk in walks:
        yield from walk.take_retries()
        while (room > 0 or walk.waits_each_window) and (piece := walk.take_next()):
            yield piece
            if walk.waits_each_window:
                break
            room -= len(piece.window.samples)


class _Walk:
    """One recording on its way to a transcript."""

    def __init__(self, pipeline: Pipeline, clip: Clip) -> None:
        self._pipeline, self._tape = pipeline, clip.tape
        self.recording = Recording(clip, is_longer(clip.tape, pipeline.sizes.whole), pipeline.language)
        self.waits_each_window = pipeline.in_turn or not self.recording.is_long
        self._position: int | None = 0
        self._done = 0
        self._passages: list[Passage] = []
        self._retries: list[Piece] = []
        self._unheard: list[Seconds] = []  # the starts of windows that gave no words

    @property
    def share_done(self) -> float:
        return min(1.0, self._done / self._tape.length) if self._tape.length else 1.0

    def take_retries(self) -> list[Piece]:
        retries, self._retries = self._retries, []
        return retries

    def take_next(self) -> Piece | None:
        check_cancelled()
        if self._position is None or self.recording.refusal:
            return None
        window = next_window(self._tape, self._position, self._pipeline.sizes, self.recording.is_long)
        self._done += (window.start if window else self._tape.length) - self._position
        self._position = window and window.resume
        return window and Piece(self.recording, window)

    def accept(self, piece: Piece, passage: Passage | None) -> None:
        pipeline, window = self._pipeline, piece.window
        heard = round(passage.stop * SAMPLE_RATE) if passage else window.stop
        if not piece.retries:
            self._done += (heard if heard < window.stop else window.resume) - window.start
        if heard < window.stop:
            if self.waits_each_window and not piece.retries:
                self._position = heard
            else:
                self._retries.append(
                    piece._replace(window=window.part(heard - window.start, len(window.samples)))
                )
            window = window.part(0, heard - window.start)
        if passage and window.overlap and passage.words:
            passage = passage.between(0, (window.stop - window.overlap) / SAMPLE_RATE)
        if passage and passage.best.text:
            self._keep(piece._replace(window=window), passage)
            return
        if passage and not (piece.retries or self.recording.is_long):  # for its scores, if no retry has words
            self._passages.append(passage)
        others = [] if pipeline.invents else gaps.other_ways(piece)
        self._retries += others
        if not others and gaps.is_worth_a_warning(piece):
            self._unheard.append(window.start / SAMPLE_RATE)

    def _keep(self, piece: Piece, passage: Passage) -> None:
        """Also sends each stretch of sound that its words leave out to be decoded by itself."""
        if piece.retries and self._pipeline.invents and not gaps.is_credible(passage):
            return
        if self.recording.is_long:
            passage = replace(passage, nbest=passage.nbest[:1])
            if self._pipeline.invents and self._pipeline.follows_speech:
                passage = gaps.without_invention(passage)
        is_checked = (
            self.recording.is_long and self._pipeline.follows_speech and piece.retries < gaps.MOST_RETRIES
        )
        since = 0.0
        for gap in gaps.find_gaps(piece.window, passage.words) if is_checked else ():
            self._retries.append(Piece(self.recording, gap, piece.retries + 1))
            self._passages.append(passage.between(since, gap.start / SAMPLE_RATE))
            since = gap.start / SAMPLE_RATE
            passage = replace(passage.between(since, inf), start=gap.stop / SAMPLE_RATE)
        self._passages.append(passage)

    def finish(self, calibration: Calibration | None) -> Transcript | AudioError:
        pipeline, recording, name = self._pipeline, self.recording, self.recording.clip.name
        passages = list(in_order(self._passages))
        passages = [passage for passage in passages if passage.best.text] or passages
        nbest = self._nbest(passages)
        if cause := self._tape.error or recording.refusal or pipeline.fusion.wrong_script(nbest[0].text):
            return AudioError(f"{name}: {cause}")
        words = (
            [word for passage in passages for word in passage.words] if pipeline.options.word_times else []
        )
        transcript = Transcript(
            nbest=nbest,
            words=calibration.apply(words) if calibration else words,
            segments=join_segments(passages),
            duration=self._tape.length / SAMPLE_RATE,
            language=recording.language,
            language_scores=recording.language_scores,
            timings=recording.timings,
        )
        vars(transcript)["source"] = recording.clip.source
        self._warn(transcript)
        return transcript

    def _nbest(self, passages: Sequence[Passage]) -> list[Hypothesis]:
        if len(passages) == 1 and not self.recording.is_long:
            (only,) = passages
            if (
                only.nbest[1:] or round(only.stop * SAMPLE_RATE) == self._tape.length
            ):  # so it was not shortened
                return only.nbest
        parts = [passage.best for passage in passages]
        return [join_hypotheses(parts, self._pipeline.weights, self._pipeline.length_penalty)]

    def _warn(self, transcript: Transcript) -> None:
        name = self.recording.clip.name
        if transcript.cut_off:
            _log.warning("%s: decoding reached its length limit, so words may be missing", name)
        if looped := [segment.start for segment in transcript.segments if segment.looped]:
            _log.warning("%s: the text repeats itself from %.1f s, and may be wrong", name, looped[0])
        if self._unheard:
            times = ", ".join(f"{time:.1f}" for time in sorted(self._unheard)[:5])
            _log.warning("%s: no words were found in the sound from %s s", name, times)
