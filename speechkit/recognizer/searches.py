"""The search that a set of options asks of a CTC, transducer or hybrid model."""

from dataclasses import replace
from typing import Any

from speechkit.errors import OptionError
from speechkit.models.frames import FrameModel, HybridModel, TransducerModel
from speechkit.models.seamless import TranslationModel
from speechkit.recognizer.fusion import Fusion, Scorers, ScorerStore
from speechkit.recognizer.options import Options
from speechkit.runtime.transducer import DecisionJoint
from speechkit.scorers.attention import AttentionScorer
from speechkit.scorers.ctc_prefix import CTCPrefixScorer
from speechkit.scorers.length import TokenPenalty
from speechkit.search.beam import BeamSearch
from speechkit.search.ctc import CTCSearch
from speechkit.search.transducer import TransducerSearch
from speechkit.search.transducer.internal_lm import InternalLM
from speechkit.text.vocabulary import in_pieces

Search = CTCSearch | TransducerSearch | BeamSearch

_CTC_WEIGHT = 0.3  # as in most of ESPnet's recipes
_LONGEST_TRANSLATION, _TRANSLATION_EXTRA = 1024, 200  # tokens, and those beyond the encoder's frames


def plan_search(
    model: FrameModel, options: Options, store: ScorerStore, has_hotwords: bool
) -> tuple[Search, Fusion]:
    kind = (
        "transducer"
        if isinstance(model, TransducerModel)
        else "translation"
        if isinstance(model, TranslationModel)
        else "hybrid"
        if isinstance(model, HybridModel)
        else "CTC"
    )
    options.refuse_other_families(kind, model.name)
    if any(options.temperature or ()):
        raise OptionError(
            f"temperature does not apply to the {kind} model {model.name!r}, which does not sample"
        )
    if model.language and options.language not in (None, model.language):
        raise OptionError(
            f"language cannot change in a call for model {model.name!r}; give it to speechkit.load"
        )
    if isinstance(model, TranslationModel):
        return _translation(model, options, store, has_hotwords)
    if isinstance(model, HybridModel):
        return _hybrid(model, options, store, has_hotwords)
    if isinstance(model, TransducerModel):
        ilm = InternalLM(model.predictor, model.joint, model.blank, len(model.durations))
        fusion = store.fuse(options, "transducer", {"decoder": 1.0}, has_hotwords, {"ilm": ilm})
        if isinstance(model.joint, DecisionJoint):
            refuse_decision_joint(fusion, model.name)
        return TransducerSearch(
            predictor=model.predictor,
            joint=model.joint,
            durations=model.durations,
            ignore_durations=options.ignore_durations,
            max_symbols=options.max_symbols or model.max_symbols,
            blank=model.blank,
            **_shared(options, fusion),
        ), fusion
    family = "pieces" if in_pieces(model.vocabulary) else "characters"
    fusion = store.fuse(options, family, {"ctc": 1.0}, has_hotwords)
    return CTCSearch(
        blank=model.blank, skip_threshold=options.skip_threshold, **_shared(options, fusion)
    ), fusion


def refuse_decision_joint(fusion: Fusion, name: str) -> None:
    if fusion.beam_size or fusion.scorers:
        raise OptionError(
            f"model {name!r}: a decision joint gives its best token alone, so it cannot serve a beam, "
            "hotwords or other scorers; export with joint=split or joint=fused"
        )


def _shared(options: Options, fusion: Fusion) -> dict[str, Any]:
    return {
        "beam_size": fusion.beam_size,
        # Otherwise all are needed, since several may spell one text.
        "nbest": 1 if options.nbest == 1 and not fusion.second_pass else None,
        "scorers": fusion.scorers,
        "pre_beam_margin": fusion.pre_beam_margin,
        "weights": fusion.first_weights,
        "length_penalty": None if options.normalize_length else options.length_penalty or 0.0,
    }


def _hybrid(
    model: HybridModel, options: Options, store: ScorerStore, has_hotwords: bool
) -> tuple[Search, Fusion]:
    """With ESPnet's ways of finishing and ranking."""
    end = model.vocabulary.end
    offered: Scorers = {"decoder": AttentionScorer(model.decoder)}
    own = {"decoder": 1.0}
    if model.ctc_head:
        offered["ctc"] = CTCPrefixScorer(model.ctc_head, model.blank, end)
        own = {"decoder": 1 - _CTC_WEIGHT, "ctc": _CTC_WEIGHT}
    fusion = store.fuse(options, "hybrid", own, has_hotwords, offered)
    return BeamSearch(
        sos=end,
        eos=end,
        finish="refill" if options.finish == "refill" else "shrink",
        patience=options.patience or 1.0,
        end_margin=None if options.max_len_ratio or options.sample_len else BeamSearch.end_margin,
        min_len=options.min_len,
        min_len_ratio=options.min_len_ratio,
        max_len=options.sample_len,
        max_len_ratio=options.max_len_ratio if options.max_len_ratio or options.sample_len else 1.0,
        context=model.context,
        **_shared(options, fusion),
    ), fusion


def _translation(
    model: TranslationModel, options: Options, store: ScorerStore, has_hotwords: bool
) -> tuple[Search, Fusion]:
    offered: Scorers = {
        "decoder": AttentionScorer(model.decoder),
        "unk": TokenPenalty(model.unknown, model.vocabulary.size),
    }
    fusion = store.fuse(
        options, "translation", {"decoder": 1.0, "unk": options.unk_penalty}, has_hotwords, offered
    )
    return BeamSearch(
        sos=model.start,
        eos=model.vocabulary.end,
        finish="shrink" if options.finish == "shrink" else "refill",
        patience=options.patience or 1.0,
        min_len=options.min_len,
        min_len_ratio=options.min_len_ratio,
        max_len=options.sample_len or _LONGEST_TRANSLATION,
        max_len_ratio=options.max_len_ratio or 1.0,
        max_len_extra=0 if options.max_len_ratio else _TRANSLATION_EXTRA,
        context=model.context,
        **_shared(replace(options, normalize_length=options.length_penalty is None), fusion),
    ), fusion
