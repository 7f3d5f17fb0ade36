"""Scoring finished hypotheses with more scorers.

Axes: B utterances, K hypotheses an utterance, N = B * K rows, L tokens, S scorers.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from speechkit.cancellation import check_cancelled
from speechkit.errors import DecodingError, OptionError
from speechkit.scorers.interface import Encoded, ScorerInterface, Selection
from speechkit.search.ensemble import Ensemble, end_column
from speechkit.search.ranking import rank_score
from speechkit.transcript import Hypothesis


@torch.inference_mode()
def rescore(
    nbests: Sequence[Sequence[Hypothesis]],
    scorers: Mapping[str, ScorerInterface[Any]],
    weights: Mapping[str, float],
    encoded: Encoded,
    *,
    eos: int | None = None,
    length_penalty: float | None = 0.0,
) -> list[list[Hypothesis]]:
    """Adds the weighted `scorers` to each hypothesis of each utterance of `encoded`, and sorts them anew.

    `eos` is by default the vocabulary's end. `length_penalty` is as in `BeamSearch`.
    """
    ensemble = Ensemble(scorers, weights)
    eos = end_column(encoded, eos)
    if len(nbests) != len(encoded) or not all(nbests):
        raise DecodingError(f"expected {len(encoded)} n-best lists, one an utterance, and none of them empty")
    if taken := [name for nbest in nbests for name in nbest[0].scores if name in ensemble.scorers]:
        raise OptionError(f"the hypotheses already have a share named {taken[0]!r}")
    width = max(map(len, nbests), default=0)
    rows = [nbest[min(place, len(nbest) - 1)].tokens for nbest in nbests for place in range(width)]
    shares = force(ensemble, encoded, rows, eos).tolist() if rows else []
    rescored = [
        [
            _add(hypothesis, shares[index * width + place], ensemble, length_penalty)
            for place, hypothesis in enumerate(nbest)
        ]
        for index, nbest in enumerate(nbests)
    ]
    return [sorted(nbest, key=lambda hypothesis: -hypothesis.rank_score) for nbest in rescored]


def force(ensemble: Ensemble, encoded: Encoded, rows: Sequence[Sequence[int]], eos: int) -> Tensor:
    """The shares [N, S, L + 1] of each row's tokens and then of its end, which the padding repeats."""
    device, batch, longest = encoded.device, len(encoded), max(map(len, rows))
    tokens = torch.tensor([[*row, *[eos] * (longest + 1 - len(row))] for row in rows], device=device)
    everyone, unfed = torch.arange(len(rows), device=device), torch.zeros_like(tokens[:, 0])
    states = ensemble.init_state(replace(encoded, prompts=encoded.prompts or [[eos]] * batch))
    selection = Selection(everyone // (len(rows) // batch), unfed, unfed.bool(), range(batch))
    shares = []
    for column in tokens.T:
        check_cancelled()
        states = ensemble.select_state(states, selection)
        shares.append(ensemble.score_tokens(states, column))
        selection = Selection(everyone, column.masked_fill(column == eos, 0), column != eos, range(batch))
    return torch.stack(shares, dim=2)


def _add(
    hypothesis: Hypothesis, shares: list[list[float]], ensemble: Ensemble, length_penalty: float | None
) -> Hypothesis:
    steps = len(hypothesis.tokens) + (not hypothesis.cut_off)
    token_scores = {name: per_token[:steps] for name, per_token in zip(ensemble.scorers, shares, strict=True)}
    scores = {name: sum(per_token, 0.0) for name, per_token in token_scores.items()}
    score = hypothesis.score + ensemble.weigh(list(scores.values()))
    if not score < math.inf:
        raise DecodingError(f"the weighted scores of {' and '.join(map(repr, scores))} hold NaN or +inf")
    return replace(
        hypothesis,
        score=score,
        rank_score=rank_score(score, steps, length_penalty),
        scores=hypothesis.scores | scores,
        token_scores=hypothesis.token_scores | token_scores,
    )
