"""The token sequences that a wrapped scorer has been asked about, so that it reads each once.

Nodes are numbers, and node b is the empty sequence of utterance b. The scorer's state is a cache: it has
a row for each node in use, and any other is reached again from its nearest ancestor that has one.

Axes: R rows of the scorer's state, V tokens, P places, C candidates a row.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from speechkit.errors import DecodingError
from speechkit.scorers.interface import Encoded, ScorerInterface, Selection

Ask = tuple[int, int, int]
"""A node, and the start and stop of a range of places."""

_NO_PLACE = -1
_CANDIDATES = 4  # a node with more takes several rows, so that little is padding
_LONG_RANGE = 128  # from where a call of torch is faster than Python's `max`


class Tree:
    def __init__(self, scorer: ScorerInterface[Any], encoded: Encoded, tokens: Tensor) -> None:
        """`tokens` [P] is the token at each place."""
        self._scorer, self._tokens, self._size = scorer, tokens, len(tokens)
        self.roots, self.device = range(len(encoded)), encoded.device
        self._state = scorer.init_state(encoded)
        self._rows = {root: root for root in self.roots}
        self._scores: dict[int, tuple[Tensor, Sequence[float]]] = {}  # [P] twice, of nodes that have a row
        self._children: dict[int, int] = {}
        self._parents, self._utterances = list(self.roots), list(self.roots)
        self._places, self._totals = [_NO_PLACE] * len(encoded), [0.0] * len(encoded)

    def walk(self, node: int, path: Iterable[int]) -> int:
        for place in path:
            child = self._children.setdefault(node * self._size + place, len(self._parents))
            if child == len(self._parents):
                self._parents.append(node)
                self._utterances.append(self._utterances[node])
                self._places.append(place)
                self._totals.append(0.0)
            node = child
        return node

    def answer(self, asks: Iterable[Ask], held: Iterable[int]) -> dict[Ask, float]:
        """Each ask's node's score plus that of the best token in its range. `held` nodes stay at hand."""
        ranges: dict[int, set[tuple[int, int]]] = defaultdict(set)
        for node, start, stop in asks:
            ranges[node].add((start, stop))
        wanted = {*self.roots, *map(self._nearest, held), *ranges}
        below: dict[int, list[int]] = defaultdict(list)
        planned = set(self._rows)
        for node in list(ranges):
            while node not in planned:
                planned.add(node)
                below[self._parents[node]].append(node)
                ranges[self._parents[node]].add((self._places[node], self._places[node] + 1))
                node = self._parents[node]

        answers: dict[Ask, float] = {}
        level = [node for node in ranges if node in self._rows]
        while level:
            answers |= (self._read_candidates if self._scorer.costly else self._read_all)(level, ranges)
            level = [child for node in level for child in below.get(node, ())]
            for node in level:
                self._totals[node] = answers[self._parents[node], self._places[node], self._places[node] + 1]
            if level:
                self._step([node for node in self._rows if node in wanted], level)
        return answers

    def _nearest(self, node: int) -> int:
        while node not in self._rows:
            node = self._parents[node]
        return node

    def _step(self, kept: list[int], fresh: list[int]) -> None:
        sources = kept + [self._parents[node] for node in fresh]
        places = [_NO_PLACE] * len(kept) + [self._places[node] for node in fresh]
        self._state, rows, _ = self._select(sources, places)
        self._rows = dict(zip(kept + fresh, rows, strict=True))
        self._scores = {node: self._scores[node] for node in kept if node in self._scores}

    def _select(self, nodes: Sequence[int], places: Sequence[int]) -> tuple[Any, Sequence[int], int]:
        """A state of `nodes`, each after its place if it has one; their rows in it; and its size."""
        parents = [self._rows[node] for node in nodes]
        rows: Sequence[int] = range(len(nodes))
        if not self._scorer.ragged:
            rows, parents, places = self._pad(nodes, places)
        sources, taken = torch.tensor([parents, places], device=self._tokens.device)
        selection = Selection(sources, self._tokens[taken.clamp(min=0)], taken != _NO_PLACE, self.roots)
        return self._scorer.select_state(self._state, selection), rows, len(parents)

    def _pad(self, nodes: Sequence[int], places: Sequence[int]) -> tuple[list[int], list[int], list[int]]:
        """Gives every utterance as many rows. Returns the nodes' rows, and all rows' parents and places."""
        counts, ranks = [0] * len(self.roots), []
        for node in nodes:
            ranks.append(counts[self._utterances[node]])
            counts[self._utterances[node]] += 1
        width = max(counts)
        rows = [self._utterances[node] * width + rank for node, rank in zip(nodes, ranks, strict=True)]
        parents = [self._rows[root] for root in self.roots for _ in range(width)]
        padded = [_NO_PLACE] * len(parents)
        for row, node, place in zip(rows, nodes, places, strict=True):
            parents[row], padded[row] = self._rows[node], place
        return rows, parents, padded

    def _read_candidates(
        self, nodes: list[int], ranges: Mapping[int, set[tuple[int, int]]]
    ) -> dict[Ask, float]:
        sources: list[int] = []
        places: list[int] = []
        offsets = []
        for node in nodes:
            for start, stop in ranges[node]:
                offsets.append((node, start, stop, len(places)))
                places += range(start, stop)
            places += [0] * (-len(places) % _CANDIDATES)
            sources += [node] * (len(places) // _CANDIDATES - len(sources))
        scores = []
        if sources:
            state, rows, size = self._select(sources, [_NO_PLACE] * len(sources))
            candidates = self._tokens[:1].repeat(size, _CANDIDATES)
            at = slice(None) if isinstance(rows, range) else rows
            candidates[at] = self._tokens[torch.tensor(places, device=candidates.device)].view(
                -1, _CANDIDATES
            )
            scores = self._scorer.score(state, candidates).expand_as(candidates)[at].flatten().tolist()
        return {
            (node, start, stop): self._totals[node] + max(scores[offset : offset + stop - start], default=0.0)
            for node, start, stop, offset in offsets
        }

    def _read_all(self, nodes: list[int], ranges: Mapping[int, set[tuple[int, int]]]) -> dict[Ask, float]:
        if unread := [node for node in nodes if node not in self._scores]:
            state, rows, _ = self._select(unread, [_NO_PLACE] * len(unread))
            scores = self._scorer.score(state, None)
            if 1 < scores.shape[1] <= (highest := int(self._tokens.max())):
                raise DecodingError(
                    f"a bridged scorer gives {scores.shape[1]} columns, too few for token {highest}"
                )
            scores = scores.expand(-1, highest + 1) if scores.shape[1] == 1 else scores
            # Python reads a buffer's numbers many times faster than a tensor's.
            buffer = array("f", bytes(4 * self._size)) * len(unread)
            table = torch.frombuffer(buffer, dtype=torch.float32).view(len(unread), -1)
            table.copy_(
                scores[slice(None) if isinstance(rows, range) else rows].gather(
                    1, self._tokens.expand_as(table)
                )
            )
            for row, node in enumerate(unread):
                self._scores[node] = table[row], memoryview(buffer)[row * self._size : (row + 1) * self._size]
        answers = {}
        for node in nodes:
            tensor, numbers = self._scores[node]
            for start, stop in ranges[node]:
                is_long = stop - start > _LONG_RANGE
                best = float(tensor[start:stop].max()) if is_long else max(numbers[start:stop], default=0.0)
                answers[node, start, stop] = self._totals[node] + best
        return answers
