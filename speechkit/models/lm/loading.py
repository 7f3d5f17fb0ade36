"""From a language model's name to its scorers, for one recogniser's vocabulary."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from speechkit.errors import ModelError
from speechkit.models.espnet.files import EspnetCheckpoint
from speechkit.models.espnet.model import load_espnet_lm
from speechkit.models.lm.arpa import read_arpa
from speechkit.models.lm.rnn import load_rnnlm
from speechkit.nn.backend import Backend
from speechkit.scorers.interface import ScorerInterface
from speechkit.scorers.ngram.table import NGramTable
from speechkit.scorers.ngram.tokens import TokenNGramScorer
from speechkit.scorers.ngram.words import UnknownWordPenalty, WordNGramScorer
from speechkit.text.pieces import WORD_START
from speechkit.text.vocabulary import Vocabulary

_NEMO_OFFSET = 100  # NeMo writes token i as the character with code i + 100
_ARPA_SUFFIXES = (".arpa", ".gz", ".lm", ".bin", ".binary")


class LanguageModel(NamedTuple):
    scorer: ScorerInterface[Any]
    unknown_words: UnknownWordPenalty | None = None
    """Goes with a model over words."""


def load_lm(
    name: str | os.PathLike[str],
    vocabulary: Vocabulary,
    backend: Backend | None = None,
    unit: str | None = None,
) -> LanguageModel:
    """An ARPA file, or an RNNLM of ours or ESPnet's. `unit` is the option `lm_unit`."""
    name = os.fspath(name)
    backend, path = backend or Backend.choose(), Path(name).expanduser()
    is_arpa = path.is_file() or (path.suffix.lower() in _ARPA_SUFFIXES and not path.is_dir())
    if is_arpa and path.suffix != ".pth":
        return _ngram_scorers(name, read_arpa(path).to(backend.device), vocabulary, unit)
    espnet = EspnetCheckpoint.find(name, "lm")
    stored = load_espnet_lm(espnet, backend) if espnet else load_rnnlm(name, backend)
    if tuple(stored.vocabulary.spellings) != tuple(vocabulary.spellings):
        raise ModelError(
            f"lm {name!r} was trained on another vocabulary; train one with model= set to this model"
        )
    return LanguageModel(stored.scorer)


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
        in_pieces = has_marker or (is_unspaced and shares["piece"] > 0.9)
        unit = "nemo" if shares["nemo"] == 1 else "piece" if in_pieces else "word"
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
    return LanguageModel(scorer, UnknownWordPenalty(scorer))


def _match_pieces(words: dict[bytes, int], vocabulary: Vocabulary) -> list[int | None]:
    """Each token's word, however the file marks a space, and in another letter case if need be."""
    spelled = {}
    for word, index in words.items():
        text = word.decode(errors="replace")
        spelled[" " if text in ("|", "<space>") else text.replace(WORD_START, " ").replace("Ġ", " ")] = index
    folded = {text.casefold(): index for text, index in spelled.items()}
    texts = (spelling.decode(errors="replace") for spelling in vocabulary.spellings)
    return [spelled.get(text, folded.get(text.casefold())) for text in texts]
