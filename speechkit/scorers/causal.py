"""A causal Transformer language model as a scorer.

A token's keys and values are stored once, in a slot, and a row is the list of its tokens' slots. So rows
share their past and their prompt, and only those that take a token cost anything.

Axes: N rows, Q new tokens, L tokens a row, S slots, H heads, G heads of keys, D features a head, V tokens.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.scorers.interface import Encoded, ScorerInterface, Selection

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Scaled queries [Q, H, D], keys and values [Q, G, D] -> [Q, H, D]. Each layer calls it once, in order."""

_GROUP = 32  # neighbouring rows, which attend together over the slots that any of them sees


class CausalLM(Protocol):
    context: int
    """The most tokens that it holds."""

    def step(self, tokens: Tensor, positions: Tensor, attention: Attention) -> Tensor:
        """Features [Q, F] of `tokens` [Q]."""

    def logits(self, features: Tensor) -> Tensor:
        """[N, F] -> [N, V]"""


@dataclass
class _Pool:
    """Slots are written once, so earlier states stay valid."""

    size: int
    used: int = 0
    layers: list[Tensor] = field(default_factory=list)  # [S, 2, G, D] each


class CausalState(NamedTuple):
    features: Tensor  # [N, F] of each row's last token
    lengths: Tensor  # [N]
    slots: Tensor  # [N, L], padded with 0, the start token's
    pool: _Pool


class CausalLMScorer(ScorerInterface[CausalState]):
    """The network reads `prompt`, which holds at least its start token, once for all utterances."""

    ragged = True

    @torch.inference_mode()
    def __init__(self, network: CausalLM, prompt: Sequence[int], device: torch.device) -> None:
        self.network = network
        places = torch.arange(len(prompt), device=device)
        slots, pool = places.expand(len(prompt), -1).tril(), _Pool(len(prompt))
        features = self._step(torch.tensor(prompt, device=device), places, slots, pool)
        self._start = CausalState(features[-1:], places[-1:] + 1, slots[-1:], pool)  # full, so never written

    def init_state(self, encoded: Encoded) -> CausalState:
        return _take(self._start, torch.zeros(len(encoded), dtype=torch.long, device=encoded.device))

    def score(self, state: CausalState, candidates: Tensor | None) -> Tensor:
        return self.network.logits(state.features).log_softmax(1, torch.float32)

    def select_state(self, state: CausalState, selection: Selection) -> CausalState:
        features, lengths, slots, pool = state = _take(state, selection.parents)
        rows = selection.advanced.nonzero()[:, 0]
        if not len(rows):
            return state
        if pool.used + len(rows) > pool.size:
            slots, pool = _compact(slots, pool, len(rows))
        positions = lengths[rows]
        slots = F.pad(slots, (0, int(positions.max()) + 1 > slots.shape[1]))
        slots[rows, positions] = torch.arange(pool.used, pool.used + len(rows), device=rows.device)
        features[rows] = self._step(selection.tokens[rows], positions, slots[rows], pool)
        return CausalState(features, lengths + selection.advanced, slots, pool)

    def _step(self, tokens: Tensor, positions: Tensor, slots: Tensor, pool: _Pool) -> Tensor:
        """`tokens` [Q] fill the pool's next slots, which `slots` [Q, L] names already."""
        fresh, layers = slice(pool.used, pool.used + len(tokens)), count()
        pool.used = fresh.stop
        groups = []
        for part in slots.split(_GROUP):
            seen, columns = part.unique(return_inverse=True)
            visible = torch.zeros(len(part), len(seen), dtype=torch.bool, device=part.device)
            groups.append((seen, visible.scatter_(1, columns, True)))

        def attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            layer = next(layers)
            if layer == len(pool.layers):
                pool.layers.append(keys.new_empty(pool.size, 2, *keys.shape[1:]))
            pool.layers[layer][fresh] = torch.stack([keys, values], dim=1)
            attended = []
            for part, (seen, visible) in zip(queries.split(_GROUP), groups, strict=True):
                stored = pool.layers[layer].index_select(0, seen).permute(1, 2, 0, 3)[:, None]
                attended.append(
                    F.scaled_dot_product_attention(
                        part.transpose(0, 1)[None], stored[0], stored[1], visible, scale=1.0, enable_gqa=True
                    )[0].transpose(0, 1)
                )
            return torch.cat(attended)

        return self.network.step(tokens, positions.clamp(max=self.network.context - 1), attention)


def _take(state: CausalState, rows: Tensor) -> CausalState:
    return CausalState(state.features[rows], state.lengths[rows], state.slots[rows], state.pool)


def _compact(slots: Tensor, pool: _Pool, wanted: int) -> tuple[Tensor, _Pool]:
    """Moves the slots in use to a new pool, with room for as many again and for several steps."""
    kept, renumbered = slots.unique(return_inverse=True)
    new = _Pool(2 * len(kept) + 4 * wanted, len(kept))
    for layer in pool.layers:
        new.layers.append(layer.new_empty(new.size, *layer.shape[1:]))
        torch.index_select(layer, 0, kept, out=new.layers[-1][: len(kept)])
    return renumbered, new
