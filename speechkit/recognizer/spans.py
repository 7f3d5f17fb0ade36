"""Times and confidence for the tokens of an attention decoder.

Axes: L tokens, T frames, H heads, V tokens.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from speechkit.models.frames import HybridModel
from speechkit.scorers.interface import Encoded
from speechkit.search.timing import attended_frames, force_attention, peak_frames
from speechkit.transcript import Hypothesis, Seconds, TokenSpan

_LAG: Seconds = 0.08  # attention moves on this long before a token's sound ends


def attention_spans(
    attention: Tensor, confidences: Sequence[float], frame_duration: Seconds
) -> list[TokenSpan]:
    """From the `attention` [H, L + 1, T] of L tokens and the end."""
    return [
        TokenSpan(start * frame_duration, (stop - start) * frame_duration + _LAG, confidence)
        for (start, stop), confidence in zip(attended_frames(attention), confidences, strict=True)
    ]


@torch.inference_mode()
def hybrid_spans(model: HybridModel, encoded: Encoded, best: Sequence[Hypothesis]) -> list[list[TokenSpan]]:
    """By the CTC head if there is one, since these models name no alignment heads."""
    step, frames, texts = encoded.frame_duration, encoded.lengths.tolist(), [it.tokens for it in best]
    shares = [it.token_scores.get("decoder") or it.token_scores["ctc"] for it in best]
    confidences = [
        [min(1.0, math.exp(it)) for it in own[: len(text)]] for own, text in zip(shares, texts, strict=True)
    ]
    if model.ctc_head:
        logits = model.ctc_head(encoded.output)
        peaks = (
            peak_frames(own[:n], text, model.blank)
            for own, n, text in zip(logits, frames, texts, strict=True)
        )
        return [
            [TokenSpan(frame * step, step, confidence) for frame, confidence in zip(*pair, strict=True)]
            for pair in zip(peaks, confidences, strict=True)
        ]
    prompts = encoded.prompts or [[model.vocabulary.end]] * len(encoded)
    read = force_attention(model.decoder, model.decoder.remember(encoded), prompts, texts, frames)
    return [
        attention_spans(attention, own, step) for (_, attention), own in zip(read, confidences, strict=True)
    ]
