"""Windows through SeamlessM4T, whose prompt names the language to write."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from speechkit.errors import OptionError
from speechkit.models.seamless import TranslationModel
from speechkit.recognizer.frames import FramePipeline
from speechkit.recognizer.fusion import ScorerStore
from speechkit.recognizer.options import Options
from speechkit.recognizer.pipeline import Piece
from speechkit.scorers.attention import first_scores
from speechkit.scorers.interface import Encoded
from speechkit.text.languages import short_code


class TranslationPipeline(FramePipeline):
    follows_speech, invents = False, True

    def __init__(
        self, model: TranslationModel, options: Options, store: ScorerStore, has_hotwords: bool
    ) -> None:
        if options.ctc and options.weights.get("ctc") != 0:
            raise OptionError(
                f"ctc {options.ctc!r} scores the words that were said, so it cannot serve a translation"
            )
        self._translator, self._target = model, model.language_code(options.target_language or "eng")
        super().__init__(model, options, store, has_hotwords)
        self.language = self._target

    def _written_language(self) -> str | None:
        return self._target

    @torch.inference_mode()
    def _prompt(self, encoded: Encoded, batch: Sequence[Piece]) -> Encoded:
        model, start = self._translator, self._translator.start
        log_probs = first_scores(model.decoder, encoded, start)[:, list(model.languages.values())]
        by_time = sorted(
            zip(batch, log_probs.softmax(1).tolist(), strict=True), key=lambda it: it[0].window.start
        )
        for (recording, *_), probs in by_time:
            if not recording.language_scores:  # a recording stays in one language
                ranked = sorted(zip(model.languages, probs, strict=True), key=lambda pair: -pair[1])
                recording.language_scores = dict(ranked)
                known = (code for code, _ in ranked if self.fusion.knows(short_code(code)))
                recording.language = recording.language or next(known, ranked[0][0])
        codes = [str(piece.recording.language) for piece in batch]
        return replace(
            encoded,
            prompts=[[start, model.languages[code]] for code in codes],
            languages=list(map(short_code, codes)),
        )
