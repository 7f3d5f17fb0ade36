"""The search that a set of options asks of Whisper."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from speechkit.models.whisper.model import Whisper
from speechkit.recognizer.fusion import Fusion, Scorers
from speechkit.recognizer.options import Options
from speechkit.recognizer.whisper.trust import DISCOUNT, DISCOUNTED, Discounted, measure_trust, show_discount
from speechkit.scorers.attention import AttentionScorer
from speechkit.scorers.interface import Encoded
from speechkit.search.beam import BeamSearch
from speechkit.search.sampling import Sampler
from speechkit.transcript import Hypothesis

_GUESS_RATIO = 0.25  # tokens a frame, beyond which a greedy guess is a loop


class WindowSearch:
    def __init__(self, model: Whisper, options: Options, fusion: Fusion) -> None:
        self._options, self._fusion = options, fusion
        self._limits: dict[str, Any] = {
            "sos": model.vocabulary.start,
            "eos": model.vocabulary.end,
            "context": model.context,
        }
        # CTC settles the length, and normalising would only reward the marks that it lets pass for free.
        self._length_penalty = (options.length_penalty or 0.0) if fusion.ctc else options.length_penalty
        self._discounted = [
            name for name in DISCOUNTED if name in fusion.weights and name not in options.scorers
        ]
        self.weights = fusion.weights | ({DISCOUNT: 1.0} if fusion.adapts else {})
        """Of every share."""

    def measure_trust(self, encoded: Encoded, decoder: AttentionScorer) -> list[float]:
        if not self._fusion.adapts:
            return [1.0] * len(encoded)
        greedy = Sampler(
            scorers={"decoder": decoder}, weights={"decoder": 1}, max_len_ratio=_GUESS_RATIO, **self._limits
        )
        guesses = [guess for (guess,) in greedy(encoded)]
        return measure_trust(guesses, encoded, self._fusion.ctc)

    def __call__(
        self, encoded: Encoded, decoder: AttentionScorer, temperature: float, trusts: Sequence[float]
    ) -> list[list[Hypothesis]]:
        def discount(scorers: Scorers) -> Scorers:
            return scorers | {
                name: Discounted(scorers[name], trusts) for name in self._discounted if name in scorers
            }

        fusion = self._fusion
        if self._fusion.adapts:
            fusion = replace(
                fusion, scorers=discount(fusion.scorers), second_pass=discount(fusion.second_pass)
            )
        nbests = self._first_pass(encoded, {"decoder": decoder, **fusion.scorers}, temperature)
        nbests = fusion.rescore(nbests, encoded, self._length_penalty)
        if not self._fusion.adapts:
            return nbests
        weights = {name: self.weights[name] for name in self._discounted}
        return [
            [show_discount(hypothesis, trust, weights) for hypothesis in nbest]
            for nbest, trust in zip(nbests, trusts, strict=True)
        ]

    def _first_pass(self, encoded: Encoded, scorers: Scorers, temperature: float) -> list[list[Hypothesis]]:
        options, fusion = self._options, self._fusion
        shared: dict[str, Any] = {
            **self._limits,
            "scorers": scorers,
            "weights": fusion.first_weights,
            "length_penalty": options.length_penalty if fusion.second_pass else self._length_penalty,
            "pre_beam_margin": fusion.pre_beam_margin,
            "min_len": options.min_len,
            "min_len_ratio": options.min_len_ratio,
            "max_len": options.sample_len,
            "max_len_ratio": options.max_len_ratio,
        }
        if fusion.beam_size and not temperature:
            shared |= {
                "finish": options.finish or "refill",
                "patience": options.patience or 1.0,
                "recombine": bool(fusion.reaches) if options.recombine is None else options.recombine,
            }
            return BeamSearch(beam_size=fusion.beam_size, **shared)(encoded)
        sampler = Sampler(
            temperature=temperature, best_of=(options.best_of or 1) if temperature else 1, **shared
        )
        # Seeded by its own audio, a window draws the same in any batch and at any place in a list.
        base = zlib.crc32(f"{options.seed} {temperature}".encode())
        audio = encoded.waveforms if temperature and encoded.waveforms else []
        return sampler(encoded, [zlib.crc32(samples.cpu().numpy().tobytes(), base) for samples in audio])
