"""The CTC prefix score of Watanabe et al. (2017), for joint CTC/attention decoding, with no loop over frames.

A candidate needs one log-sum over time. Only survivors need forward variables, and those are a linear
recurrence, which a scan solves in log2(T) steps.

Axes: B utterances, K rows an utterance, N = B * K rows, T frames, V labels, C candidates a row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.scorers.interface import Encoded, ScorerInterface, Selection

_MOST_VALUES = 2**24  # of one [N, C, T] tensor


class CTCPrefixState(NamedTuple):
    log_probs: Tensor  # [utterances of the first batch * V, T], a certain blank past each one's end
    labels: int
    firsts: Tensor  # [N, 1] each row's first label in `log_probs`
    in_blank: Tensor  # [N, T + 1] the log-probability that t frames spell the prefix and end in a blank
    in_any: Tensor  # [N, T + 1] and that they spell it at all
    last: Tensor  # [N, 1] the prefix's last token
    prefix: Tensor  # [N, 1] the log-probability that the sentence starts with it


@dataclass(frozen=True)
class CTCPrefixScorer(ScorerInterface[CTCPrefixState]):
    """A sentence's shares add up to minus `ctc_loss`. It serves label searches only.

    `head` turns encoder output [B, T, D] into logits [B, T, V]. `eos` may be the blank, or past the labels.
    """

    head: Callable[[Tensor], Tensor]
    blank: int
    eos: int
    costly = True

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
        return CTCPrefixState(log_probs.flatten(0, 1), labels, firsts, silent, silent, last, prefix)

    def score(self, state: CTCPrefixState, candidates: Tensor | None) -> Tensor:
        if candidates is None:
            candidates = torch.arange(state.labels, device=state.last.device).expand(len(state.last), -1)
        parts = candidates.split(max(1, _MOST_VALUES // state.in_any.numel()), dim=1)
        sums = [_log_sum(_emissions(state, part).add_(state.in_any[:, None, :-1])) for part in parts]
        doubled = _log_sum(_emissions(state, state.last).add_(state.in_blank[:, None, :-1]))
        scores = torch.where(candidates == state.last, doubled, torch.cat(sums, dim=1))
        scores.masked_fill_(candidates == self.blank, -torch.inf)
        scores = torch.where(candidates == self.eos, state.in_any[:, -1:], scores)
        return scores - state.prefix.clamp(min=torch.finfo().min)

    def select_state(self, state: CTCPrefixState, selection: Selection) -> CTCPrefixState:
        old = CTCPrefixState(state.log_probs, state.labels, *(rows[selection.parents] for rows in state[2:]))
        tokens = selection.tokens[:, None]
        token, blank = _emissions(old, F.pad(tokens, (0, 1), value=self.blank)).unbind(1)
        # A double needs a blank between.
        entering = torch.where(tokens == old.last, old.in_blank, old.in_any)[:, :-1] + token
        in_token = F.pad(log_scan(token, entering), (1, 0), value=-torch.inf)
        in_blank = F.pad(log_scan(blank, in_token[:, :-1] + blank), (1, 0), value=-torch.inf)
        new = (in_blank, in_blank.logaddexp(in_token), tokens, _log_sum(entering)[:, None])
        advanced = selection.advanced[:, None]
        kept = (torch.where(advanced, *pair) for pair in zip(new, old[3:], strict=True))
        return CTCPrefixState(old.log_probs, old.labels, old.firsts, *kept)


def log_scan(gains: Tensor, inflows: Tensor) -> Tensor:
    """x[t] = logaddexp(x[t - 1] + gains[t], inflows[t]) along the last axis, from x[-1] = -inf.

    Each step doubles the stretch that an entry accounts for. Nothing is subtracted, so fp32 is enough.
    """
    gains, totals, span = gains.clone(), inflows.clone(), 1
    while span < gains.shape[-1]:
        totals[..., span:] = totals[..., span:].logaddexp(totals[..., :-span] + gains[..., span:])
        gains[..., span:] = gains[..., span:] + gains[..., :-span]
        span *= 2
    return totals


def _emissions(state: CTCPrefixState, tokens: Tensor) -> Tensor:
    """[N, C] -> a new tensor [N, C, T]"""
    return F.embedding(state.firsts + tokens, state.log_probs)


def _log_sum(values: Tensor) -> Tensor:
    """`logsumexp` over the last axis. Without the floor, `exp` spends most of its time on underflows."""
    peak = values.amax(-1, keepdim=True)
    return (values - peak.clamp(min=torch.finfo().min)).clamp_(min=-80).exp_().sum(-1).log_() + peak[..., 0]
