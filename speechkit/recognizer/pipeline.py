"""What the model families' pipelines share."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import psutil
import torch
from torch import Tensor

from speechkit.search.ranking import rank_score
from speechkit.transcript import Hypothesis

ProgressCallback = Callable[[float], None]
"""Called with how many items are done; a recording under way counts as its share."""


class Clip(NamedTuple):
    name: str
    samples: Tensor  # [n]
    hotwords: Mapping[str, float]
    language: str | None = None  # in place of the options'


def free_memory(device: torch.device) -> int:
    """In bytes."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def warn_of_cut_off(name: str) -> None:
    logging.getLogger("speechkit").warning(
        "%s: decoding reached its length limit, so words may be missing", name
    )


def distinct_texts(nbest: Sequence[Hypothesis], size: int | None) -> list[Hypothesis]:
    """Token sequences that differ can spell one text."""
    by_text: dict[str, Hypothesis] = {}
    for hypothesis in nbest:
        by_text.setdefault(hypothesis.text, hypothesis)
    return list(by_text.values())[:size]


def join_hypotheses(
    parts: Sequence[Hypothesis], weights: Mapping[str, float], text: str, length_penalty: float | None
) -> Hypothesis:
    """One hypothesis from each window's. The scores of the windows' ends add up to that of its end."""
    tokens = [token for part in parts for token in part.tokens]
    shares = {
        name: [share for part in parts for share in part.token_scores[name][: len(part.tokens)]]
        + [sum((sum(part.token_scores[name][len(part.tokens) :]) for part in parts), 0.0)]
        for name, weight in weights.items()
        if weight
    }
    score = sum(weights[name] * sum(per_token) for name, per_token in shares.items())
    return Hypothesis(
        text=text,
        tokens=tokens,
        score=score,
        rank_score=rank_score(score, len(tokens) + 1, length_penalty),
        scores={name: sum(per_token) for name, per_token in shares.items()},
        token_scores=shares,
        cut_off=any(part.cut_off for part in parts),
        spans=[span for part in parts for span in part.spans],
    )
