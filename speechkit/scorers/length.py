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
