"""An attention decoder whose step is a package. The host keeps the keys and values.

Axes: B utterances, Q new tokens, R rows of a call, L layers, H heads, S slots,
T frames, D features, V tokens.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.nn.cache import EncoderMemory, KVCache
from speechkit.runtime.package import Bundle
from speechkit.scorers.interface import Encoded

MEMORY = ("cross_keys", "cross_values")
STEP_INPUTS = ("tokens", "positions", "keys", "values", "mask", *MEMORY, "cross_mask")
STEP_OUTPUTS = ("logits", "new_keys", "new_values", "cross_queries")
HIDDEN = -1e4  # in a mask; fp16 would turn anything much lower into NaN


class BundleDecoder:
    """An `AttentionDecoder` whose features are already the logits."""

    def __init__(self, bundle: Bundle) -> None:
        self._remember = bundle.functions("CrossAttention")[0].expect(["encoder"], MEMORY)
        self._step = bundle.functions("Decoder")[0].expect(STEP_INPUTS, STEP_OUTPUTS)
        self._rows, self.context = self._step.inputs["tokens"].shape[-1], self._step.inputs["keys"].shape[-2]
        self._frames = self._remember.inputs["encoder"].shape[-1]
        self._hears_padding = bundle.manifest.kind == "whisper"
        if self._step.outputs["logits"].shape[-1] != bundle.manifest.labels:
            raise bundle.error(f"its Decoder does not give {bundle.manifest.labels} logits")

    def remember(self, encoded: Encoded) -> EncoderMemory:
        output = F.pad(encoded.output, (0, 0, 0, self._frames - encoded.output.shape[1]))
        found = [self._remember(encoder=own.T) for own in output]
        memory = torch.stack([torch.stack([own[name] for name in MEMORY], dim=1) for own in found], dim=2)
        heard = encoded.lengths.clamp(min=self._frames * self._hears_padding)
        return EncoderMemory(
            memory, torch.where(torch.arange(self._frames) < heard[:, None], 0, HIDDEN)[:, None, None]
        )

    def step(self, tokens: Tensor, positions: Tensor, cache: KVCache, memory: EncoderMemory) -> Tensor:
        logits, queries = [], []
        for utterance in range(len(tokens)):
            parts = [
                self._call(tokens, positions, cache, memory, utterance, rows)
                for rows in self._parts(cache.visible[utterance], torch.arange(tokens.shape[1]))
            ]
            logits.append(torch.cat([own for own, _ in parts]))
            queries.append(torch.cat([own for _, own in parts], dim=2))
        if memory.queries is not None:
            memory.queries.update(enumerate(torch.stack(queries, dim=1)))
        return torch.stack(logits)

    def logits(self, features: Tensor) -> Tensor:
        return features.clone()

    def _parts(self, visible: Tensor, rows: Tensor) -> list[Tensor]:
        """`rows` in order, in groups that fit a call and whose pasts fit its slots together."""
        if len(rows) == 1 or (len(rows) <= self._rows and visible[rows].any(0).sum() <= self.context):
            return [rows]
        return [
            it
            for part in rows.split(min(self._rows, (len(rows) + 1) // 2))
            for it in self._parts(visible, part)
        ]

    def _call(
        self,
        tokens: Tensor,
        positions: Tensor,
        cache: KVCache,
        memory: EncoderMemory,
        utterance: int,
        rows: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Logits [R, V] and cross-attention queries [L, H, R, D]. It stores the rows' keys and values."""
        assert cache.fresh and memory.bias is not None
        pool, stored = (
            cache.pool.keys_values[:, :, utterance],
            memory.utterances[utterance],
        )  # [L, 2, H, S, D]
        visible, fresh, count = cache.visible[utterance, rows], rows + cache.fresh.start, len(rows)
        past = visible.any(0).index_fill_(0, fresh, False).nonzero()[:, 0]
        mask = torch.full((self._rows, self.context + self._rows), HIDDEN)
        mask[count:, -1] = 0  # spare rows attend to something too
        mask[:count, : len(past)].masked_fill_(visible[:, past], 0)
        mask[:count, self.context : self.context + count].masked_fill_(visible[:, fresh], 0)
        keys, values = F.pad(pool[:, :, :, past], (0, 0, 0, self.context - len(past))).unbind(1)
        out = self._step(
            tokens=F.pad(tokens[utterance, rows], (0, self._rows - count)),
            positions=F.pad(positions[utterance, rows], (0, self._rows - count)),
            keys=keys,
            values=values,
            mask=mask,
            cross_keys=memory.keys_values[:, 0, stored],
            cross_values=memory.keys_values[:, 1, stored],
            cross_mask=memory.bias[stored],
        )
        pool[:, :, :, fresh] = torch.stack([out["new_keys"], out["new_values"]], dim=1)[:, :, :, :count]
        return out["logits"][:count], out["cross_queries"][:, :, :count]
