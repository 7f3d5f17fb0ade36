"""CTC's beam: distinct token sequences, each with the sum over its alignments.

Axes: B utterances still searching, K prefixes an utterance, N = B * K rows, V labels, S scorers.
"""

import math
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple, Self

import torch
from torch import Tensor

from speechkit.cancellation import check_cancelled
from speechkit.scorers.interface import Encoded, Selection
from speechkit.scorers.ngram.table import MULTIPLIER
from speechkit.search.frames import MARK_SIZE, FrameSearch, Path
from speechkit.search.live import TokenTest
from speechkit.search.pruning import best_columns
from speechkit.search.trail import ROOT, Trail

_EMPTY_KEY, _UNUSED_KEY, _NO_PARENT = 1, -1, -2


class _Rows(NamedTuple):
    """[N] each, except `shares`. An unused row has no probability, and keys that match nothing."""

    in_blank: Tensor  # the log-probability of the alignments that end in a blank
    in_token: Tensor  # and of those that end in the last token
    fused: Tensor  # the scorers' weighted sum
    last: Tensor  # the last token; the blank for the empty prefix
    shares: Tensor  # [N, S] the scorers' for that token
    keys: Tensor  # a hash of the tokens
    parent_keys: Tensor  # and of all but the last
    nodes: Tensor

    def take(self, rows: Tensor) -> "_Rows":
        return _Rows(*(values.index_select(0, rows) for values in self))


class PrefixBeam:
    """Starts with each utterance's empty prefix at `scores` [B]. `step` until all `finish`."""

    def __init__(self, search: FrameSearch, encoded: Encoded, scores: Tensor) -> None:
        self._search, self._ensemble = search, search.ensemble
        self._states, self._end = search.start_scorers(encoded)
        self._weights = scores.new_tensor(self._ensemble.weight_list)
        self._trail = Trail()
        self._finished: dict[int, tuple[Tensor, Tensor]] = {}
        self.utterances = list(range(len(encoded)))
        """Those still searching, by their place in `encoded`."""
        blanks = torch.full_like(scores, search.blank, dtype=torch.long)
        self._rows = _Rows(
            in_blank=scores,
            in_token=torch.full_like(scores, -torch.inf),
            fused=torch.zeros_like(scores),
            last=blanks,
            shares=scores.new_zeros(len(scores), len(self._weights)),
            keys=torch.full_like(blanks, _EMPTY_KEY),
            parent_keys=torch.full_like(blanks, _NO_PARENT),
            nodes=torch.full_like(blanks, ROOT),
        )

    def step(self, log_probs: Tensor, frames: Tensor, blank_follows: Tensor) -> None:
        """Takes in `log_probs` [B, V] of `frames` [B] and, where `blank_follows` [B], a certain blank."""
        check_cancelled()
        blank, batch = self._search.blank, len(frames)
        firsts = torch.arange(0, len(self._rows.last), len(self._rows.last) // batch, device=frames.device)[
            :, None
        ]
        stayed, grown, sources, realigned = self._extend(log_probs, firsts)

        scores = grown + stayed.fused[:, None] if self._ensemble.scorers else grown
        proposal = self._ensemble.extend(self._states, scores, blank, self._search.pre_beam)
        candidates = proposal.total.shape[1]
        best = best_columns(proposal.total.view(batch, -1), self._search.beam_size or 1)  # [B, K]
        chosen = best.add(firsts, alpha=candidates).flatten()  # places in [N * candidates]
        parents, tokens = chosen // candidates, proposal.tokens.take(chosen)
        unused = proposal.total.take(chosen) == -torch.inf
        advanced = (tokens != blank) & ~unused

        old = stayed.take(parents)
        last, shares, fused = torch.where(advanced, tokens, old.last), old.shares, old.fused
        if self._ensemble.scorers:
            proposed = torch.stack([share.take(chosen) for share in proposal.shares], dim=1)
            shares = torch.where(advanced[:, None], proposed, shares)
            fused = torch.where(advanced, fused + (shares * self._weights).sum(1), fused)
            self._states = self._ensemble.select_state(
                self._states, Selection(parents, last, advanced, range(batch))
            )

        in_blank = old.in_blank.masked_fill(advanced | unused, -torch.inf)
        in_token = torch.where(advanced, grown[parents, tokens], old.in_token).masked_fill_(
            unused, -torch.inf
        )
        settles = blank_follows[:, None].expand_as(best).flatten()
        heard = log_probs.gather(1, last.view_as(best))
        times = torch.stack([frames[:, None].expand_as(best), torch.ones_like(heard), heard], dim=2)
        before = stayed.nodes[torch.where(advanced, parents, sources[parents])]
        nodes = self._trail.add(before, last, torch.cat([times.flatten(0, 1), shares], dim=1))
        self._rows = _Rows(
            in_blank=torch.where(settles, in_blank.logaddexp(in_token), in_blank),
            in_token=in_token.masked_fill(settles, -torch.inf),
            fused=fused,
            last=last,
            shares=shares,
            keys=torch.where(advanced, tokens.add(old.keys, alpha=MULTIPLIER), old.keys).masked_fill_(
                unused, _UNUSED_KEY
            ),
            parent_keys=torch.where(advanced, old.keys, old.parent_keys).masked_fill_(unused, _NO_PARENT),
            nodes=torch.where(advanced | realigned[parents], nodes, old.nodes),
        )

    def _extend(self, log_probs: Tensor, firsts: Tensor) -> tuple[_Rows, Tensor, Tensor, Tensor]:
        """The rows after a frame in which they take no token, and their log-probabilities [N, V] after each
        token, with that of taking none in the blank's column.

        An extension that is in the beam already goes into that row. Also returns the row [N] that each row
        extends, and whether [N] most of its probability now came from there, so that its times should too.
        """
        rows, blank, by_utterance = self._rows, self._search.blank, (len(firsts), -1)
        total = rows.in_blank.logaddexp(rows.in_token).view(by_utterance)
        repeat = log_probs.gather(1, rows.last.view(by_utterance)).flatten()
        in_blank, in_token = (total + log_probs[:, blank, None]).flatten(), rows.in_token + repeat
        grown = (total[:, :, None] + log_probs[:, None]).flatten(0, 1)
        grown.scatter_(
            1, rows.last[:, None], (rows.in_blank + repeat)[:, None]
        )  # a double needs a blank between
        grown[:, blank] = -torch.inf

        links = rows.parent_keys.view(*by_utterance, 1) == rows.keys.view(by_utterance)[:, None]
        linked, sources = links.max(2)
        sources = (sources + firsts).flatten()
        places = torch.where(linked.flatten(), rows.last, blank).add_(sources, alpha=grown.shape[1])
        inflow, kept = grown.take(places), in_blank.logaddexp(in_token)
        grown.view(-1).index_fill_(0, places, -torch.inf)
        grown[:, blank] = kept.logaddexp(inflow)
        return (
            rows._replace(in_blank=in_blank, in_token=in_token.logaddexp(inflow)),
            grown,
            sources,
            inflow > kept,
        )

    def copy(self) -> Self:
        other = copy(self)
        other._trail, other._finished = self._trail.copy(), {}
        return other

    def keep(self, test: TokenTest) -> None:
        """Leaves unused the rows whose tokens fail `test`."""
        rows, width = self._rows, MARK_SIZE + len(self._weights)
        failed = [not test(self._trail.read(node, width)[0]) for node in rows.nodes.tolist()]
        unused = torch.tensor(failed, device=rows.nodes.device)
        self._rows = rows._replace(
            in_blank=rows.in_blank.masked_fill(unused, -torch.inf),
            in_token=rows.in_token.masked_fill(unused, -torch.inf),
            keys=rows.keys.masked_fill(unused, _UNUSED_KEY),
            parent_keys=rows.parent_keys.masked_fill(unused, _NO_PARENT),
        )

    def record(self, done: Sequence[bool]) -> None:
        """Notes for `paths` how the utterances where `done` is true would end here."""
        rows, by_utterance = self._rows, (len(done), -1)
        endings = self._ensemble.score_end(self._states, len(rows.last), self._end, rows.last.device)
        acoustic = rows.in_blank.logaddexp(rows.in_token)
        outcomes = torch.cat([torch.stack([acoustic, rows.fused], dim=1), endings], dim=1)
        nodes, outcomes = rows.nodes.view(by_utterance), outcomes.unflatten(0, by_utterance)
        for position, utterance in enumerate(self.utterances):
            if done[position]:
                self._finished[utterance] = (nodes[position], outcomes[position])

    def finish(self, done: Sequence[bool]) -> list[int]:
        """Ends the utterances where `done` is true, and returns the positions of the others."""
        self.record(done)
        rows, by_utterance = self._rows, (len(done), -1)
        staying = [position for position, ends in enumerate(done) if not ends]
        self.utterances = [self.utterances[position] for position in staying]
        if staying:
            kept = torch.arange(len(rows.last), device=rows.last.device).view(by_utterance)[staying].flatten()
            self._rows = rows.take(kept)
            selection = Selection(kept, self._rows.last, torch.zeros_like(kept, dtype=torch.bool), staying)
            self._states = self._ensemble.select_state(self._states, selection)
        return staying

    def paths(self, utterance: int, every: bool = False) -> list[Path]:
        """The prefixes of a finished utterance that can make its n-best list, or `every` one."""
        nodes, outcomes = (values.tolist() for values in self._finished[utterance])
        used = [row for row, outcome in enumerate(outcomes) if outcome[0] != -torch.inf] or [0]
        scores = [acoustic + fused + self._ensemble.weigh(ending) for acoustic, fused, *ending in outcomes]
        if not every and self._search.length_penalty == 0 and all(math.isfinite(scores[row]) for row in used):
            used = sorted(used, key=lambda row: -scores[row])[: self._search.nbest]  # reading one is slow
        paths = []
        for row in used:
            tokens, marks = self._trail.read(nodes[row], MARK_SIZE + len(self._weights))
            paths.append(Path(tokens, marks.T.tolist(), outcomes[row][0], outcomes[row][2:]))
        return paths
