"""When the tokens of a label search were heard: by the decoder's attention, or by a CTC head.

Axes: B utterances, L tokens, Q tokens with their prompt, T frames, H heads, D features, V labels.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.nn.cache import EncoderMemory
from speechkit.scorers.attention import AttentionDecoder, read_prompts

_ONSET = 0.22

Heads = Sequence[tuple[int, int]]
"""Each is a layer and a head in it."""


def rising_path(gains: Tensor) -> list[int]:
    """A column for each row of `gains` [L, T], never falling, with the highest sum."""
    total, sources = gains.new_zeros(gains.shape[1]), []
    for row in gains:
        best, source = total.cummax(0)
        total = best + row
        sources.append(source)
    path = [int(total.argmax())]
    for source in reversed(sources[1:]):
        path.append(int(source[path[-1]]))
    return path[::-1][: len(gains)]


def peak_frames(log_probs: Tensor, tokens: Sequence[int], blank: int) -> list[int]:
    """The frame of CTC's `log_probs` [T, V] at which each token stands out most."""
    gains = (log_probs[:, list(tokens)] - log_probs[:, blank, None]).T.cpu()
    spare = len(log_probs) - len(tokens)
    if spare < 0:
        return rising_path(gains)
    # Row i starts i frames late, so that no two tokens share a frame.
    skewed = gains.gather(1, torch.arange(len(tokens))[:, None] + torch.arange(spare + 1))
    return [frame + place for place, frame in enumerate(rising_path(skewed))]


def force_attention(
    decoder: AttentionDecoder,
    memory: EncoderMemory,
    prompts: Sequence[Sequence[int]],
    texts: Sequence[Sequence[int]],
    frames: Sequence[int],
    heads: Heads | None = None,
) -> list[tuple[Tensor, Tensor]]:
    """Reads each text after its prompt. Returns the features [L + 1, D] that predict its tokens and its end,
    and their attention [H, L + 1, T] to its first `frames`.

    `heads` are by default all those in the later half of the layers.
    """
    layers, _, _, count = memory.keys_values.shape[:4]
    heads = heads or [(layer, head) for layer in range(layers // 2, layers) for head in range(count)]
    asked: dict[int, Tensor] = {}
    sequences = [[*prompt, *text] for prompt, text in zip(prompts, texts, strict=True)]
    features, _ = read_prompts(decoder, replace(memory, queries=asked), sequences)
    found = []
    for row, (stored, text, length) in enumerate(zip(memory.utterances, texts, frames, strict=True)):
        own = slice(-len(text) - 1, None)
        queries = torch.stack([asked[layer][row, head, own] for layer, head in heads])
        keys = torch.stack([memory.keys_values[layer, 0, stored, head, :length] for layer, head in heads])
        found.append((features[row, own], (queries.float() @ keys.float().mT).softmax(2)))
    return found


def attended_frames(attention: Tensor) -> list[tuple[int, int]]:
    """Where each token of `attention` [H, L + 1, T] starts and stops, by dynamic time warping.

    Warping gives a token the pause before it too, so it starts once it has had some of its attention.
    """
    centred = attention - attention.mean(1, keepdim=True)
    standard = (centred / centred.square().mean(1, keepdim=True).sqrt_().clamp_(min=1e-12)).mean(0)
    matched, attended = F.pad(
        torch.stack([standard, attention.mean(0)]).cumsum(2), (1, 0)
    ).cpu()  # [L + 1, T + 1]
    bounds = torch.tensor([0, *rising_path(matched[:-1] - matched[1:])])[:, None]
    before, after = attended[:-1].gather(1, bounds[:-1]), attended[:-1].gather(1, bounds[1:])
    starts = torch.searchsorted(attended[:-1], before.lerp(after, _ONSET)) - 1
    return list(map(tuple, torch.cat([starts.clamp(bounds[:-1], bounds[1:]), bounds[1:]], dim=1).tolist()))
