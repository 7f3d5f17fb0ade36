"""From a language model's name to its scorers, for one recogniser's vocabulary."""

import os
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

from speechkit.errors import ModelError, OptionError
from speechkit.models.checkpoint import Checkpoint
from speechkit.models.espnet.files import EspnetCheckpoint
from speechkit.models.espnet.model import load_espnet_lm
from speechkit.models.languages import known_languages
from speechkit.models.lm.arpa import is_arpa, read_arpa
from speechkit.models.lm.causal import TransformersLM
from speechkit.models.lm.rnn import MODEL_TYPE, StoredRNNLM, load_rnnlm
from speechkit.models.lm.table_file import read_table
from speechkit.nn.backend import Backend
from speechkit.scorers.bridge.scorer import VocabularyBridge
from speechkit.scorers.interface import ScorerInterface
from speechkit.scorers.ngram.table import NGramTable
from speechkit.scorers.ngram.tokens import TokenNGramScorer
from speechkit.scorers.ngram.words import UnknownWordPenalty, WordNGramScorer
from speechkit.text.pieces import WORD_START, PieceVocabulary
from speechkit.text.vocabulary import Vocabulary, in_pieces

_NEMO_OFFSET = 100  # NeMo writes token i as the character with code i + 100
_COMMON_WORDS = 20
_ENGLISH_WORDS = {b"the", b"and", b"of", b"to"}


class LanguageModel(NamedTuple):
    scorer: ScorerInterface[Any]
    unknown_words: UnknownWordPenalty | None = None
    """Goes with a model over words."""
    languages: Sequence[str] = ()
    """Those that it was made for; empty if unknown."""
    causal: TransformersLM | None = None

    def prompted(self, prompt: str | None) -> "LanguageModel":
        """The same causal LM, as it continues the text `prompt`."""
        if not prompt or prompt.isspace():
            return self
        if not (self.causal and isinstance(self.scorer, VocabularyBridge)):
            raise OptionError("lm_prompt needs a causal LM, such as lm=openai-community/gpt2")
        bridge = copy(self.scorer)  # which shares its tables
        bridge.scorer, bridge.continues = self.causal.scorer(prompt), True
        return self._replace(scorer=bridge)


def load_lm(
    name: str | os.PathLike[str],
    vocabulary: Vocabulary,
    backend: Backend | None = None,
    unit: str | None = None,
) -> LanguageModel:
    """An ARPA file, an RNNLM of ours or ESPnet's, or a causal LM. `unit` is the option `lm_unit`."""
    name = os.fspath(name)
    backend, path = (backend or Backend.choose()).cautious, Path(name).expanduser()
    if is_arpa(name):
        table = read_table(path) if path.suffix == ".safetensors" else read_arpa(path)
        return _ngram_scorers(name, table.to(backend.device), vocabulary, unit)
    espnet = EspnetCheckpoint.find(name, "lm")
    checkpoint = espnet or Checkpoint(name)
    if not espnet and checkpoint.config.get("model_type") != MODEL_TYPE:
        causal = TransformersLM(checkpoint, backend)
        bridge = VocabularyBridge(causal.scorer(), causal.vocabulary, vocabulary, lazy=True)
        return LanguageModel(bridge, None, known_languages(checkpoint, causal.vocabulary), causal)
    stored = load_espnet_lm(espnet, backend) if espnet else load_rnnlm(name, backend)
    return recurrent_scorers(stored, checkpoint, vocabulary)


def recurrent_scorers(stored: StoredRNNLM, checkpoint: Checkpoint, vocabulary: Vocabulary) -> LanguageModel:
    if tuple(stored.vocabulary.spellings) == tuple(vocabulary.spellings):
        return LanguageModel(stored.scorer)
    bridge = VocabularyBridge(stored.scorer, stored.vocabulary, vocabulary)
    return LanguageModel(bridge, None, known_languages(checkpoint, stored.vocabulary))


def _ngram_scorers(name: str, table: NGramTable, vocabulary: Vocabulary, unit: str | None) -> LanguageModel:
    words = {
        word: index
        for index, word in enumerate(table.words)
        if index not in (table.start, table.end, table.unknown)
    }
    as_tokens = {
        "nemo": [
            words.get(chr(token + _NEMO_OFFSET).encode(errors="ignore")) for token in range(vocabulary.size)
        ],
        "piece": _match_pieces(words, vocabulary),
    }
    shares = {kind: len(set(found) - {None}) / max(1, len(words)) for kind, found in as_tokens.items()}
    if unit is None:
        has_marker = any(
            word.startswith((WORD_START.encode(), "Ġ".encode())) or word == b"|" for word in words
        )
        is_unspaced = not any(spelling.startswith(b" ") for spelling in vocabulary.spellings)
        has_pieces = has_marker or (is_unspaced and shares["piece"] > 0.9)
        unit = "nemo" if shares["nemo"] == 1 else "piece" if has_pieces else "word"
    if unit == "piece" and in_pieces(vocabulary):
        letters = PieceVocabulary(map(_piece_text, words))
        if all(len(spelling.decode()) <= 1 for spelling in letters.spellings) and b" " in letters.spellings:
            by_letter = TokenNGramScorer(table, letters, [*words.values(), None])
            return LanguageModel(VocabularyBridge(by_letter, letters, vocabulary))
    if unit != "word":
        if shares[unit] < 0.5:
            raise ModelError(
                f"lm {name!r}: only {shares[unit]:.0%} of its tokens are in the model's vocabulary"
            )
        return LanguageModel(TokenNGramScorer(table, vocabulary, as_tokens[unit]))
    scorer = WordNGramScorer(table, vocabulary)
    if scorer.lexicon.coverage < 0.5:
        raise ModelError(
            f"lm {name!r}: the model's vocabulary can spell only {scorer.lexicon.coverage:.0%} of its words"
        )
    likeliest = {table.words[index].lower() for index in table.unigrams.argsort()[-_COMMON_WORDS:].tolist()}
    is_english = len(words) > _COMMON_WORDS and likeliest >= _ENGLISH_WORDS
    return LanguageModel(scorer, UnknownWordPenalty(scorer), ["en"] if is_english else [])


def _match_pieces(words: dict[bytes, int], vocabulary: Vocabulary) -> list[int | None]:
    """Each token's word, however the file marks a space, and in another letter case if need be."""
    spelled = {_piece_text(word): index for word, index in words.items()}
    folded = {text.casefold(): index for text, index in spelled.items()}
    texts = (spelling.decode(errors="replace") for spelling in vocabulary.spellings)
    return [spelled.get(text, folded.get(text.casefold())) for text in texts]


def _piece_text(word: bytes) -> str:
    text = word.decode(errors="replace")
    return " " if text in ("|", "<space>") else text.replace(WORD_START, " ").replace("Ġ", " ")
