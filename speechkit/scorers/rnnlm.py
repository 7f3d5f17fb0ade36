"""A recurrent language model as a scorer.

Axes: N rows, V tokens.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from speechkit.scorers.interface import Encoded, ScorerInterface, Selection


class RecurrentLM(Protocol):
    def init_state(self, rows: int) -> Tensor:
        """[N, ...] before any token."""

    def step(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [N, V] of what follows `tokens` [N], and a new state."""


class RNNLMState(NamedTuple):
    log_probs: Tensor  # [N, V]
    hidden: Tensor  # [N, ...]


class RNNLMScorer(ScorerInterface[RNNLMState]):
    """The network first reads `start`. Tokens in `skipped` score 0, and it never reads them."""

    ragged = True

    def __init__(self, network: RecurrentLM, start: int, skipped: Sequence[int] = ()) -> None:
        self.network, self.start = network, start
        hidden = network.init_state(1)
        logits, _ = network.step(torch.full((1,), start, device=hidden.device), hidden)
        self._skipped = torch.zeros_like(logits[0], dtype=torch.bool)
        self._skipped[list(skipped)] = True

    def init_state(self, encoded: Encoded) -> RNNLMState:
        starts = torch.full((len(encoded),), self.start, device=encoded.device)
        return self._step(starts, self.network.init_state(len(encoded)))

    def score(self, state: RNNLMState, candidates: Tensor | None) -> Tensor:
        return state.log_probs

    def select_state(self, state: RNNLMState, selection: Selection) -> RNNLMState:
        reads = selection.advanced & ~self._skipped.take(selection.tokens)
        return RNNLMState(*selection.step_rows(self._step, state, reads))

    def _step(self, tokens: Tensor, hidden: Tensor) -> RNNLMState:
        logits, hidden = self.network.step(tokens, hidden)
        return RNNLMState(logits.log_softmax(1, torch.float32).masked_fill_(self._skipped, 0), hidden)
