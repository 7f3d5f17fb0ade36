"""An n-gram model over words, on any vocabulary.

A word under way holds an estimate, which is handed back when the word ends and gets its true score.
Axes: N rows, V tokens, C candidates a row.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from speechkit.scorers.interface import Encoded, ScorerInterface, Selection
from speechkit.scorers.ngram.lexicon import Lexicon, Partial
from speechkit.scorers.ngram.table import Context, NGramTable
from speechkit.text.vocabulary import Vocabulary


class WordState(NamedTuple):
    partial: Partial  # [N, 1]
    context: Context  # before the word under way
    closed: Context  # after it
    word_scores: Tensor  # [N, 1] of the word under way, were it to end here; 0 if it has no letters


class WordNGramScorer(ScorerInterface[WordState]):
    """A sentence's shares add up to the model's score of its words, whatever their case and punctuation."""

    costly = True

    def __init__(self, table: NGramTable, vocabulary: Vocabulary) -> None:
        self.table, self.lexicon, self._end = table, Lexicon(table, vocabulary), vocabulary.end
        self._keys = table.word_keys[self.lexicon.words]

    def init_state(self, encoded: Encoded) -> WordState:
        return self._state(self.lexicon.begin(len(encoded)), self.table.begin(len(encoded)))

    def score(self, state: WordState, candidates: Tensor | None) -> Tensor:
        lexicon, tokens = self.lexicon, _or_all(candidates, state.partial, self.lexicon)
        after = lexicon.extend(state.partial, tokens)
        scores = lexicon.look_ahead.take(after.places) - lexicon.look_ahead.take(state.partial.places)
        scores.addcmul_(lexicon.gaps.take(tokens), state.word_scores)
        if candidates is not None and candidates.is_cpu and not (candidates == self._end).any():
            return scores  # frame searches ask for the end only once
        ending = self.table.score(state.closed, self.table.word_keys[self.table.end].expand(len(tokens), 1))
        return scores.addcmul_(tokens == self._end, ending)

    def select_state(self, state: WordState, selection: Selection) -> WordState:
        ends_word = selection.advanced & self.lexicon.gaps.take(selection.tokens)
        context = state.closed.take(selection.parents).where(ends_word, state.context.take(selection.parents))
        return self._state(_select(state.partial, selection, self.lexicon), context)

    def _state(self, partial: Partial, context: Context) -> WordState:
        keys, has_letters = self._keys.take(partial.places), partial.letters > 0
        closed = self.table.follow(context, keys[:, 0]).where(has_letters[:, 0], context)
        return WordState(partial, context, closed, self.table.score(context, keys) * has_letters)


class UnknownWordPenalty(ScorerInterface[Partial]):
    """Scores -1 for each letter of a word that the model lacks.

    The model has one probability for all such words, so alone it would gladly run several words into one.
    """

    costly = True
    bonus = True

    def __init__(self, scorer: WordNGramScorer) -> None:
        self.lexicon = scorer.lexicon
        self._unknown = self.lexicon.words == scorer.table.unknown

    def init_state(self, encoded: Encoded) -> Partial:
        return self.lexicon.begin(len(encoded))

    def score(self, state: Partial, candidates: Tensor | None) -> Tensor:
        lexicon, tokens = self.lexicon, _or_all(candidates, state, self.lexicon)
        after = lexicon.extend(state, tokens)
        paid, due = (partial.letters * (partial.places == lexicon.outside) for partial in (state, after))
        closing = lexicon.gaps.take(tokens) * (state.letters * self._unknown.take(state.places))
        return (paid - due - closing).float()

    def select_state(self, state: Partial, selection: Selection) -> Partial:
        return _select(state, selection, self.lexicon)


def _or_all(candidates: Tensor | None, partial: Partial, lexicon: Lexicon) -> Tensor:
    if candidates is not None:
        return candidates
    return torch.arange(len(lexicon.gaps), device=lexicon.gaps.device).expand(len(partial.hashes), -1)


def _select(partial: Partial, selection: Selection, lexicon: Lexicon) -> Partial:
    before = Partial(*(values.index_select(0, selection.parents) for values in partial))
    after = lexicon.extend(before, selection.tokens[:, None])
    return Partial(
        *(torch.where(selection.advanced[:, None], *pair) for pair in zip(after, before, strict=True))
    )
