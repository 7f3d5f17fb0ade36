"""An attention decoder's cross-attention keys, and its step.

Axes: L layers, H heads, R rows, S slots, T frames, D features a head, V tokens.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from speechkit.exporting.parts import Part
from speechkit.models.transformer import TransformerDecoder
from speechkit.nn.attention import attend
from speechkit.runtime.decoder import MEMORY, STEP_INPUTS, STEP_OUTPUTS

_MOST_SLOTS = 1056  # Seamless writes up to 1024 tokens after its prompt


@dataclass
class _Given:
    """Stands in for a `KVCache` or an `EncoderMemory`, and keeps what the step brings."""

    keys: Tensor  # [L, H, S or T, D]
    values: Tensor
    mask: Tensor
    brought: list[Tensor] = field(default_factory=list)

    def attend(self, layer: int, queries: Tensor, keys_values: Tensor | None = None) -> Tensor:
        keys, values = self.keys[layer, None], self.values[layer, None]
        self.brought.append(queries if keys_values is None else keys_values[:, 0])
        if keys_values is not None:
            keys, values = (
                torch.cat([keys, keys_values[0]], dim=2),
                torch.cat([values, keys_values[1]], dim=2),
            )
        return attend(queries, keys, values, self.mask)


def decoder_parts(decoder: Any, encoded: Tensor, rows: int) -> list[Part]:
    """`encoded` [1, features, T] is of the longest window."""
    assert isinstance(decoder, TransformerDecoder)

    def remember(output: Tensor) -> list[Tensor]:
        layers = [block.remember(output.mT)[:, 0] for block in decoder.blocks]
        return [torch.stack([layer[part] for layer in layers]) for part in (0, 1)]

    def step(tokens: Tensor, positions: Tensor, *given: Tensor) -> list[Tensor]:
        cache: Any = _Given(given[0], given[1], given[2])
        memory: Any = _Given(given[3], given[4], given[5])
        logits = decoder.logits(decoder.step(tokens[None], positions[None], cache, memory)[0])
        return [
            logits,
            *(torch.stack([it[part] for it in cache.brought]) for part in (0, 1)),
            torch.cat(memory.brought),
        ]

    first = Part("CrossAttention", remember, {"encoder": encoded}, MEMORY)
    keys, values = first.run().values()
    slots = min(len(decoder.positions), _MOST_SLOTS)
    past = torch.zeros(*keys.shape[:2], slots, keys.shape[3])
    tokens, mask = torch.zeros(rows, dtype=torch.int32), torch.zeros(rows, slots + rows)
    examples = (tokens, tokens.clone(), past, past.clone(), mask, keys, values, torch.zeros(1, keys.shape[2]))
    return [first, Part("Decoder", step, dict(zip(STEP_INPUTS, examples, strict=True)), STEP_OUTPUTS)]
