"""An automaton over letters, as tables over a vocabulary's tokens.

A token is perhaps a gap, and then letters. What letters do where no match is under way is in two dense rows,
and each other state lists the few that do something else there.

Axes: Q states, A arcs, U distinct strings of letters in the vocabulary.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from speechkit.scorers.hotwords.automaton import AT_GAP, IN_WORD, Automaton, patterns
from speechkit.text.letters import Style, token_letters

Arcs = dict[int, tuple[int, float]]
"""For a string of letters: the state that it leads to, and the reward on the way."""


class Tables(NamedTuple):
    held: Tensor  # [Q]
    closed: Tensor  # [Q] the state after a gap
    closing_rewards: Tensor  # [Q]
    rows: Tensor  # [Q] the dense row that serves for strings without an arc
    first_arcs: Tensor  # [Q]
    arc_counts: Tensor  # [Q]
    arc_strings: Tensor  # [A]
    arc_targets: Tensor  # [A]
    arc_gains: Tensor  # [A] the reward, and what the target holds
    dense_targets: Tensor  # [2, U]
    dense_gains: Tensor  # [2, U]


class Speller:
    """A vocabulary, indexed by its tokens' letters. String 0 is the empty one."""

    def __init__(self, spellings: Sequence[bytes]) -> None:
        self.tokens = token_letters(tuple(spellings), Style())
        self.strings = list(dict.fromkeys([b"", *(token.letters for token in self.tokens)]))
        self.numbers = {string: number for number, string in enumerate(self.strings)}
        self._starting: dict[bytes, list[int]] = defaultdict(list)
        for number, string in enumerate(self.strings):
            for size in range(1, len(string) + 1):
                self._starting[string[:size]].append(number)

    def can_spell(self, phrase: str) -> bool:
        forms = patterns(phrase)
        return bool(forms) and all(map(self._can_spell_word, forms[0].encode().split()))

    def _can_spell_word(self, word: bytes) -> bool:
        if self._single_letters.issuperset(word):
            return True
        reached = [0]
        for stop in range(1, len(word) + 1):
            reached += [stop] if any(word[start:stop] in self.numbers for start in reached) else []
        return reached[-1] == len(word) or any(word in string for string in self.strings)

    @cached_property
    def _single_letters(self) -> set[int]:
        return {string[0] for string in self.strings if len(string) == 1}

    def compile(self, phrases: Mapping[str, float], cautious: bool) -> Tables:
        automaton = Automaton(phrases, cautious)
        arcs: list[Arcs] = [{} for _ in automaton.children]
        for state in automaton.order[1:]:
            arcs[state] = self._find_arcs(automaton, state)
            if automaton.fallback[state] > AT_GAP:
                inherited = arcs[automaton.fallback[state]].keys() - arcs[state].keys()
                arcs[state] |= {number: automaton.read(state, self.strings[number]) for number in inherited}
        if len(automaton.children[IN_WORD]) > 1:  # unspaced phrases start anywhere, even inside a token
            wide = (number for number, string in enumerate(self.strings) if not string.isascii())
            arcs[IN_WORD] = {number: automaton.read(IN_WORD, self.strings[number]) for number in wide}
        return self._tabulate(automaton, arcs)

    def _find_arcs(self, automaton: Automaton, start: int) -> Arcs:
        """The strings that carry on a match from `start`, to its end or for their whole length."""
        arcs: Arcs = {}
        paths = [(start, b"")]
        while paths:
            state, spelled = paths.pop()
            for letter, child in automaton.children[state].items():
                longer = spelled + bytes((letter,))
                if longer not in self._starting:
                    continue
                if automaton.reward[child]:
                    arcs |= {n: automaton.read(start, self.strings[n]) for n in self._starting[longer]}
                    continue
                if longer in self.numbers:
                    arcs[self.numbers[longer]] = (child, 0.0)
                paths.append((child, longer))
        return arcs

    def _tabulate(self, automaton: Automaton, arcs: list[Arcs]) -> Tables:
        held = torch.tensor(automaton.held)

        def columns(own: Sequence[Arcs]) -> tuple[Tensor, Tensor, Tensor]:
            strings = torch.tensor([number for found in own for number in found], dtype=torch.long)
            targets = torch.tensor([arc[0] for found in own for arc in found.values()], dtype=torch.long)
            return (
                strings,
                targets,
                torch.tensor([arc[1] for found in own for arc in found.values()]) + held[targets],
            )

        dense_targets = torch.full((2, len(self.strings)), IN_WORD)
        dense_gains = torch.zeros(2, len(self.strings))
        for row in (IN_WORD, AT_GAP):
            strings, targets, gains = columns([arcs[IN_WORD] | arcs[row]])
            dense_targets[row, strings], dense_gains[row, strings] = targets, gains
        arcs[IN_WORD] = arcs[AT_GAP] = {}
        # The empty string leaves each state as it is, and gives every state an arc.
        arcs = [found | {0: (state, 0.0)} for state, found in enumerate(arcs)]
        closed, closing_rewards = zip(*map(automaton.close, range(len(arcs))), strict=True)
        counts = [len(found) for found in arcs]
        return Tables(
            held,
            torch.tensor(closed),
            torch.tensor(closing_rewards),
            torch.tensor(automaton.at_gap).long(),
            torch.tensor(list(accumulate(counts[:-1], initial=0))),
            torch.tensor(counts),
            *columns(arcs),
            dense_targets,
            dense_gains,
        )


def join_tables(parts: Sequence[Tables]) -> tuple[Tables, list[int]]:
    """One set of tables that holds several automata, and the number of each one's first state."""
    states = list(accumulate((len(part.held) for part in parts), initial=0))
    arcs = accumulate((len(part.arc_gains) for part in parts), initial=0)
    shifted = [
        part._replace(
            closed=part.closed + state,
            rows=part.rows + 2 * index,
            first_arcs=part.first_arcs + arc,
            arc_targets=part.arc_targets + state,
            dense_targets=part.dense_targets + state,
        )
        for index, (part, state, arc) in enumerate(zip(parts, states, arcs, strict=False))
    ]
    return Tables(*map(torch.cat, zip(*shifted, strict=True))), states[:-1]
