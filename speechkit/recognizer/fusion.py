"""The scorers that a set of options adds to a model's own, and their weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from torch import Tensor

from speechkit.errors import OptionError
from speechkit.models.frames import CTCModel, FrameModel
from speechkit.models.lm.loading import LanguageModel, load_lm
from speechkit.models.revision import revision
from speechkit.models.second_ctc import SecondCTC, load_ctc
from speechkit.models.whisper.model import Whisper
from speechkit.nn.backend import Backend
from speechkit.recognizer.cache import EncoderCache
from speechkit.recognizer.options import Options
from speechkit.recognizer.pipeline import Clip
from speechkit.recognizer.reach import Reach
from speechkit.recognizer.tunings import TUNINGS, WIDEST_CAUSAL_BEAM, Tuning
from speechkit.recognizer.whisper.trust import DISCOUNTED
from speechkit.runtime import scorers as bundles
from speechkit.runtime.manifest import is_bundle
from speechkit.runtime.package import Bundle
from speechkit.scorers.bridge.scorer import VocabularyBridge
from speechkit.scorers.hotwords.scorer import HotwordScorer
from speechkit.scorers.interface import Encoded, ScorerInterface
from speechkit.scorers.length import LengthBonus
from speechkit.search.rescoring import rescore
from speechkit.text.languages import short_code
from speechkit.text.vocabulary import Vocabulary, in_pieces
from speechkit.transcript import Hypothesis

Scorers = dict[str, ScorerInterface[Any]]

_CACHED_MODELS = 2
_BRIDGE_MARGIN = 10.0
_PER_CALL_SHARES = ("hotwords", "lm", "unknown", "second_ctc")  # a recogniser may hold their weights unused


@dataclass
class Fusion:
    """`weights` has the model's own too, and no zeros."""

    scorers: Scorers
    weights: dict[str, float]
    second_pass: Scorers = field(default_factory=dict)
    beam_size: int | None = None
    reaches: list[Reach] = field(default_factory=list)
    ctc: CTCModel | None = None
    adapts: bool = False
    """Whether the second models count by how far each window trusts them."""
    cache: EncoderCache | None = None

    @property
    def first_weights(self) -> dict[str, float]:
        return {name: weight for name, weight in self.weights.items() if name not in self.second_pass}

    @property
    def pre_beam_margin(self) -> float | None:
        """A bridge's work grows with its candidates, where that of other scorers has a fixed shape."""
        is_bridged = any(isinstance(scorer, VocabularyBridge) for scorer in self.scorers.values())
        return _BRIDGE_MARGIN * max(1.0, self.weights.get("ctc", 0.0)) if is_bridged else None

    def encode(
        self, model: Whisper | FrameModel, waveforms: Sequence[Tensor], clips: Sequence[Clip]
    ) -> Encoded:
        """Encodes a window of each clip, and adds what the scorers need."""

        def through(own: Whisper | FrameModel) -> Encoded:
            return self.cache.encode(own, waveforms) if self.cache else own.encode(waveforms)

        hotwords = [clip.hotwords for clip in clips]
        return replace(
            through(model),
            names=[clip.name for clip in clips],
            hotwords=hotwords if any(hotwords) else None,
            second=through(self.ctc) if self.ctc else None,
        )

    def rescore(
        self, nbests: list[list[Hypothesis]], encoded: Encoded, length_penalty: float | None
    ) -> list[list[Hypothesis]]:
        if not self.second_pass:
            return nbests
        weights = {name: self.weights[name] for name in self.second_pass}
        return rescore(nbests, self.second_pass, weights, encoded, length_penalty=length_penalty)

    def knows(self, language: str) -> bool:
        return all(reach.knows(language) for reach in self.reaches)

    def wrong_language(self, language: str) -> str:
        return next(reach.wrong_language(language) for reach in self.reaches if not reach.knows(language))

    def check_language(self, language: str | None) -> None:
        if language and self.reaches and not self.knows(short_code(language)):
            raise OptionError(self.wrong_language(short_code(language)))

    def wrong_script(self, text: str) -> str | None:
        return next(filter(None, (reach.wrong_script(text) for reach in self.reaches)), None)


class ScorerStore:
    """Builds the scorers of one recogniser, and keeps those that take long to build."""

    def __init__(self, vocabulary: Vocabulary, backend: Backend, compute_units: str | None) -> None:
        self._vocabulary, self._backend, self._compute_units = vocabulary, backend, compute_units
        self._load_lm = lru_cache(_CACHED_MODELS)(self._read_lm)
        self._prompt_lm = lru_cache(_CACHED_MODELS)(lambda prompt, *key: self._load_lm(*key).prompted(prompt))
        self._load_ctc = lru_cache(_CACHED_MODELS)(self._read_ctc)
        self._cache = cache(EncoderCache)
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
        fusion, tuning = Fusion({"length": LengthBonus(), **(offered or {})}, dict(own)), TUNINGS[family]
        ctc_name = "second_ctc" if next(iter(own)) == "ctc" else "ctc"
        if options.ctc and options.weights.get(ctc_name) != 0:
            tuning = self._add_ctc(fusion, ctc_name, options.ctc, options, family)
        if options.lm and options.weights.get("lm") != 0:
            tuning = self._add_lm(fusion, options.lm, options, tuning)
        if has_hotwords and options.weights.get("hotwords") != 0:
            fusion.scorers["hotwords"] = self._hotwords(once=family in ("Whisper", "hybrid", "translation"))
            fusion.weights["hotwords"] = tuning.hotwords
        _add_users_own(fusion, options, own)
        fusion.cache = self._cache(options.cache, options.cache_gb) if options.cache else None
        if family == "Whisper" and fusion.reaches:
            fusion.adapts = (
                options.weights.keys().isdisjoint(DISCOUNTED)
                if options.adaptive is None
                else options.adaptive
            )

        if options.beam_size or _needs_beam(family, fusion.scorers, options):
            fusion.beam_size = options.beam_size or tuning.beam_size
        if options.rescore:
            if not fusion.reaches:
                raise OptionError("rescore needs an lm or a ctc, with a weight other than 0")
            late = ("lm", "unknown", "length", *[ctc_name] * bool(fusion.ctc))
            fusion.second_pass = {name: fusion.scorers.pop(name) for name in late if name in fusion.scorers}
        return fusion

    def _add_ctc(self, fusion: Fusion, share: str, name: str, options: Options, family: str) -> Tuning:
        """Returns the defaults that go with it."""
        ctc = self._load_ctc(name, options.ctc_language or options.language, _stamp(name))
        if family == "Whisper":
            family = f"Whisper with CTC over {'pieces' if in_pieces(ctc.model.vocabulary) else 'characters'}"
        fusion.scorers[share], fusion.weights[share], fusion.ctc = ctc.scorer, TUNINGS[family].ctc, ctc.model
        languages = [short_code(options.ctc_language)] if options.ctc_language else ctc.languages
        fusion.reaches.append(Reach("ctc", name, languages, ctc.scorer))
        return TUNINGS[family]

    def _add_lm(self, fusion: Fusion, name: str, options: Options, tuning: Tuning) -> Tuning:
        lm: LanguageModel = self._prompt_lm(options.lm_prompt, name, options.lm_unit, _stamp(name))
        fusion.scorers |= {"lm": lm.scorer} | ({"unknown": lm.unknown_words} if lm.unknown_words else {})
        tuned = tuning.words if lm.unknown_words else tuning.causal if lm.causal else tuning.tokens
        # The penalty and the bonus balance the LM, so they follow its weight.
        scale = max(0.0, options.weights.get("lm", tuned["lm"])) / tuned["lm"]
        fusion.weights |= {share: weight * scale for share, weight in tuned.items()}
        languages = [short_code(options.lm_language)] if options.lm_language else lm.languages
        fusion.reaches.append(Reach("lm", name, languages, lm.scorer))
        return tuning._replace(beam_size=min(tuning.beam_size, WIDEST_CAUSAL_BEAM)) if lm.causal else tuning

    def _read_lm(self, name: str, unit: str | None, _: str) -> LanguageModel:
        if is_bundle(name):
            return bundles.load_lm(Bundle(name, self._compute_units), self._vocabulary)
        return load_lm(name, self._vocabulary, self._backend, unit)

    def _read_ctc(self, name: str, language: str | None, _: str) -> SecondCTC:
        if is_bundle(name):
            return bundles.load_ctc(Bundle(name, self._compute_units), self._vocabulary)
        return load_ctc(name, self._vocabulary, self._backend, language)


def _add_users_own(fusion: Fusion, options: Options, own: Mapping[str, float]) -> None:
    """Adds the scorers and weights of `options`, and then drops whatever has no weight."""
    leader = next(iter(own))
    for name in options.scorers.keys() & {*own, *fusion.weights.keys() & fusion.scorers.keys()}:
        raise OptionError(f"scorers.{name}: that name belongs to a built-in scorer")
    scorers = fusion.scorers | options.scorers
    weights = {name: weight for name, weight in (fusion.weights | options.weights).items() if weight}
    for name in weights.keys() - scorers.keys() - own.keys():
        if name not in _PER_CALL_SHARES:
            hint = "name a CTC model with ctc=" if name == "ctc" else f"this model's is weights.{leader}"
            raise OptionError(f"weights.{name} belongs to no scorer; {hint}")
        del weights[name]
    if not any(weights.get(name, 0) > 0 for name in own):
        raise OptionError(f"weights.{leader} must be above 0")
    fusion.scorers = {name: scorer for name, scorer in scorers.items() if name in weights}
    fusion.weights = weights


def _needs_beam(family: str, scorers: Scorers, options: Options) -> bool:
    if family in ("characters", "pieces", "hybrid", "translation"):  # a best path leaves scorers no choice
        return bool(scorers)
    if all(options.temperatures) or options.best_of:
        return False
    built_in = scorers.keys() - options.scorers.keys() - {"length"}
    return bool(built_in - {"hotwords"} if family == "transducer" else built_in)


def _stamp(name: str) -> str:
    """Changes when a local model's files do, as when a notebook trains it anew."""
    return revision(name) if Path(name).expanduser().exists() else ""
