"""Weighted scorers acting as one.

Axes: N rows, V tokens, C candidates a row, S scorers.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import mul
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.errors import DecodingError, OptionError, did_you_mean
from speechkit.scorers.interface import Encoded, ScorerInterface, Selection
from speechkit.search.pruning import best_columns, column_range

States = dict[str, Any]


@dataclass(frozen=True)
class Proposal:
    """The tokens that each row may take next: the whole vocabulary, or what a pre-beam kept."""

    tokens: Tensor  # [N, C]
    total: Tensor  # [N, C] the weighted sum
    shares: list[Tensor]  # S of [N, C], unweighted


def end_column(encoded: Encoded, eos: int | None) -> int:
    """`eos` or, where it is not given, the vocabulary's end."""
    end = encoded.vocabulary.end if eos is None and encoded.vocabulary else eos
    if end is None:
        raise OptionError("scorers need to know the end's column: give eos, or a vocabulary")
    return end


class Ensemble:
    """The scorers whose weight is not 0, by name.

    A pre-beam keeps each row's best candidate, and drops others that trail the best by more than `margin`.
    """

    def __init__(
        self,
        scorers: Mapping[str, ScorerInterface[Any]],
        weights: Mapping[str, float],
        margin: float | None = None,
    ) -> None:
        for name, weight in weights.items():
            if not math.isfinite(weight):
                raise OptionError(f"the weight of {name!r} must be finite, not {weight}")
            if weight and name not in scorers:
                raise OptionError(f"the weight {name!r} has no scorer{did_you_mean(name, scorers)}")
        for name in scorers:
            if name not in weights:
                raise OptionError(f"the scorer {name!r} has no weight")
        self.scorers = {name: scorer for name, scorer in scorers.items() if weights[name]}
        self.weights, self._margin = weights, margin
        self.weight_list = [float(weights[name]) for name in self.scorers]
        self._costly = [name for name, scorer in self.scorers.items() if scorer.costly]

    def init_state(self, encoded: Encoded) -> States:
        return {name: scorer.init_state(encoded) for name, scorer in self.scorers.items()}

    def select_state(self, states: States, selection: Selection) -> States:
        return {name: scorer.select_state(states[name], selection) for name, scorer in self.scorers.items()}

    def propose(
        self, states: States, end: int, may_end: Tensor, pre_beam: int | None, behind: Tensor | None = None
    ) -> Proposal:
        """Scores the next token, forbidding `end` in rows where `may_end` [N] is false.

        Costly scorers see the `pre_beam` tokens that the others rank highest, and the end.
        `behind` [N, 1] is how far each row trails its utterance's best, which uses up the margin.
        """
        rows = len(may_end)
        costly = self._costly
        shares = {name: self._score(name, states, rows) for name in self.scorers if name not in costly}
        if pre_beam is None or all(share.shape[1] == 1 for share in shares.values()):
            shares |= {name: self._score(name, states, rows) for name in costly}
            costly = []

        total = self._total(shares)
        if end >= total.shape[1]:
            raise DecodingError(f"the end token is {end}, but the scorers give {total.shape[1]} columns")
        total[:, end].masked_fill_(~may_end, -torch.inf)
        if costly and pre_beam is not None:
            return self._narrow(states, total, shares, end, pre_beam, behind)
        return self._whole(total, shares)

    def extend(self, states: States, acoustic: Tensor, blank: int, pre_beam: int | None) -> Proposal:
        """Adds the scorers to the `acoustic` [N, V] scores of a frame, in every column but the blank's.

        Costly scorers see the `pre_beam` tokens that the rest ranks highest.
        """
        rows, labels = acoustic.shape
        wide = [name for name in self.scorers if pre_beam is None or name not in self._costly]
        shares = {name: self._score(name, states, rows)[:, :labels] for name in wide}
        total = acoustic
        for name, share in shares.items():
            if share.shape[1] not in (1, labels):
                raise DecodingError(f"the scorer {name!r} gave {share.shape[1]} columns for {labels} labels")
            total = total.add(share, alpha=self.weights[name])
        if self._costly and pre_beam is not None:
            total = total.index_fill(1, torch.full((1,), blank, device=total.device), -torch.inf)
            proposal = self._narrow(states, total, shares, blank, pre_beam, acoustic[:, blank, None])
            proposal.total[:, -1] = acoustic[:, blank]
            return proposal
        if shares:
            total[:, blank] = acoustic[:, blank]
        return self._whole(total, shares)

    def score_end(self, states: States, rows: int, end: int, device: torch.device) -> Tensor:
        """Each scorer's share [N, S] of ending the sentence now."""
        return self.score_tokens(states, torch.full((rows,), end, device=device))

    def score_tokens(self, states: States, tokens: Tensor) -> Tensor:
        """Each scorer's share [N, S] of one token a row, `tokens` [N]."""
        shares = torch.empty(len(tokens), len(self.scorers), device=tokens.device)
        for share, (name, scorer) in zip(shares.T, self.scorers.items(), strict=True):
            scores = self._score(name, states, len(tokens), tokens[:, None] if scorer.costly else None)
            if 1 < scores.shape[1] <= (highest := int(tokens.max())):
                raise DecodingError(f"{name!r} gives {scores.shape[1]} columns, too few for token {highest}")
            share.copy_((scores if scores.shape[1] == 1 else scores.gather(1, tokens[:, None]))[:, 0])
        return shares

    def weigh(self, shares: Sequence[float]) -> float:
        """The weighted sum of one token's S shares."""
        return float(sum(map(mul, shares, self.weight_list)))

    def _whole(self, total: Tensor, shares: Mapping[str, Tensor]) -> Proposal:
        tokens = column_range(0, total.shape[1], total.device).expand_as(total)
        return Proposal(tokens, total, [shares[name].expand_as(total) for name in self.scorers])

    def _narrow(
        self,
        states: States,
        total: Tensor,
        shares: Mapping[str, Tensor],
        kept: int,
        pre_beam: int,
        rival: Tensor | None = None,
    ) -> Proposal:
        """Adds the costly scorers on the `pre_beam` best columns of `total`, and on `kept` as the last.

        `rival` [N, 1] is a score that counts for the margin although it is not in `total`.
        """
        tokens = best_columns(total, pre_beam)
        if self._margin is not None:
            ranked = total.gather(1, tokens)
            best = ranked[:, :1] if rival is None else ranked[:, :1].maximum(rival)
            tokens[:, 1:].masked_fill_(ranked[:, 1:] < best - self._margin, kept)
        tokens = F.pad(tokens, (0, 1), value=kept)
        shares = {name: share.expand_as(total).gather(1, tokens) for name, share in shares.items()}
        total = total.gather(1, tokens)
        total[:, :-1].masked_fill_(tokens[:, :-1] == kept, -torch.inf)  # listed twice
        for name in self._costly:
            shares[name] = self._score(name, states, len(total), tokens).expand_as(total)
            total.add_(shares[name], alpha=self.weights[name])
        return Proposal(tokens, total, [shares[name] for name in self.scorers])

    def blame(self, proposal: Proposal) -> DecodingError:
        """The error for a proposal whose total holds NaN or +inf."""
        broken = [
            repr(name)
            for name, share in zip(self.scorers, proposal.shares, strict=True)
            if not (share * self.weights[name] < torch.inf).all()
        ]
        return DecodingError(
            f"the weighted scores of {' and '.join(broken) or 'the scorers'} hold NaN or +inf"
        )

    def _score(self, name: str, states: States, rows: int, candidates: Tensor | None = None) -> Tensor:
        scores = self.scorers[name].score(states[name], candidates)
        widths = (scores.shape[-1],) if candidates is None else (1, candidates.shape[1])
        if scores.shape not in [(rows, width) for width in widths]:
            wanted = "tokens" if candidates is None else candidates.shape[1]
            raise DecodingError(
                f"the scorer {name!r} gave shape {list(scores.shape)}, not [{rows}, {wanted}]"
            )
        return scores.float()

    def _total(self, shares: Mapping[str, Tensor]) -> Tensor:
        widths = {name: share.shape[1] for name, share in shares.items()}
        if len(set(widths.values()) - {1}) > 1:
            raise DecodingError(f"the scorers disagree on the size of the vocabulary: {widths}")
        widest, *others = sorted(shares, key=lambda name: -widths[name])
        total = shares[widest] * self.weights[widest]
        for name in others:
            total.add_(shares[name], alpha=self.weights[name])
        return total
