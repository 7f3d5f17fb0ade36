"""The CTC prefix score of Watanabe et al. (2017), for joint CTC/attention decoding, with no loop over frames.

A candidate needs one log-sum over time. Only survivors need forward variables, and those are a linear
recurrence, which a scan solves in log2(T) steps.

Axes: B utterances, K rows an utterance, N = B * K rows, T frames, V labels, C candidates a row.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.scorers.interface import Encoded, ScorerInterface, Selection

_MOST_VALUES = 2**24  # of one [N, C, T] tensor
_FEW_VALUES = 2048  # below which a scan costs more in calls than in arithmetic


class CTCPrefixState(NamedTuple):
    log_probs: Tensor  # [utterances of the first batch, V, T], a certain blank past each one's end
    prefix: Tensor  # [N, 1] the log-probability that the sentence starts with the row's tokens
    firsts: Tensor  # [N, 1] V times each row's utterance
    in_blank: Tensor  # [N, T + 1] the log-probability that t frames spell the prefix and end in a blank
    in_any: Tensor  # [N, T + 1] and that they spell it at all
    last: Tensor  # [N, 1] the prefix's last token


class PrefixSteps:
    """The scorer's arithmetic. `impossible` stands for a log-probability of minus infinity."""

    def __init__(self, impossible: float = -torch.inf) -> None:
        self._impossible = impossible

    def score(self, emissions: Tensor, forward: Tensor) -> Tensor:
        """Of candidates [N, C, T], which it overwrites, following a prefix [N, T] at any frame."""
        return _log_sum(emissions.add_(forward[:, None]))

    def advance(self, token: Tensor, blank: Tensor, entering: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From [N, T] each: the state's `prefix`, `in_blank` and `in_any` after the token."""
        in_token = F.pad(log_scan(token.T, entering.T).T, (1, 0), value=self._impossible)
        in_blank = F.pad(log_scan(blank.T, (in_token[:, :-1] + blank).T).T, (1, 0), value=self._impossible)
        return _log_sum(entering)[:, None], in_blank, in_blank.logaddexp(in_token)


@dataclass(frozen=True)
class CTCPrefixScorer(ScorerInterface[CTCPrefixState]):
    """A sentence's shares add up to minus `ctc_loss`.

    `head` turns encoder output [B, T, D] into logits [B, T, V]. `eos` may be the blank, or past the labels.
    """

    head: Callable[[Tensor], Tensor]
    blank: int
    eos: int
    steps: PrefixSteps = field(default=PrefixSteps(), kw_only=True)
    costly = True
    ragged = True

    def init_state(self, encoded: Encoded) -> CTCPrefixState:
        log_probs = self.head(encoded.output).log_softmax(2, torch.float32).mT  # [B, V, T]
        log_probs = F.pad(log_probs, (0, 0, 0, max(0, self.eos + 1 - log_probs.shape[1])), value=-torch.inf)
        batch, labels, _ = log_probs.shape
        padding = ~encoded.real_frames
        log_probs = log_probs.masked_fill(padding[:, None], -torch.inf).contiguous()
        log_probs[:, self.blank].masked_fill_(padding, 0)
        silent = F.pad(log_probs[:, self.blank].cumsum(1), (1, 0))
        firsts = torch.arange(batch, device=encoded.device)[:, None] * labels
        last, prefix = torch.full_like(firsts, self.blank), silent.new_zeros(batch, 1)
        return CTCPrefixState(log_probs, prefix, firsts, silent, silent, last)

    def score(self, state: CTCPrefixState, candidates: Tensor | None) -> Tensor:
        log_probs, prefix, firsts, in_blank, in_any, last = state
        if candidates is None:
            candidates = torch.arange(log_probs.shape[1], device=last.device).expand(len(last), -1)
        parts = candidates.split(max(1, _MOST_VALUES // in_any.numel()), dim=1)
        sums = [self.steps.score(_emissions(log_probs, firsts + part), in_any[:, :-1]) for part in parts]
        doubled = self.steps.score(_emissions(log_probs, firsts + last), in_blank[:, :-1])
        scores = torch.where(candidates == last, doubled, torch.cat(sums, dim=1))
        scores.masked_fill_(candidates == self.blank, -torch.inf)
        scores = torch.where(candidates == self.eos, in_any[:, -1:], scores)
        return scores - prefix.clamp(min=torch.finfo().min)

    def select_state(self, state: CTCPrefixState, selection: Selection) -> CTCPrefixState:
        return CTCPrefixState(
            state.log_probs, *selection.step_rows(partial(self._step, state.log_probs), state[1:])
        )

    def _step(
        self,
        log_probs: Tensor,
        tokens: Tensor,
        firsts: Tensor,
        in_blank: Tensor,
        in_any: Tensor,
        last: Tensor,
    ) -> tuple[Tensor, ...]:
        tokens = tokens[:, None]
        token, blank = _emissions(log_probs, firsts + F.pad(tokens, (0, 1), value=self.blank)).unbind(1)
        # A double needs a blank between.
        entering = torch.where(tokens == last, in_blank, in_any)[:, :-1] + token
        prefix, in_blank, in_any = self.steps.advance(token, blank, entering)
        return prefix, firsts, in_blank, in_any, tokens


def log_scan(gains: Tensor, inflows: Tensor) -> Tensor:
    """x[t] = logaddexp(x[t - 1] + gains[t], inflows[t]) along the first axis, from x[-1] = -inf.

    Nothing is subtracted, so fp32 is enough.
    """
    totals, span = inflows.clone(memory_format=torch.contiguous_format), 1
    if len(gains) > 1 and gains.numel() > _FEW_VALUES and gains.is_cpu and not torch.compiler.is_exporting():
        # Less work in more steps: solve for every other entry, and then fill in the rest.
        odd, even, gains = totals[1::2], totals[2::2], gains.contiguous()
        odd[:] = log_scan(gains[1::2] + gains[:-1:2], odd.logaddexp(totals[:-1:2] + gains[1::2]))
        torch.logaddexp(even, totals[1:-1:2] + gains[2::2], out=even)
        return totals
    gains = gains.contiguous()
    while span < len(gains):  # each step doubles the stretch that an entry accounts for
        totals = torch.cat([totals[:span], totals[span:].logaddexp(totals[:-span] + gains[span:])])
        gains = torch.cat([gains[:span], gains[span:] + gains[:-span]])
        span *= 2
    return totals


def _emissions(log_probs: Tensor, labels: Tensor) -> Tensor:
    """`labels` [N, C], counted across the batch -> a new tensor [N, C, T]"""
    return F.embedding(labels, log_probs.flatten(0, 1))


def _log_sum(values: Tensor) -> Tensor:
    """`logsumexp` over the last axis. Without the floor, `exp` spends most of its time on underflows."""
    peak = values.amax(-1, keepdim=True)
    return (values - peak.clamp(min=torch.finfo().min)).clamp_(min=-80).exp_().sum(-1).log_() + peak[..., 0]
