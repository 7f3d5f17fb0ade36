"""Recordings through Whisper, with windows of different recordings in one batch."""

import logging
from collections.abc import Sequence
from math import ceil

from speechkit.errors import AudioError
from speechkit.models.whisper.model import Whisper
from speechkit.recognizer.fusion import ScorerStore
from speechkit.recognizer.options import Options
from speechkit.recognizer.pipeline import Clip, ProgressCallback, free_memory, warn_of_cut_off
from speechkit.recognizer.whisper.decoder import WindowDecoder
from speechkit.recognizer.whisper.windows import Recording
from speechkit.transcript import Transcript

_log = logging.getLogger("speechkit")

_CPU_BATCH_BYTES = 320 * 2**20  # larger batches are no faster on a CPU
_MAX_BATCH_SIZE = 64


class WhisperPipeline:
    def __init__(self, model: Whisper, options: Options, store: ScorerStore, has_hotwords: bool) -> None:
        options.refuse_other_families("Whisper", model.name)
        self.model, self.options = model, options
        self.fusion = store.fuse(options, "Whisper", {"decoder": 1.0}, has_hotwords)
        self.decoder = WindowDecoder(model, options, self.fusion)
        self.batch_size = options.batch_size or self._choose_batch_size()
        self._prompt_fits = len(self.decoder.prompt) <= self.decoder.prompt_room

    def transcribe(self, clips: Sequence[Clip], progress: ProgressCallback) -> list[Transcript | AudioError]:
        model, decoder = self.model, self.decoder
        if not self._prompt_fits:
            _log.warning(
                "the prompt has %d tokens; only its last %d fit", len(decoder.prompt), decoder.prompt_room
            )
            self._prompt_fits = True  # said once a call
        recordings = [Recording(clip, model.vocabulary, model.window, decoder.language) for clip in clips]
        # Longest first: neighbours in a batch then end at about the same step.
        ordered = sorted(recordings, key=lambda recording: -len(recording.clip.samples))
        for timestamps in (True, False):
            alike = [recording for recording in ordered if decoder.uses_timestamps(recording) == timestamps]
            queue = [(recording, window) for recording in alike if (window := recording.next_window())]
            while queue:
                size = ceil(len(queue) / ceil(len(queue) / self.batch_size))  # even, not a small last one
                batch, windows = zip(*queue[:size], strict=True)
                decoder.decode(batch, windows)
                queue[:size] = [
                    (recording, window) for recording in batch if (window := recording.next_window())
                ]
                progress(sum(recording.share_done for recording in recordings))
        return [self._finish(recording) for recording in recordings]

    def _choose_batch_size(self) -> int:
        device = self.model.backend.device
        budget = free_memory(device) // 4
        budget = min(budget, _CPU_BATCH_BYTES) if device.type == "cpu" else budget
        rows = self.fusion.beam_size or self.options.best_of or 1
        return max(1, min(_MAX_BATCH_SIZE, budget // self.model.window_bytes(rows)))

    def _finish(self, recording: Recording) -> Transcript | AudioError:
        transcript = recording.transcript(self.decoder.weights, self.options.nbest)
        if cause := recording.refusal or self.fusion.wrong_script(transcript.text):
            return AudioError(f"{recording.clip.name}: {cause}")
        if transcript.cut_off:
            warn_of_cut_off(recording.clip.name)
        if looped := [segment for segment in transcript.segments if segment.looped]:
            _log.warning(
                "%s: the text repeats itself from %.1f s, and may be wrong",
                recording.clip.name,
                looped[0].start,
            )
        return transcript
