"""Aligning a hypothesis with its reference."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein


class Edits(NamedTuple):
    length: int  # of the reference
    substitutions: int
    deletions: int
    insertions: int

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions


Pair = tuple[str | None, str | None]
"""A reference word and the word in its place; None where there is none."""


def count_edits(reference: Sequence[str], hypothesis: Sequence[str]) -> Edits:
    kinds = Counter(edit.tag for edit in Levenshtein.editops(reference, hypothesis))
    return Edits(len(reference), kinds["replace"], kinds["delete"], kinds["insert"])


def align(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Pair]:
    return [
        pair
        for _, start, stop, other_start, other_stop in Levenshtein.opcodes(reference, hypothesis).as_list()
        for pair in zip_longest(reference[start:stop], hypothesis[other_start:other_stop])
    ]
