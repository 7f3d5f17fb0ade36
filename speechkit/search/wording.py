"""Comparing a beam's hypotheses by their words.

Scorers that ignore case and punctuation make each word cost something and each mark nothing. Step by step, a
hypothesis that dawdles then leads, and its variants crowd the others out. So only the best way to write the
same words goes on, and hypotheses are compared by their score a letter.

Axes: B utterances, K rows an utterance, N = B * K rows, C candidates a row, E = K * C, H records, V tokens.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from speechkit.scorers.ngram.lexicon import hash_prefixes
from speechkit.scorers.ngram.table import MULTIPLIER
from speechkit.search.pruning import best_columns
from speechkit.text.letters import Style, token_letters
from speechkit.text.vocabulary import Vocabulary

_LONGEST_PAUSE = 5  # tokens without letters in a row, such as a full stop, a quote and two timestamps
_HEAD_START = 10  # letters that every hypothesis counts as having
_LETTERS_A_DIGIT = 4


class Wordings(NamedTuple):
    """All of one shape."""

    hashes: Tensor  # of the words, whatever their case and punctuation
    letters: Tensor
    pauses: Tensor  # tokens since the last letter
    keys: Tensor  # equal where hypotheses are rivals
    scores: Tensor


class Recombiner:
    """Each step, `choose` among the candidates and then `keep` those that continue."""

    def __init__(self, vocabulary: Vocabulary, batch: int, device: torch.device) -> None:
        self._table, self._end = _token_table(tuple(vocabulary.spellings), device), vocabulary.end
        zeros = torch.zeros(batch, 1, dtype=torch.long, device=device)
        self._rows = self._chosen = Wordings(zeros, zeros + _HEAD_START, zeros + 1, zeros, zeros.float())
        self._keys, self._scores = zeros, zeros - torch.inf  # [B, H] of every row there has been

    def choose(self, tokens: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Of `tokens` [N, C], which lead to `scores` [B, E]: the best [B, count], and a penalty [N, C]
        that is -inf where the same words have had a better score."""
        grown = self._grow(tokens.view(*self._rows.hashes.shape, -1), scores)
        same = grown.keys[:, :, None] == torch.cat([self._keys, grown.keys], dim=1)[:, None]  # [B, E, H + E]
        better = torch.cat([self._scores, scores], dim=1)[:, None] > scores[:, :, None]
        outdone = torch.where((same & better).any(2), -torch.inf, 0.0)
        best = best_columns(scores / grown.letters + outdone, count)
        self._chosen = Wordings(*(values.gather(1, best) for values in grown))
        return best, outdone.view_as(tokens)

    def keep(self, continuing: Tensor, utterances: slice | list[int]) -> None:
        """`continuing` [B, K] are places among the chosen."""
        self._rows = Wordings(*(values.gather(1, continuing)[utterances] for values in self._chosen))
        self._keys = torch.cat([self._keys[utterances], self._rows.keys], dim=1)
        self._scores = torch.cat([self._scores[utterances], self._rows.scores], dim=1)

    def _grow(self, tokens: Tensor, scores: Tensor) -> Wordings:
        """[B, K, C] -> [B, E]"""
        own, shifts, gaps, letters = self._table[:, tokens]
        before = Wordings(*(values[:, :, None] for values in self._rows))
        spaced = torch.where((gaps | before.pauses) > 0, before.hashes * MULTIPLIER + 1, before.hashes)
        hashes = torch.where(letters > 0, spaced * shifts + own, before.hashes)
        pauses = (before.pauses + 1).clamp(max=_LONGEST_PAUSE) * (letters == 0)
        keys = hashes * MULTIPLIER + torch.where(tokens == self._end, -1, pauses)
        return Wordings(*(it.flatten(1) for it in (hashes, before.letters + letters, pauses, keys, scores)))


@lru_cache(maxsize=4)
def _token_table(spellings: Sequence[bytes], device: torch.device) -> Tensor:
    """[4, V]: the hash of a token's letters, what they multiply a hash by, its gap, and its spoken length."""
    gaps, letters = zip(*token_letters(spellings, Style(inner="")), strict=True)
    lengths = torch.tensor(list(map(len, letters)))
    digits = torch.tensor([len(own) - len(own.translate(None, b"0123456789$%")) for own in letters])
    spoken = lengths + (_LETTERS_A_DIGIT - 1) * digits
    shifts = torch.tensor(MULTIPLIER).pow(lengths)
    return torch.stack([hash_prefixes(letters)[0], shifts, torch.tensor(gaps), spoken]).to(device)
