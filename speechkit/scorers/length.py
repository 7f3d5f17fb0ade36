"""A constant score a token."""

import torch
from torch import Tensor

from speechkit.scorers.interface import Encoded, ScorerInterface, Selection


class LengthBonus(ScorerInterface[Tensor]):
    """Scores every token 1, the end included, so that its weight is a bonus a token."""

    bonus = True

    def init_state(self, encoded: Encoded) -> Tensor:
        return torch.ones(len(encoded), 1, device=encoded.device)

    def score(self, state: Tensor, candidates: Tensor | None) -> Tensor:
        return state

    def select_state(self, state: Tensor, selection: Selection) -> Tensor:
        return state[selection.parents]


class TokenPenalty(ScorerInterface[Tensor]):
    """-1 for one `token` among `size`."""

    def __init__(self, token: int, size: int) -> None:
        self.scores = torch.zeros(1, size).index_fill_(1, torch.tensor([token]), -1)

    def init_state(self, encoded: Encoded) -> Tensor:
        return self.scores.to(encoded.device).expand(len(encoded), -1)

    def score(self, state: Tensor, candidates: Tensor | None) -> Tensor:
        return state

    def select_state(self, state: Tensor, selection: Selection) -> Tensor:
        return state[:1].expand(len(selection.parents), -1)
