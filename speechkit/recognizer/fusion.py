"""The scorers that a set of options adds to a model's own, and their weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from speechkit.errors import OptionError
from speechkit.models.lm.loading import LanguageModel, load_lm
from speechkit.nn.backend import Backend
from speechkit.recognizer.options import Options
from speechkit.scorers.hotwords.scorer import HotwordScorer
from speechkit.scorers.interface import Encoded, ScorerInterface
from speechkit.scorers.length import LengthBonus
from speechkit.search.rescoring import rescore
from speechkit.text.vocabulary import Vocabulary
from speechkit.transcript import Hypothesis

Scorers = dict[str, ScorerInterface[Any]]

_CACHED_LMS = 2
_LM_SHARES = ("lm", "unknown")


class Tuning(NamedTuple):
    """A model family's defaults, from docs/benchmarks.md."""

    beam_size: int  # where a scorer needs a beam
    hotwords: float
    word_lm: Mapping[str, float]
    token_lm: Mapping[str, float]


TUNINGS = {
    "characters": Tuning(32, 1.6, {"lm": 0.6, "unknown": 0.6, "length": 0.5}, {"lm": 0.75, "length": 0.5}),
    "pieces": Tuning(8, 1.2, {"lm": 0.25, "unknown": 0.2}, {"lm": 0.15}),
    "transducer": Tuning(4, 1.2, {"lm": 0.1, "unknown": 0.2}, {"lm": 0.1}),
    "hybrid": Tuning(10, 0.8, {"lm": 0.2, "unknown": 0.3}, {"lm": 0.3}),
    "Whisper": Tuning(5, 0.85, {"lm": 0.15, "unknown": 0.3}, {"lm": 0.15}),
}


@dataclass(frozen=True)
class Fusion:
    """`weights` has the model's own too, and no zeros."""

    scorers: Scorers
    weights: dict[str, float]
    second_pass: Scorers
    beam_size: int | None

    @property
    def first_weights(self) -> dict[str, float]:
        return {name: weight for name, weight in self.weights.items() if name not in self.second_pass}

    def rescore(
        self, nbests: list[list[Hypothesis]], encoded: Encoded, length_penalty: float | None
    ) -> list[list[Hypothesis]]:
        if not self.second_pass:
            return nbests
        weights = {name: self.weights[name] for name in self.second_pass}
        return rescore(nbests, self.second_pass, weights, encoded, length_penalty=length_penalty)


class ScorerStore:
    """Builds the scorers of one recogniser, and keeps those that take long to build."""

    def __init__(self, vocabulary: Vocabulary, backend: Backend) -> None:
        self._vocabulary, self._backend = vocabulary, backend
        self._load_lm = lru_cache(_CACHED_LMS)(self._read_lm)
        self._hotwords = cache(partial(HotwordScorer, vocabulary))

    def fuse(
        self,
        options: Options,
        family: str,
        own: Mapping[str, float],
        has_hotwords: bool,
        offered: Mapping[str, ScorerInterface[Any]] | None = None,
    ) -> Fusion:
        """`own` is the default weight of each of the model's own shares, the main one first.

        `offered` are scorers that come with the model.
        """
        tuning, (leader, *_) = TUNINGS[family], own
        scorers: Scorers = {"length": LengthBonus(), **(offered or {})}
        defaults = dict(own)
        if options.lm and options.weights.get("lm") != 0:
            lm = self._load_lm(options.lm, options.lm_unit, _stamp(options.lm))
            scorers |= {"lm": lm.scorer} | ({"unknown": lm.unknown_words} if lm.unknown_words else {})
            tuned = tuning.word_lm if lm.unknown_words else tuning.token_lm
            # The penalty and the bonus balance the LM, so they follow its weight.
            scale = max(0.0, options.weights.get("lm", tuned["lm"])) / tuned["lm"]
            defaults = {name: weight * scale for name, weight in tuned.items()} | defaults
        if has_hotwords and options.weights.get("hotwords") != 0:
            scorers["hotwords"], defaults["hotwords"] = (
                self._hotwords(once=family in ("Whisper", "hybrid")),
                tuning.hotwords,
            )
        for name in options.scorers.keys() & {*own, *defaults.keys() & scorers.keys()}:
            raise OptionError(f"scorers.{name}: that name belongs to a built-in scorer")
        scorers |= options.scorers

        weights = {name: weight for name, weight in (defaults | options.weights).items() if weight}
        for name in weights.keys() - scorers.keys() - own.keys():
            # A recogniser may hold weights for the hotwords and the LM that only some calls give.
            if name not in ("hotwords", *_LM_SHARES):
                raise OptionError(f"weights.{name} belongs to no scorer; this model's is weights.{leader}")
            del weights[name]
        if not any(weights.get(name, 0) > 0 for name in own):
            raise OptionError(f"weights.{leader} must be above 0")
        scorers = {name: scorer for name, scorer in scorers.items() if name in weights}
        late = [name for name in scorers if options.rescore and name in (*_LM_SHARES, "length")]
        if options.rescore and "lm" not in late:
            raise OptionError("rescore needs an lm, with a weight other than 0")
        beam_size = options.beam_size or (tuning.beam_size if _needs_beam(family, scorers, options) else None)
        first = {name: scorer for name, scorer in scorers.items() if name not in late}
        return Fusion(first, weights, {name: scorers[name] for name in late}, beam_size)

    def _read_lm(self, name: str, unit: str | None, _: Sequence[int]) -> LanguageModel:
        return load_lm(name, self._vocabulary, self._backend, unit)


def _needs_beam(family: str, scorers: Scorers, options: Options) -> bool:
    if family in ("characters", "pieces", "hybrid"):  # a best path leaves scorers nothing to choose between
        return bool(scorers)
    if all(options.temperatures) or options.best_of:
        return False
    built_in = scorers.keys() - options.scorers.keys() - {"length"}
    return bool(built_in - {"hotwords"} if family == "transducer" else built_in)


def _stamp(name: str) -> Sequence[int]:
    """Changes when the model's files do, as when a notebook trains it anew."""
    path = Path(name).expanduser()
    files = [path] if path.is_file() else sorted(path.glob("*.safetensors"))
    return tuple(file.stat().st_mtime_ns for file in files)


def with_hotwords(encoded: Encoded, lists: Sequence[Mapping[str, float]]) -> Encoded:
    return replace(encoded, hotwords=lists) if any(lists) else encoded
