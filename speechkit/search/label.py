"""The loop that beam search and sampling share: each step adds one label to every live hypothesis.

Axes: B utterances still searching, K hypotheses an utterance, N = B * K rows, E extensions an utterance.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from speechkit.cancellation import check_cancelled
from speechkit.errors import OptionError
from speechkit.scorers.interface import Encoded, ScorerInterface, Selection
from speechkit.search.ensemble import Ensemble, Proposal
from speechkit.search.ranking import rank_score
from speechkit.search.tracing import Branch, Trace, open_traces
from speechkit.search.trail import ROOT, Trail
from speechkit.transcript import Hypothesis


class Tip(NamedTuple):
    """The last node of a hypothesis."""

    score: float
    length: int  # scored steps, so the end counts
    node: int
    ended: bool


@dataclass
class Progress:
    """What the host knows of one utterance's search."""

    index: int
    min_len: int
    max_len: int
    live: list[Tip] = field(default_factory=lambda: [Tip(0.0, 0, ROOT, ended=False)])
    results: list[Tip] = field(default_factory=list)
    history: list[list[Tip]] | None = None  # each step's, while beams are traced


Chooser = Callable[[Proposal, Tensor, Sequence[Progress]], tuple[Tensor, Tensor]]
"""(proposal, scores [B, K], utterances) -> each extension's hypothesis and proposal column, [B, E] each."""
Keeper = Callable[[Tensor, slice | list[int]], None]
"""Is told which of those extensions [B, K] continue, and which utterances stay."""


@dataclass(kw_only=True)
class LabelSearch:
    """Options and loop of `BeamSearch` and `Sampler`. Lengths count neither the prompt nor the end."""

    _is_traced: ClassVar[bool] = False

    scorers: Mapping[str, ScorerInterface[Any]]
    weights: Mapping[str, float]
    sos: int
    eos: int
    nbest: int | None = None
    """Hypotheses to return an utterance; by default as many as are searched at once."""
    length_penalty: float | None = None
    """Ranks by score / ((5 + steps) / 6) ** length_penalty, so 0 is the raw score; None, by score / steps."""
    min_len: int = 0
    min_len_ratio: float = 0.0
    """As a share of the utterance's own encoder frames, like `max_len_ratio`."""
    max_len: int | None = None
    max_len_ratio: float | None = None
    """1 where no other upper limit is given."""
    max_len_extra: int = 0
    """Tokens allowed on top of `max_len_ratio`."""
    context: int | None = None
    """The most tokens that prompt and hypothesis may hold together."""
    pre_beam_margin: float | None = None
    """Of candidates that trail their utterance's best by this much, costly scorers see one a row."""

    def __post_init__(self) -> None:
        self._ensemble = Ensemble(self.scorers, self.weights, self.pre_beam_margin)
        if not self._ensemble.scorers:
            raise OptionError("a search needs a scorer whose weight is not 0")
        if self.nbest is not None and self.nbest < 1:
            raise OptionError(f"nbest must be at least 1, not {self.nbest}")

    def _is_settled(self, utterance: Progress) -> bool:
        """Whether to stop although hypotheses are still live."""
        return False

    @torch.inference_mode()
    def _search(
        self, encoded: Encoded, width: int, pre_beam: int | None, choose: Chooser, keep: Keeper | None = None
    ) -> list[list[Hypothesis]]:
        if not len(encoded):
            return []
        prompts = encoded.prompts or [[self.sos]] * len(encoded)
        lengths = zip(encoded.lengths.tolist(), prompts, strict=True)
        everyone = [self._start(index, frames, len(prompt)) for index, (frames, prompt) in enumerate(lengths)]
        searching, traces = everyone, open_traces.get() if self._is_traced else None
        for utterance in everyone if traces is not None else ():
            utterance.history = []
        trail = Trail()
        states = self._ensemble.init_state(replace(encoded, prompts=prompts))
        min_lens = torch.tensor([utterance.min_len for utterance in everyone], device=encoded.device)  # [N]
        scores = torch.zeros(len(encoded), 1, device=encoded.device)  # [B, K], -inf in unused rows
        nodes = torch.full_like(scores, ROOT, dtype=torch.long)  # [B, K]

        for length in count(1):
            check_cancelled()
            behind = (scores.amax(1, keepdim=True) - scores).view(-1, 1) if self.pre_beam_margin else None
            proposal = self._ensemble.propose(states, self.eos, min_lens < length, pre_beam, behind)
            parents, columns = choose(proposal, scores, searching)  # [B, E]
            rows = parents + torch.arange(0, scores.numel(), scores.shape[1], device=scores.device)[:, None]
            tokens = proposal.tokens[rows, columns]
            scores = scores.gather(1, parents) + proposal.total[rows, columns]
            shares = torch.stack([share[rows, columns] for share in proposal.shares], dim=2)
            first_node = trail.size
            nodes = trail.add(nodes.gather(1, parents), tokens, shares)

            # Extensions count in order until `width` of them continue.
            continues = (scores > -torch.inf) & (tokens != self.eos)
            counts = (continues.cumsum(1) - continues.long() < width) & (scores > -torch.inf)
            continues &= counts

            report = torch.stack([scores, counts, continues], dim=2).cpu()  # the step's one host read
            if not (report < torch.inf).all():
                raise self._ensemble.blame(proposal)
            numbers = count(first_node)
            staying = []
            for position, extensions in enumerate(report.tolist()):
                tips = [(Tip(score, length, next(numbers), not on), kept) for score, kept, on in extensions]
                if self._advance(searching[position], [tip for tip, kept in tips if kept]):
                    staying.append(position)
            if not staying:
                break

            # Unused rows copy the first, so that scorers only ever see hypotheses that are possible.
            order = (~continues).byte().argsort(dim=1, stable=True)[:, :width]
            used = continues.gather(1, order)
            order = torch.where(used, order, order[:, :1])
            stay = slice(None) if len(staying) == len(searching) else staying
            if keep:
                keep(order, stay)
            scores = scores.gather(1, order).masked_fill(~used, -torch.inf)[stay]
            nodes, rows, tokens = (values.gather(1, order)[stay] for values in (nodes, rows, tokens))
            searching = [searching[position] for position in staying]
            min_lens = min_lens[rows.flatten()]
            advanced = torch.ones(rows.numel(), dtype=torch.bool, device=rows.device)
            states = self._ensemble.select_state(
                states, Selection(rows.flatten(), tokens.flatten(), advanced, staying)
            )

        if traces is not None:
            traces += (self._trace(utterance, trail, encoded) for utterance in everyone)
        return [self._nbest(utterance.results, trail, encoded, self.nbest or width) for utterance in everyone]

    def _start(self, index: int, frames: int, prompt_len: int) -> Progress:
        limits = [
            self.max_len,
            None if self.max_len_ratio is None else int(self.max_len_ratio * frames) + self.max_len_extra,
            None if self.context is None else self.context - prompt_len,
        ]
        max_len = min((limit for limit in limits if limit is not None), default=frames)
        return Progress(index, max(self.min_len, int(self.min_len_ratio * frames)), max(1, max_len))

    def _advance(self, utterance: Progress, tips: list[Tip]) -> bool:
        """Records a step's extensions, and says whether the utterance searches on."""
        if not tips and not utterance.results:  # every token is forbidden
            utterance.results = utterance.live
            return False
        if utterance.history is not None:
            utterance.history.append(tips)
        utterance.results += [tip for tip in tips if tip.ended]
        utterance.live = [tip for tip in tips if not tip.ended]
        if not utterance.live or self._is_settled(utterance):
            return False
        if utterance.live[0].length >= utterance.max_len:
            utterance.results += utterance.live
            return False
        return True

    def _rank_score(self, tip: Tip) -> float:
        return rank_score(tip.score, tip.length, self.length_penalty)

    def _trace(self, utterance: Progress, trail: Trail, encoded: Encoded) -> Trace:
        def branch(tip: Tip) -> Branch:
            return Branch(tuple(trail.read(tip.node, 0)[0]), tip.score, tip.ended)

        best = branch(max(utterance.results, key=self._rank_score)).tokens
        return Trace([list(map(branch, tips)) for tips in utterance.history or ()], best, encoded.vocabulary)

    def _nbest(self, tips: list[Tip], trail: Trail, encoded: Encoded, size: int) -> list[Hypothesis]:
        distinct: dict[tuple[int, ...], Hypothesis] = {}
        for tip in sorted(tips, key=self._rank_score, reverse=True):
            tokens, values = trail.read(tip.node, len(self._ensemble.scorers))
            shares = dict(zip(self._ensemble.scorers, values.T.tolist(), strict=True))
            tokens = tokens[:-1] if tip.ended else tokens
            hypothesis = Hypothesis(
                text=encoded.vocabulary.decode(tokens) if encoded.vocabulary else "",
                tokens=tokens,
                score=tip.score,
                rank_score=self._rank_score(tip),
                scores={name: sum(per_token, 0.0) for name, per_token in shares.items()},
                token_scores=shares,
                cut_off=not tip.ended,
            )
            distinct.setdefault(tuple(tokens), hypothesis)
            if len(distinct) == size:
                break
        return list(distinct.values())
