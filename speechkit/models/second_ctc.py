"""A CTC model as a scorer in another model's search."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from speechkit.errors import DecodingError, ModelError
from speechkit.models.checkpoint import Checkpoint
from speechkit.models.frames import CTCModel, HybridModel
from speechkit.models.languages import known_languages
from speechkit.models.loading import load_frame_model, open_checkpoint
from speechkit.nn.backend import Backend
from speechkit.scorers.bridge.scorer import VocabularyBridge
from speechkit.scorers.ctc_prefix import CTCPrefixScorer, CTCPrefixState, PrefixSteps
from speechkit.scorers.interface import Encoded
from speechkit.text.languages import long_code, short_code
from speechkit.text.vocabulary import Vocabulary, in_pieces


@dataclass(frozen=True)
class _Listener(CTCPrefixScorer):
    """Scores against its own model's frames."""

    model: CTCModel

    def init_state(self, encoded: Encoded) -> CTCPrefixState:
        if encoded.second is not None:
            return super().init_state(encoded.second)
        if encoded.waveforms is None:
            raise DecodingError(f"ctc {self.model.name!r} needs the waveforms in `Encoded`")
        return super().init_state(self.model.encode(encoded.waveforms))


class SecondCTC(NamedTuple):
    scorer: VocabularyBridge
    model: CTCModel
    languages: Sequence[str]
    """Those that it was made for; empty if unknown."""


def load_ctc(
    name: str | os.PathLike[str],
    vocabulary: Vocabulary,
    backend: Backend | None = None,
    language: str | None = None,
) -> SecondCTC:
    """A CTC model, or a hybrid's CTC head, for a search over `vocabulary`. `language` picks MMS's adapter."""
    name = os.fspath(name)
    checkpoint = open_checkpoint(name)
    kind = checkpoint.config.get("model_type")
    if kind == "whisper" or (
        kind in ("parakeet_rnnt", "parakeet_tdt") and "ctc_head.weight" not in checkpoint
    ):
        raise ModelError(f"ctc {name!r} has no CTC head")
    adapter = long_code(language) if language and checkpoint.config.get("adapter_attn_dim") else None
    model = load_frame_model(checkpoint, backend or Backend.choose(), "ctc", adapter)
    if isinstance(model, HybridModel):
        model = model.ctc_alone()
    assert isinstance(model, CTCModel)
    return as_second(model, checkpoint, vocabulary, PrefixSteps())


def as_second(
    model: CTCModel, checkpoint: Checkpoint, vocabulary: Vocabulary, steps: PrefixSteps
) -> SecondCTC:
    listener = _Listener(lambda logits: logits, model.blank, model.vocabulary.end, model, steps=steps)
    languages = (
        [short_code(model.language)] if model.language else known_languages(checkpoint, model.vocabulary)
    )
    bridge = VocabularyBridge(
        listener, model.vocabulary, vocabulary, may_end_in_space=not in_pieces(model.vocabulary)
    )
    return SecondCTC(bridge, model, languages)
