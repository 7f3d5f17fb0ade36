"""A scorer that allows one text alone, so that a search gives that text's scores.

Axes: N rows, L tokens, V tokens.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from speechkit.errors import DecodingError
from speechkit.scorers.interface import Encoded, ScorerInterface, Selection


class ForcedState(NamedTuple):
    tokens: Tensor  # every utterance's, each with its end
    places: Tensor  # [N] of each row's next token
    size: int  # V


class ForcedText(ScorerInterface[ForcedState]):
    """`tokens` maps each of `Encoded.names` to what it must spell."""

    bonus = True
    ragged = True

    def __init__(self, tokens: Mapping[str, Sequence[int]]) -> None:
        self.tokens = tokens

    def init_state(self, encoded: Encoded) -> ForcedState:
        if encoded.names is None or encoded.vocabulary is None:
            raise DecodingError("forcing a text needs the utterances' names and the vocabulary")
        rows = [[*self.tokens[name], encoded.vocabulary.end] for name in encoded.names]
        tokens = torch.tensor([token for row in rows for token in row], device=encoded.device)
        lengths = torch.tensor(list(map(len, rows)), device=encoded.device)
        return ForcedState(tokens, lengths.cumsum(0) - lengths, encoded.vocabulary.size)

    def score(self, state: ForcedState, candidates: Tensor | None) -> Tensor:
        scores = torch.full((len(state.places), state.size), -torch.inf, device=state.places.device)
        return scores.scatter_(1, state.tokens[state.places, None], 0.0)

    def select_state(self, state: ForcedState, selection: Selection) -> ForcedState:
        return state._replace(places=state.places[selection.parents] + selection.advanced)
