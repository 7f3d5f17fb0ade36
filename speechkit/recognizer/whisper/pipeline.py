"""Windows through Whisper, those of different recordings in one batch."""

import logging
from collections.abc import Iterator, Sequence
from math import ceil

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.windows import WindowSizes
from speechkit.models.whisper.model import Whisper
from speechkit.recognizer.fusion import ScorerStore
from speechkit.recognizer.options import Options
from speechkit.recognizer.passages import Passage
from speechkit.recognizer.pipeline import Piece, free_memory
from speechkit.recognizer.whisper.decoder import WindowDecoder

# On a CPU, a batch gains little once its keys and values are a few times the weights that a step reads.
_CPU_BATCH_BYTES, _BYTES_A_WEIGHT = 320 * 2**20, 6
_MAX_CPU_BATCH_SIZE, _MAX_BATCH_SIZE = 16, 64
_PAUSE_SEARCH = 4 * SAMPLE_RATE  # in turn, timestamps mend a bad cut


class WhisperPipeline:
    invents = True
    length_penalty: float | None = None

    def __init__(self, model: Whisper, options: Options, store: ScorerStore, has_hotwords: bool) -> None:
        options.refuse_other_families("Whisper", model.name)
        self.model, self.options, self.device = model, options, model.backend.device
        self.fusion = store.fuse(options, "Whisper", {"decoder": 1.0}, has_hotwords)
        self._decoder = WindowDecoder(model, options, self.fusion)
        self.weights, self.language = self._decoder.weights, self._decoder.language
        self._budget = free_memory(self.device) // 4
        self.batch_size = self._fitting(0)
        self.in_turn, self.follows_speech = options.long_audio == "sequential", options.task == "transcribe"
        size = model.window
        self.sizes = (
            WindowSizes(size, max(size // 2, size - _PAUSE_SEARCH), size)
            if self.in_turn
            else WindowSizes(size, size // 2, size, size // 30 * self.follows_speech)
        )
        self._prompt_fits = len(self._decoder.prompt) <= self._decoder.prompt_room

    def batches(self, pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
        # Longest first, so that neighbours end at about the same step. A recording's windows keep their
        # order, since the first with speech decides the language.
        ordered = sorted(pieces, key=lambda piece: -piece.recording.clip.tape.length)
        for timestamps in (True, False):
            queue = [
                piece for piece in ordered if self._decoder.uses_timestamps(piece.recording) == timestamps
            ]
            while queue:
                fitting = self._fitting(queue[0].recording.clip.tape.length)
                size = ceil(len(queue) / ceil(len(queue) / fitting))  # even, not a small last one
                yield queue[:size]
                del queue[:size]

    def decode(self, batch: Sequence[Piece]) -> list[Passage | None]:
        if not self._prompt_fits:
            logging.getLogger("speechkit").warning(
                "the prompt has %d tokens; only its last %d fit",
                len(self._decoder.prompt),
                self._decoder.prompt_room,
            )
            self._prompt_fits = True  # said once a call
        return self._decoder.decode(batch)

    def _fitting(self, samples: int) -> int:
        """The size of a batch whose windows hold up to that many samples."""
        budget, most = self._budget, _MAX_BATCH_SIZE
        if self.device.type == "cpu":
            worthwhile = max(_CPU_BATCH_BYTES, _BYTES_A_WEIGHT * self.model.step_weights)
            budget, most = min(budget, worthwhile), _MAX_CPU_BATCH_SIZE
        rows = self.fusion.beam_size or self.options.best_of or 1
        return self.options.batch_size or max(1, min(most, budget // self.model.window_bytes(rows, samples)))
