"""Rewards for phrases, paid out letter by letter and taken back if the phrase is not finished.

Axes: N rows, V tokens, U distinct strings of letters, A arcs of a state.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from speechkit.errors import DecodingError
from speechkit.scorers.hotwords.automaton import AT_GAP
from speechkit.scorers.hotwords.tables import Speller, Tables, join_tables
from speechkit.scorers.interface import Encoded, ScorerInterface, Selection
from speechkit.text.vocabulary import Vocabulary

_log = logging.getLogger("speechkit")

Phrases = Iterable[str] | Mapping[str, float]
"""A mapping gives each phrase a weight, by which its reward is multiplied."""

_CACHED_LISTS = 4
_REMEMBERED = 16
_NAMED_PHRASES = 10


class _Batch(NamedTuple):
    """What stays the same through a search."""

    tables: Tables
    arc_places: Tensor  # [A] 0, 1, ... up to the most arcs of any state
    token_strings: Tensor  # [V]
    token_gaps: Tensor  # [V]
    token_columns: Tensor  # [V] into the strings from the state itself, and then from after a gap


class HotwordState(NamedTuple):
    states: Tensor  # [N]
    batch: _Batch
    paid: Tensor | None  # [N, _REMEMBERED, 3] the latest rewards: state, token, and its letters' part


class HotwordScorer(ScorerInterface[HotwordState]):
    """Matches whole words, whatever their letter case, punctuation and tokens.

    `Encoded.hotwords` replaces `phrases`, utterance by utterance. With `once`, a hypothesis earns nothing
    for a phrase again: an attention decoder repeats itself almost for free, and would do so for the reward.
    """

    bonus = True

    def __init__(self, vocabulary: Vocabulary, phrases: Phrases = (), once: bool = False) -> None:
        self._once = once
        self._speller = Speller(vocabulary.spellings)
        self._phrases = (
            phrases
            if isinstance(phrases, Mapping)
            else [phrases]
            if isinstance(phrases, str)
            else list(phrases)
        )
        self._compile = lru_cache(_CACHED_LISTS)(self._compile_weighted)
        tokens = self._speller.tokens
        self._strings = torch.tensor([self._speller.numbers[token.letters] for token in tokens])
        self._gaps = torch.tensor([token.gap for token in tokens])
        self._gaps[vocabulary.end] = True
        self._end = vocabulary.end

    def init_state(self, encoded: Encoded) -> HotwordState:
        lists = [self._phrases] * len(encoded) if encoded.hotwords is None else encoded.hotwords
        if len(lists) != len(encoded) or any(isinstance(phrases, str) for phrases in lists):
            raise DecodingError("Encoded.hotwords must hold one list of phrases an utterance")
        distinct = {id(phrases): phrases for phrases in lists}
        parts = [self._compile(_weighted(phrases)) for phrases in distinct.values()]
        tables, firsts = join_tables(parts) if len(parts) > 1 else (parts[0], [0])
        starts = dict(zip(distinct, firsts, strict=True))
        columns = self._strings + self._gaps * len(self._speller.strings)
        device = encoded.device
        batch = _Batch(
            Tables(*(table.to(device) for table in tables)),
            torch.arange(int(tables.arc_counts.max()), device=device),
            *(values.to(device) for values in (self._strings, self._gaps, columns)),
        )
        states = torch.tensor([starts[id(phrases)] + AT_GAP for phrases in lists], device=device)
        paid = torch.tensor([-1.0, 0, 0], device=device).expand(len(lists), _REMEMBERED, 3)
        return HotwordState(states, batch, paid if self._once else None)

    def score(self, state: HotwordState, candidates: Tensor | None) -> Tensor:
        states, batch, paid = state
        tables = batch.tables
        both = torch.stack([states, tables.closed.take(states)], dim=1).flatten()  # [2 * N]
        arcs = _arcs(batch, both)
        gains = tables.dense_gains.index_select(0, tables.rows.take(both))  # [2 * N, U]
        gains.scatter_(1, tables.arc_strings.take(arcs), tables.arc_gains.take(arcs))
        held, closing = tables.held.take(states), tables.closing_rewards.take(states)
        if paid is not None:
            again = paid[:, :, 0] == states[:, None]
            closing = closing * ~again.any(1)
        gains += torch.stack([-held, closing - held], dim=1).view(-1, 1)
        scores = gains.view(len(states), -1).gather(1, batch.token_columns.expand(len(states), -1))
        if paid is not None:
            scores.scatter_add_(1, paid[:, :, 1].long(), -paid[:, :, 2] * again)
        scores[:, self._end] = closing - held
        return scores

    def select_state(self, state: HotwordState, selection: Selection) -> HotwordState:
        before, batch = state.states.index_select(0, selection.parents), state.batch
        tables, strings = batch.tables, batch.token_strings.take(selection.tokens)
        gaps = batch.token_gaps.take(selection.tokens)
        states = torch.where(gaps, tables.closed.take(before), before)
        arcs = _arcs(batch, states)
        listed, column = (tables.arc_strings.take(arcs) == strings[:, None]).max(1)
        arc, dense = arcs.gather(1, column[:, None])[:, 0], (tables.rows.take(states), strings)
        after = torch.where(listed, tables.arc_targets.take(arc), tables.dense_targets[dense])
        paid = state.paid
        if paid is not None:
            gains = torch.where(listed, tables.arc_gains.take(arc), tables.dense_gains[dense])
            closes = gaps & (tables.closing_rewards.take(before) > 0)
            paid = _record(
                paid[selection.parents], before, selection, gains - tables.held.take(after), closes
            )
        return HotwordState(torch.where(selection.advanced, after, before), batch, paid)

    def _compile_weighted(self, weighted: Sequence[tuple[str, float]]) -> Tables:
        usable = {phrase: weight for phrase, weight in weighted if self._speller.can_spell(phrase)}
        if left_out := [repr(phrase) for phrase, _ in weighted if phrase not in usable]:
            more = f" and {len(left_out) - _NAMED_PHRASES} more" if len(left_out) > _NAMED_PHRASES else ""
            names = ", ".join(left_out[:_NAMED_PHRASES])
            _log.warning("hotwords: the model's vocabulary cannot spell %s%s; left out", names, more)
        return self._speller.compile(
            {phrase: weight for phrase, weight in usable.items() if weight}, self._once
        )


def _weighted(phrases: Phrases) -> tuple[tuple[str, float], ...]:
    return tuple((phrases if isinstance(phrases, Mapping) else dict.fromkeys(phrases, 1.0)).items())


def _record(paid: Tensor, states: Tensor, selection: Selection, inner: Tensor, closes: Tensor) -> Tensor:
    """`paid` with each row's new reward, if it has one: `inner` [N] for a phrase that ends within the token's
    letters, or that of a phrase which the token `closes` [N]."""
    again = paid[:, :, 0] == states[:, None]
    inner = inner * ((inner > 0) & ~(again & (paid[:, :, 1] == selection.tokens[:, None])).any(1))
    pays = selection.advanced & ((closes & ~again.any(1)) | (inner > 0))
    latest = torch.stack([states, selection.tokens, inner], dim=1)[:, None]
    return torch.where(pays[:, None, None], torch.cat([latest, paid[:, :-1]], dim=1), paid)


def _arcs(batch: _Batch, states: Tensor) -> Tensor:
    """[N, A]; a state with fewer arcs repeats its last."""
    last = batch.tables.arc_counts.take(states)[:, None] - 1
    return batch.tables.first_arcs.take(states)[:, None] + batch.arc_places.minimum(last)
