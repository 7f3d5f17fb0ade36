"""An n-gram model over a recogniser's own tokens.

Axes: N rows, V tokens, C candidates a row.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from speechkit.scorers.interface import Encoded, ScorerInterface, Selection
from speechkit.scorers.ngram.table import Context, NGramTable
from speechkit.text.vocabulary import Vocabulary


class TokenNGramScorer(ScorerInterface[Context]):
    """`words[token]` is the token's word in the table, or None for one that the model lacks.

    Tokens without text, such as Whisper's timestamps, score 0 and leave the context as it is.
    """

    costly = True
    ragged = True

    def __init__(self, table: NGramTable, vocabulary: Vocabulary, words: Sequence[int | None]) -> None:
        self.table = table
        places = [table.unknown if word is None else word for word in words]
        places[vocabulary.end] = table.end
        self._keys = table.word_keys[places]  # [V]
        counts = [
            bool(spelling) or token == vocabulary.end for token, spelling in enumerate(vocabulary.spellings)
        ]
        self._counts = torch.tensor(counts, device=self._keys.device)  # [V]

    def init_state(self, encoded: Encoded) -> Context:
        return self.table.begin(len(encoded))

    def score(self, state: Context, candidates: Tensor | None) -> Tensor:
        if candidates is None:
            return self.table.score(state, self._keys.expand(len(state.hashes), -1)) * self._counts
        return self.table.score(state, self._keys.take(candidates)) * self._counts.take(candidates)

    def select_state(self, state: Context, selection: Selection) -> Context:
        before = state.take(selection.parents)
        after = self.table.follow(before, self._keys.take(selection.tokens))
        return after.where(selection.advanced & self._counts.take(selection.tokens), before)
