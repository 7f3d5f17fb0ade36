"""The vocabulary bridge.

Every text has a value: the wrapped scorer's score of its words, with the best that its last word can still
become. A token scores the change in that value, so a sentence's shares add up to the wrapped scorer's own.

Axes: N rows, V tokens of the search, C candidates a row.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from speechkit.scorers.bridge.spelling import Speller, Stage, Word
from speechkit.scorers.bridge.tree import Ask, Tree
from speechkit.scorers.interface import Encoded, ScorerInterface, Selection
from speechkit.text.aloud import CURRENCY_SIGNS
from speechkit.text.vocabulary import Vocabulary

Base = tuple[int, float]
"""A node of the tree, and the cost of what could not be spelled on the way there."""


@dataclass(slots=True, eq=False)
class _Text:
    """A hypothesis, as the words that are settled and the last one."""

    bases: Sequence[Base]  # one for each reading of the word before the last
    language: str
    word: bytes = b""
    stage: Stage = Stage.OPEN
    before: str = ""
    value: float = 0.0
    base: Base = (0, 0.0)  # the one that fits `word` best
    nodes: Sequence[int] = ()  # where `value` was read
    settled: Sequence[Base] = ()  # the bases of a next word
    after: dict[int, "_Text"] = field(default_factory=dict)


class BridgeState(NamedTuple):
    texts: list[_Text]  # N
    tree: Tree


class VocabularyBridge(ScorerInterface[BridgeState]):
    """Lets `scorer`, whose tokens are those of `vocabulary`, score a search over the tokens of `search`.

    With `lazy`, for a large network, only hypotheses that survive take its steps, once a word.
    With `continues`, the scorer has read a prompt, so the first word follows a space.
    With `may_end_in_space`, a sentence scores the better of with and without one, as wav2vec2 writes it.
    """

    costly = True

    def __init__(
        self,
        scorer: ScorerInterface[Any],
        vocabulary: Vocabulary,
        search: Vocabulary,
        *,
        lazy: bool = False,
        continues: bool = False,
        may_end_in_space: bool = False,
    ) -> None:
        self.scorer, self.vocabulary, self.bonus = scorer, vocabulary, scorer.bonus
        self.speller = Speller(vocabulary, search, lazy, may_end_in_space)
        self.continues = continues
        self._spellings, self._end = search.spellings, search.end
        self._tokens = torch.tensor(self.speller.tokens)

    def init_state(self, encoded: Encoded) -> BridgeState:
        own = replace(encoded, vocabulary=self.vocabulary, prompts=[[self.vocabulary.end]] * len(encoded))
        tree = Tree(self.scorer, own, self._tokens.to(encoded.device))
        languages = encoded.languages or ["en"] * len(encoded)
        texts = [_Text([(root, 0.0)], language, base=(root, 0.0)) for root, language in enumerate(languages)]
        return BridgeState(texts, tree)

    def score(self, state: BridgeState, candidates: Tensor | None) -> Tensor:
        rows = [range(len(self._spellings))] * len(state.texts) if candidates is None else candidates.tolist()
        self._extend(state, list(zip(state.texts, rows, strict=True)))
        scores = [
            [text.after.get(token, text).value - text.value for token in tokens]
            if text.value != -math.inf
            else [-math.inf] * len(tokens)
            for text, tokens in zip(state.texts, rows, strict=True)
        ]
        return torch.tensor(scores, dtype=torch.float32, device=state.tree.device)

    def select_state(self, state: BridgeState, selection: Selection) -> BridgeState:
        parents, tokens, advanced = torch.stack(
            [selection.parents, selection.tokens, selection.advanced]
        ).tolist()
        texts = [state.texts[parent] for parent in parents]
        steps = list(zip(texts, tokens, advanced, strict=True))
        self._extend(state, [(text, [token]) for text, token, moves in steps if moves])
        return state._replace(
            texts=[text.after.get(token, text) if moves else text for text, token, moves in steps]
        )

    def _extend(self, state: BridgeState, wishes: Sequence[tuple[_Text, Sequence[int]]]) -> None:
        """Puts each text's tokens in its `after`, with their values. Tokens without text stay out."""
        tree, spellings, end = state.tree, self._spellings, self._end
        fresh = {
            (text, token): None
            for text, tokens in wishes
            for token in tokens
            if token not in text.after and (spellings[token] or token == end)
        }
        if not fresh:
            return
        grown = [self._grow(tree, text, token) for text, token in fresh]
        asked = [self._ask(tree, text) for text in grown]
        answers = tree.answer(
            (ask for asks in asked for ask, _, _ in asks),
            (node for text in state.texts for node in (text.base[0], *text.nodes)),
        )
        for (parent, token), text, asks in zip(fresh, grown, asked, strict=True):
            best, cost, text.base = (
                asks[0] if len(asks) == 1 else max(asks, key=lambda it: answers[it[0]] - it[1])
            )
            text.value, text.nodes = answers[best] - cost, best[:1]
            parent.after[token] = text

    def _grow(self, tree: Tree, text: _Text, token: int) -> _Text:
        if token == self._end:
            return _Text(text.bases, text.language, text.word, Stage.LAST, text.before)
        spelled = text.word + b" " * (text.stage is Stage.CLOSED) + self._spellings[token]
        *ended, word = spelled.split() or [b""]
        bases, before = text.bases, text.before
        for place, raw in enumerate(ended):
            if place == 0 and raw == text.word:
                bases = text.settled = text.settled or self._settle(tree, text, text.base, raw, before)
            else:
                bases = self._settle(tree, text, bases[0] if place else text.base, raw, before)
            before = raw.decode(errors="ignore")[:1]
            before = before if before in CURRENCY_SIGNS else ""
        stage = Stage.CLOSED if word and spelled[-1:].isspace() else Stage.OPEN
        return _Text(bases, text.language, word, stage, before)

    def _settle(self, tree: Tree, text: _Text, base: Base, word: bytes, before: str) -> list[Base]:
        node, cost = base
        paths = self.speller.paths(Word(word, text.language, before, self._is_first(tree, node)))
        return [(tree.walk(node, path), cost + added) for path, added in paths]

    def _ask(self, tree: Tree, text: _Text) -> list[tuple[Ask, float, Base]]:
        return [
            ((tree.walk(base[0], path), start, stop), base[1] + cost, base)
            for base in text.bases
            for path, start, stop, cost in self.speller.questions(
                Word(text.word, text.language, text.before, self._is_first(tree, base[0])), text.stage
            )
        ]

    def _is_first(self, tree: Tree, node: int) -> bool:
        return node in tree.roots and not self.continues
