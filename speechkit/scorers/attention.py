"""An attention decoder as a scorer.

Axes: B utterances, N rows, Q new tokens an utterance, L tokens so far, D features, V tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.errors import DecodingError
from speechkit.nn.cache import EncoderMemory, KVCache
from speechkit.scorers.filters import NO_TOKEN, LogitFilter
from speechkit.scorers.interface import Encoded, ScorerInterface, Selection


class AttentionDecoder(Protocol):
    """A Transformer decoder that leaves the keeping of keys and values to its caller."""

    def remember(self, encoded: Encoded) -> EncoderMemory:
        """Each layer's cross-attention keys and values."""

    def step(self, tokens: Tensor, positions: Tensor, cache: KVCache, memory: EncoderMemory) -> Tensor:
        """Features [B, Q, D] of `tokens` [B, Q], attending through `cache.attend` and `memory.attend`."""

    def logits(self, features: Tensor) -> Tensor:
        """[N, D] -> a new tensor [N, V]."""


def read_prompts(
    decoder: AttentionDecoder, memory: EncoderMemory, prompts: Sequence[Sequence[int]]
) -> tuple[Tensor, KVCache]:
    """Features [B, Q, D] of one prompt an utterance, padded at the front, and a cache with a row a token."""
    longest, device = max(map(len, prompts)), memory.keys_values.device
    tokens = torch.tensor([[NO_TOKEN] * (longest - len(own)) + list(own) for own in prompts], device=device)
    real = tokens != NO_TOKEN
    # Padding attends to itself, since a softmax over nothing is NaN.
    itself = torch.eye(longest, dtype=torch.bool, device=device)
    cache = KVCache.empty(memory).extend((real[:, None].expand(-1, longest, -1) | itself).tril())
    return decoder.step(tokens.clamp(min=0), (real.cumsum(1) - 1).clamp(min=0), cache, memory), cache


@dataclass(frozen=True)
class AttentionState:
    features: Tensor  # [N, D] of each row's last token
    positions: Tensor  # [N] of each row's next token
    tokens: Tensor  # [N, L] as logit filters see them
    cache: KVCache
    memory: EncoderMemory


@dataclass(frozen=True)
class AttentionScorer(ScorerInterface[AttentionState]):
    """Log-probabilities of a Transformer decoder, after `filters` have edited its logits in order."""

    decoder: AttentionDecoder
    filters: Sequence[LogitFilter] = ()
    memory: EncoderMemory | None = None
    """`decoder.remember` of the batch to come, for a caller that decodes one batch several times."""

    def init_state(self, encoded: Encoded) -> AttentionState:
        if encoded.prompts is None or not all(encoded.prompts):
            raise DecodingError("an attention decoder needs a prompt of at least the start token")
        memory = self.memory or self.decoder.remember(encoded)
        features, cache = read_prompts(self.decoder, memory, encoded.prompts)
        longest = features.shape[1]
        last_rows = torch.arange(1, len(encoded) + 1, device=encoded.device) * longest - 1
        counts = torch.tensor(list(map(len, encoded.prompts)), device=encoded.device)
        cache = cache.select(range(len(encoded)), last_rows)
        return AttentionState(features[:, -1], counts, counts.new_zeros(len(counts), 0), cache, memory)

    def score(self, state: AttentionState, candidates: Tensor | None) -> Tensor:
        logits = self.decoder.logits(state.features).float()
        for apply in self.filters:
            logits = apply(state.tokens, logits)
        return logits.log_softmax(1)

    def select_state(self, state: AttentionState, selection: Selection) -> AttentionState:
        by_utterance = len(selection.utterances), -1
        positions = state.positions[selection.parents]
        memory = state.memory.take(selection.utterances)
        cache = state.cache.select(selection.utterances, selection.parents)
        cache = cache.extend(selection.advanced.view(by_utterance).diag_embed())
        features = self.decoder.step(
            selection.tokens.view(by_utterance), positions.view(by_utterance), cache, memory
        )
        tokens = torch.cat([state.tokens[selection.parents], selection.tokens[:, None]], dim=1)
        return AttentionState(
            features=selection.commit(features.flatten(0, 1), state.features),
            positions=positions + selection.advanced,
            tokens=selection.commit(tokens, F.pad(state.tokens, (1, 0), value=NO_TOKEN)),
            cache=cache,
            memory=memory,
        )


def first_scores(
    decoder: AttentionDecoder, encoded: Encoded, start: int, memory: EncoderMemory | None = None
) -> Tensor:
    """Log-probabilities [B, V] of the token after `start`, which for some models is the language."""
    scorer = AttentionScorer(decoder, memory=memory)
    return scorer.score(scorer.init_state(replace(encoded, prompts=[[start]] * len(encoded))), None)
