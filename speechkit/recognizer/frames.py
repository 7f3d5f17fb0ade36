"""Windows through a CTC, transducer or hybrid model. They are independent, so any share a batch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from time import perf_counter

import torch

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.errors import DecodingError
from speechkit.models.frames import FrameModel, HybridModel
from speechkit.recognizer.fusion import ScorerStore
from speechkit.recognizer.options import Options
from speechkit.recognizer.passages import Passage
from speechkit.recognizer.pipeline import Piece, distinct_texts, free_memory, share_time
from speechkit.recognizer.searches import plan_search
from speechkit.recognizer.spans import hybrid_spans
from speechkit.scorers.interface import Encoded
from speechkit.text.languages import short_code

_BATCH_SIZE = 32
_BATCH_SAMPLES = 480 * SAMPLE_RATE  # padding included
_BYTES_A_SAMPLE = 200  # of an encoder's activations, about
_MAX_ROWS = 4096  # hypotheses of all utterances of a batch
_MAX_DECODER_ROWS = 320


class FramePipeline:
    in_turn, follows_speech, invents = False, True, False

    def __init__(self, model: FrameModel, options: Options, store: ScorerStore, has_hotwords: bool) -> None:
        self.model, self.options, self.sizes = model, options, model.window_sizes
        self.device = torch.device(model.device)
        self.search, self.fusion = plan_search(model, options, store, has_hotwords)
        self.weights, self.length_penalty = self.fusion.weights, self.search.length_penalty
        self.language = model.language or options.language
        self.fusion.check_language(self._written_language())
        rows = _MAX_DECODER_ROWS if isinstance(model, HybridModel) else _MAX_ROWS
        self.batch_size = options.batch_size or max(1, min(_BATCH_SIZE, rows // (self.fusion.beam_size or 1)))

    def batches(self, pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
        budget = min(_BATCH_SAMPLES, free_memory(self.device) // 2 // _BYTES_A_SAMPLE)
        queue = sorted(pieces, key=lambda piece: -len(piece.window.samples))
        while queue:
            fitting = max(1, min(self.batch_size, budget // len(queue[0].window.samples)))
            size = self.options.batch_size or fitting
            yield queue[:size]
            del queue[:size]

    def decode(self, batch: Sequence[Piece]) -> list[Passage | None]:
        model, started = self.model, perf_counter()
        waveforms = [piece.window.samples for piece in batch]
        encoded = self.fusion.encode(model, waveforms, [piece.recording.clip for piece in batch])
        encoded.lengths.tolist()  # waits for the device, so that the clock reads true
        encoded_at = perf_counter()
        try:
            encoded = self._prompt(encoded, batch)
            nbests = self.fusion.rescore(self.search(encoded), encoded, self.length_penalty)
        except DecodingError as error:
            raise DecodingError(f"model {model.name!r}: {error}") from error
        nbests = [distinct_texts(nbest, self.options.nbest) for nbest in nbests]
        if isinstance(model, HybridModel) and (
            self.options.word_times or any(it.recording.is_long for it in batch)
        ):
            for nbest, spans in zip(
                nbests, hybrid_spans(model, encoded, [it[0] for it in nbests]), strict=True
            ):
                nbest[0] = replace(nbest[0], spans=spans)
        share_time(
            batch, list(map(len, waveforms)), encoder=encoded_at - started, search=perf_counter() - encoded_at
        )
        return [
            Passage.heard(model.vocabulary, piece.window, nbest, model.encoder.frame_duration)
            for piece, nbest in zip(batch, nbests, strict=True)
        ]

    def with_language(self, encoded: Encoded) -> Encoded:
        """Tells the scorers the language of the text, if the options or a scorer's model say."""
        known = (language for reach in self.fusion.reaches for language in reach.languages)
        language = self._written_language() or next(known, None)
        return replace(encoded, languages=[short_code(language)] * len(encoded) if language else None)

    def _written_language(self) -> str | None:
        return self.language

    def _prompt(self, encoded: Encoded, batch: Sequence[Piece]) -> Encoded:
        return self.with_language(encoded)
