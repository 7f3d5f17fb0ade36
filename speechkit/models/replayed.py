"""Models whose steps run as CUDA graphs. The searches cannot tell.

Axes: L layers, B utterances, H heads, Q new tokens, S slots, T frames, D features a head.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.models.frames import FrameModel, HybridModel, TransducerModel
from speechkit.models.whisper.model import Whisper
from speechkit.nn.attention import attend
from speechkit.nn.cache import EncoderMemory, KVCache
from speechkit.nn.graphs import Graphs, bucket, corner, replay_rows
from speechkit.scorers.attention import AttentionDecoder
from speechkit.search.transducer import Joint, Predictor, PredictorState

_FEWEST_SLOTS, _FRAME_MULTIPLE = 128, 512


def with_graphs(model: Whisper | FrameModel) -> Whisper | FrameModel:
    if isinstance(model, Whisper):
        model.decoder = _Decoder(model.decoder)
    elif isinstance(model, HybridModel):
        return replace(model, decoder=_Decoder(model.decoder))
    elif isinstance(model, TransducerModel):
        return replace(model, predictor=_Predictor(model.predictor), joint=_Joint(model.joint))
    return model


class _Predictor:
    def __init__(self, predictor: Predictor) -> None:
        def step(tokens: Tensor, *state: Tensor) -> list[Tensor]:
            output, after = predictor.step(tokens, state)
            return [output, *after]

        self.row_axes, self.init_state = predictor.row_axes, predictor.init_state
        self._step = replay_rows(step, (0, *self.row_axes), (0, *self.row_axes))

    def step(self, tokens: Tensor, state: PredictorState) -> tuple[Tensor, PredictorState]:
        output, *after = self._step(tokens, *state)
        return output, tuple(after)


class _Joint:
    def __init__(self, joint: Joint) -> None:
        self.project, self._logits = joint.project, replay_rows(lambda *it: [joint.logits(*it)], (0, 0), (0,))

    def logits(self, frames: Tensor, predictions: Tensor) -> Tensor:
        return self._logits(frames, predictions)[0]


class _Mirror:
    """A large tensor at an address that graphs can keep. It is copied only when it is another."""

    def __init__(self, on_move: Callable[[], None]) -> None:
        self._storage, self._on_move = torch.empty(0), on_move
        self.forget()

    def forget(self) -> None:
        self._owner: Callable[[], object] = lambda: None

    def of(self, owner: object, contents: Callable[[], Tensor], shape: Sequence[int]) -> Tensor:
        if self._owner() is not owner:
            self.forget()
            source = contents()
            if len(self._storage) < math.prod(shape):
                self._on_move()
                self._storage = source.new_empty(math.prod(shape))
            self._view = self._storage[: math.prod(shape)].view(shape).zero_()
            corner(self._view, source.shape).copy_(source)
            self._owner = weakref.ref(owner)
        return self._view


class _StaticCache(NamedTuple):
    pool: Tensor  # [L, 2, B, H, S, D]
    bias: Tensor  # [B, 1, Q, S]
    fresh: Tensor  # [Q] slots

    def attend(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        keys, values = self.pool[layer].index_copy_(3, self.fresh, keys_values)
        return attend(queries, keys, values, self.bias)


class _Decoder:
    def __init__(self, decoder: AttentionDecoder) -> None:
        self._decoder, self._graphs = decoder, Graphs()
        self.remember, self.logits = decoder.remember, decoder.logits
        self._pool, self._memory = _Mirror(self._graphs.clear), _Mirror(self._graphs.clear)

    @torch.inference_mode()
    def step(self, tokens: Tensor, positions: Tensor, cache: KVCache, memory: EncoderMemory) -> Tensor:
        assert cache.fresh
        if not cache.fresh.start:  # prompts come in any length, and once
            return self._decoder.step(tokens, positions, cache, memory)
        (batch, rows), stored, kept = tokens.shape, cache.pool.keys_values, memory.kept
        layers, _, _, heads, slots, size = stored.shape
        frames = memory.keys_values.shape[4]
        wide, long = bucket(batch), bucket(slots, _FEWEST_SLOTS)
        heard = -(-frames // _FRAME_MULTIPLE) * _FRAME_MULTIPLE
        bias = stored.new_zeros(batch, 1, 1, frames) if memory.bias is None else memory.bias
        inputs = [
            tokens,
            positions,
            torch.arange(cache.fresh.start, cache.fresh.stop, device=tokens.device),
            F.pad(cache.bias, (0, long - slots), value=-torch.inf),
            F.pad(
                bias if kept is None or memory.bias is None else bias[list(kept)],
                (0, heard - frames),
                value=-torch.inf,
            ),
        ]
        shapes = [(wide, rows), (wide, rows), (rows,), (wide, 1, rows, long), (wide, 1, 1, heard)]
        with self._graphs.lock:
            pool = self._pool.of(cache.pool, lambda: stored, (layers, 2, wide, heads, long, size))
            keys_values = self._memory.of(
                memory,
                lambda: memory.keys_values if kept is None else memory.keys_values[:, :, list(kept)],
                (layers, 2, wide, heads, heard, size),
            )

            def run(
                tokens: Tensor, positions: Tensor, fresh: Tensor, own: Tensor, cross: Tensor
            ) -> list[Tensor]:
                static: Any = _StaticCache(pool, own, fresh)
                features = self._decoder.step(tokens, positions, static, EncoderMemory(keys_values, cross))
                return [features, pool.index_select(4, fresh)]

            features, new = self._graphs.run(run, inputs, shapes)
        stored[:, :, :, :, cache.fresh] = new[:, :, :batch]
        return features[:batch]
