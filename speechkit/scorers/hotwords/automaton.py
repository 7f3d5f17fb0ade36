"""Phrases as an Aho-Corasick automaton over letters, so that any way to tokenise one matches.

A space stands for the gap between words, and a phrase has one at each end unless its script is unspaced.
"""

import math
from collections import deque
from collections.abc import Mapping

from speechkit.text.letters import Style, is_unspaced, split_words

GAP = ord(" ")
IN_WORD, AT_GAP = 0, 1
"""The two states without a match under way."""

_UNSPACED_LETTERS = 3  # a character of an unspaced script says about as much as this many letters
_MOST_LETTERS = 12  # a longer phrase earns no more, or a model would gain from making it up
_RAMP = 0.5
_SHORT_LIST = 200  # past this, each phrase is less likely to be spoken, and earns less


def patterns(phrase: str) -> list[str]:
    """The ways to match a phrase, itself first; none if it has no letters."""
    text = " ".join(split_words(phrase, Style()))
    if not text:
        return []
    opened = text if is_unspaced(text[0]) else f" {text}"
    if is_unspaced(text[-1]):
        return [opened]
    return [f"{opened} "] if text.endswith("'s") else [f"{opened} ", f"{opened}'s "]


class Automaton:
    """A match holds more the further it gets. Each list has a value a state."""

    def __init__(self, phrases: Mapping[str, float], cautious: bool = False) -> None:
        self.children: list[dict[int, int]] = [{GAP: AT_GAP}, {}]
        self.fallback = [IN_WORD, IN_WORD]
        """The state of the longest proper suffix that also starts a phrase."""
        self.at_gap = [False, True]
        self.held = [0.0, 0.0]
        """The advance on an unfinished match, which goes back if the match fails."""
        self.reward = [0.0, 0.0]
        """Of the phrases that end on reaching the state."""
        # In a long list almost any first letters start some phrase, so they count for less.
        self._ramp = 1 + _RAMP * math.log(max(1, len(phrases)))
        share = (_SHORT_LIST / max(_SHORT_LIST, len(phrases))) ** 0.25
        # A long list's many advances crowd the right words out of an attention decoder's narrow beam.
        self._advance = share**2 if cautious else 1.0
        for phrase, weight in phrases.items():
            if forms := patterns(phrase):
                self._add(forms, weight * share)
        self.order = self._link()
        """The states, each after its fallback."""

    def _add(self, forms: list[str], weight: float) -> None:
        worth, letters = [0.0], 0.0
        for character in forms[0]:
            size = len(character.encode())
            for _ in range(size):
                step = 0 if character == " " else (_UNSPACED_LETTERS if is_unspaced(character) else 1) / size
                letters += step
                worth.append(worth[-1] + step * min(1.0, letters / self._ramp))
        scale = weight * min(1.0, _MOST_LETTERS / worth[-1])
        for form in forms:
            state, spelled = IN_WORD, form.encode()
            for place, letter in enumerate(spelled, 1):
                if letter not in self.children[state]:
                    self.children[state][letter] = len(self.children)
                    self.children.append({})
                    self.fallback.append(IN_WORD)
                    self.at_gap.append(letter == GAP)
                    self.held.append(0.0)
                    self.reward.append(0.0)
                state = self.children[state][letter]
                if place < len(spelled):
                    advance = scale * self._advance * worth[min(place, len(worth) - 1)]
                    self.held[state] = max(self.held[state], advance)
            self.reward[state] = max(self.reward[state], scale * worth[-1], key=abs)

    def _link(self) -> list[int]:
        order, queue = [IN_WORD], deque(self.children[IN_WORD].values())
        while queue:
            state = queue.popleft()
            order.append(state)
            self.reward[state] += self.reward[self.fallback[state]]
            self.held[state] = max(self.held[state], self.held[self.fallback[state]])
            for letter, child in self.children[state].items():
                self.fallback[child] = self._follow(self.fallback[state], letter)
                queue.append(child)
        return order

    def _follow(self, state: int, letter: int) -> int:
        while state != IN_WORD and letter not in self.children[state]:
            state = self.fallback[state]
        return self.children[state].get(letter, IN_WORD)

    def close(self, state: int) -> tuple[int, float]:
        """The state after a gap, and the reward on the way. Several gaps are one."""
        return (state, 0.0) if self.at_gap[state] else self.read(state, b" ")

    def read(self, state: int, letters: bytes) -> tuple[int, float]:
        reward = 0.0
        for letter in letters:
            state = self._follow(state, letter)
            reward += self.reward[state]
        return state, reward
