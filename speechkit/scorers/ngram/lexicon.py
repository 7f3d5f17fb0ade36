"""Following any vocabulary's tokens through an n-gram model's words, by a rolling hash of their letters.

Axes: N rows, V tokens, C candidates a row, P prefixes of words.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from speechkit.scorers.ngram.table import MULTIPLIER, HashIndex, NGramTable
from speechkit.text.aloud import SHORT_FORMS
from speechkit.text.letters import Style, has_both_cases, split_words, token_letters
from speechkit.text.vocabulary import Vocabulary

# An English model without digits scores a number, or a short form, as a word that it has.
_NUMBER, _NUMBER_HASH, _PAST_MARK = b"0", ord("0") + 1, -1
_DIGITS = re.compile(r"(\d|\$|%|£|€)+".encode())
_STAND_INS = {
    _NUMBER: b"ten",
    **{_NUMBER + suffix: b"third" for suffix in (b"st", b"nd", b"rd", b"th", b"s")},
    **{short.encode(): words[0].encode() for short, words in SHORT_FORMS.items()},
}


class Partial(NamedTuple):
    """The word under way, which may have no letters yet. The three tensors have one shape."""

    hashes: Tensor
    letters: Tensor  # how many
    places: Tensor  # among the prefixes; `Lexicon.outside` where no word starts so


class Lexicon:
    """Every prefix of the table's words. Letter case counts only if both sides have two cases."""

    def __init__(self, table: NGramTable, vocabulary: Vocabulary) -> None:
        marks = (table.start, table.end, table.unknown)
        real = {index: word for index, word in enumerate(table.words) if index not in marks}
        inner = "".join(mark for mark in "'-" if any(mark.encode() in word for word in real.values()))
        self.style = Style(
            has_both_cases(list(real.values())) and has_both_cases(vocabulary.spellings), inner
        )
        spelled = {}
        for index in table.unigrams.argsort(
            stable=True
        ).tolist():  # of words that fold alike, the likeliest wins
            if (
                index in real
                and len(parts := split_words(real[index].decode(errors="replace"), self.style)) == 1
            ):
                spelled[parts[0].encode()] = index
        tokens = token_letters(tuple(vocabulary.spellings), self.style)
        known = set(b"".join(token.letters for token in tokens))
        self.coverage = sum(known.issuperset(word) for word in spelled) / max(1, len(real))
        """The share of the words whose letters the vocabulary has."""

        device = table.word_keys.device
        self._in_number = None  # [2, V] the digits and the marks that can continue a number
        if _NUMBER[0] in known and _NUMBER not in spelled and _STAND_INS[_NUMBER] in spelled:
            spelled = {
                short: spelled[word] for short, word in _STAND_INS.items() if word in spelled
            } | spelled
            digits = [bool(_DIGITS.fullmatch(token.letters)) for token in tokens]
            tokens = [
                it._replace(letters=_NUMBER) if digit else it
                for it, digit in zip(tokens, digits, strict=True)
            ]
            joined = [digit and not it.gap for it, digit in zip(tokens, digits, strict=True)]
            inside = [spelling in (b".", b",", b":") for spelling in vocabulary.spellings]
            self._in_number = torch.tensor([joined, inside], device=device)
        self._index_prefixes(table, spelled)
        self._token_hashes = hash_prefixes([token.letters for token in tokens])[0].to(device)  # [V]
        self._token_letters = torch.tensor([len(token.letters) for token in tokens], device=device)
        self.gaps = torch.tensor([token.gap for token in tokens], device=device)
        """[V] whether each token ends the word before it."""
        self.gaps[vocabulary.end] = True
        # What a token multiplies the hash so far by.
        self._shifts = torch.tensor(MULTIPLIER, device=device).pow(self._token_letters) * ~self.gaps

    def _index_prefixes(self, table: NGramTable, spelled: dict[bytes, int]) -> None:
        whole, prefixes, owners = hash_prefixes(list(spelled))
        words = torch.tensor(list(spelled.values()), dtype=torch.long)
        hashes, places = torch.cat([prefixes, prefixes.new_zeros(1)]).unique(return_inverse=True)
        self.outside = len(hashes)
        mass = torch.zeros(len(hashes) + 1).index_add_(0, places[:-1], table.unigrams[words][owners].exp())
        mass[places[-1]], mass[self.outside] = 1, math.exp(table.unigrams[table.unknown])
        word_at = torch.full_like(mass, table.unknown, dtype=torch.long)
        word_at[torch.searchsorted(hashes, whole)] = words

        device = table.word_keys.device
        self._index, self._empty = HashIndex.of(hashes).to(device), int(places[-1])
        self.look_ahead = mass.clamp(min=torch.finfo().tiny).log().to(device)
        """[P + 1] the log of the unigram probability of all words that start so."""
        self.words = word_at.to(device)
        """[P + 1] the word that is spelled so, or the unknown one."""

    def begin(self, rows: int) -> Partial:
        zeros = self.words.new_zeros(rows, 1)
        return Partial(zeros, zeros, zeros + self._empty)

    def extend(self, partial: Partial, tokens: Tensor) -> Partial:
        """`partial` [N, 1] after each of `tokens` [N, C]."""
        hashes = self._token_hashes.take(tokens).addcmul_(partial.hashes, self._shifts.take(tokens))
        places, found = self._index.find(hashes)
        letters = partial.letters * ~self.gaps.take(tokens) + self._token_letters.take(tokens)
        after = Partial(hashes, letters, places.masked_fill_(~found, self.outside))
        return (
            after
            if self._in_number is None
            else self._follow_numbers(partial, self._in_number[:, tokens], after)
        )

    def _follow_numbers(self, before: Partial, in_number: Tensor, after: Partial) -> Partial:
        """More digits leave a number what it is, and what follows its first mark is not another."""
        digits, marks = in_number
        is_whole, is_past = before.hashes == _NUMBER_HASH, before.hashes == _PAST_MARK
        stays, passes = (is_whole | is_past) & digits, (is_whole | is_past) & marks
        parts = zip(before, after, (_PAST_MARK, 0, self._empty), strict=True)
        return Partial(*(torch.where(stays, old, new).masked_fill_(passes, past) for old, new, past in parts))


def hash_prefixes(strings: Sequence[bytes]) -> tuple[Tensor, Tensor, Tensor]:
    """The hash of each string; and of every prefix but the empty one, with the string that it comes from."""
    lengths = torch.tensor([len(string) for string in strings], dtype=torch.long)
    letters = torch.frombuffer(bytearray(b"".join(strings) + b"\0"), dtype=torch.uint8)
    starts, whole = lengths.cumsum(0) - lengths, torch.zeros_like(lengths)
    growing = torch.arange(len(strings))
    prefixes, owners = [whole[:0]], [growing[:0]]
    for position in range(max(map(len, strings), default=0)):
        growing = growing[lengths[growing] > position]
        prefixes.append(whole[growing] * MULTIPLIER + letters[starts[growing] + position] + 1)
        owners.append(growing)
        whole[growing] = prefixes[-1]
    return whole, torch.cat(prefixes), torch.cat(owners)
