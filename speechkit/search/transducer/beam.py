"""Beam search: the networks and scorers run on the whole batch, and each `Lattice` keeps its own books.

Axes: B utterances still searching, K prefixes an utterance, N = B * K rows, P pending (prefix, frame) pairs,
V labels, E extensions an utterance, S scorers.
"""

import math
from copy import copy
from dataclasses import dataclass, field
from itertools import repeat
from typing import Self

import torch
from torch import Tensor

from speechkit.cancellation import check_cancelled
from speechkit.scorers.interface import Encoded, Selection
from speechkit.search.ensemble import States
from speechkit.search.frames import FrameSearch, Path
from speechkit.search.live import TokenTest
from speechkit.search.pruning import best_columns
from speechkit.search.transducer.lattice import Extension, Heard, Lattice, Rules, log
from speechkit.search.transducer.networks import OPEN_END, Networks, check_finite

_LEADERS = 2


@dataclass
class _Pending:
    """What a step has to evaluate."""

    width: int
    frames: list[list[int]] = field(default_factory=list)  # N of each row's
    leaders: list[int] = field(default_factory=list)  # [N * _LEADERS] each row's likeliest pairs
    scores: list[float] = field(default_factory=list)  # [N * _LEADERS] theirs, with the scorers' sum
    rows: list[int] = field(default_factory=list)  # [P]
    places: list[int] = field(default_factory=list)  # [P] among the batch's frames

    def add(self, lattice: Lattice, offset: int) -> bool:
        """Adds the K rows of an utterance, and says whether anything waits in them."""
        held = len(self.rows)
        for prefix in [*lattice.prefixes, *[None] * (self.width - len(lattice.prefixes))]:
            waiting = lattice.pending(prefix) if prefix else {}
            frames = sorted(waiting, key=waiting.__getitem__, reverse=True)
            for rank in range(_LEADERS):
                leads = prefix and rank < len(frames)
                self.leaders.append(len(self.rows) + rank if leads else 0)
                self.scores.append(
                    log(waiting[frames[rank]]) + prefix.fused if prefix and leads else -math.inf
                )
            self.rows += [len(self.frames)] * len(frames)
            self.places += [offset + frame for frame in frames]
            self.frames.append(frames)
        return len(self.rows) > held


class TransducerBeam:
    def __init__(
        self, search: FrameSearch, networks: Networks, encoded: Encoded, rules: Rules, blank_weight: float
    ) -> None:
        self._search, self._blank_weight = search, blank_weight
        self._lattices = [
            Lattice(index, length, search.blank, rules)
            for index, length in enumerate(encoded.lengths.tolist())
        ]
        self._states, self._end = search.start_scorers(encoded)
        self.prediction = networks.start(len(encoded))

    def extend(self, length: int) -> None:
        """Lets a batch of one utterance run on, up to `length` frames."""
        self._lattices[0].length, self._lattices[0].end = length, OPEN_END

    def copy(self) -> Self:
        other = copy(self)
        other._lattices = list(map(copy, self._lattices))
        return other

    def keep(self, test: TokenTest) -> None:
        self._lattices[0].keep(test)

    def run(self, networks: Networks) -> list[list[Path]]:
        search, ensemble, device = self._search, self._search.ensemble, networks.frames.device
        lattices, states, prediction = self._lattices, self._states, self.prediction
        paths: dict[int, list[Path]] = {}
        width = len(lattices[0].prefixes)
        while True:
            check_cancelled()
            pending = _Pending(width)
            waits = [pending.add(lattice, networks.offsets[lattice.index]) for lattice in lattices]
            if not all(waits):
                endings = ensemble.score_end(states, len(lattices) * width, self._end, device).tolist()
                for position, lattice in enumerate(lattices):
                    if not waits[position]:
                        paths[lattice.index] = lattice.paths(
                            endings[position * width : (position + 1) * width]
                        )
            staying = [position for position, waiting in enumerate(waits) if waiting]
            if not staying:
                self._states, self.prediction = states, prediction
                return [paths[index] for index in range(len(paths))]

            heard, extensions = _evaluate(
                search, networks, prediction.output, states, pending, lattices, self._blank_weight
            )
            for position in staying:
                lattices[position].step(
                    heard[position * width : (position + 1) * width], extensions[position]
                )
            lattices = [lattices[position] for position in staying]

            # Unused rows copy the first, so that scorers only ever see hypotheses that are possible.
            firsts, width = (
                [position * width for position in staying],
                max(len(it.prefixes) for it in lattices),
            )
            survivors = [
                (first + prefix.row, prefix.key[1], prefix.advanced)
                for first, lattice in zip(firsts, lattices, strict=True)
                for prefix in lattice.prefixes + lattice.prefixes[:1] * (width - len(lattice.prefixes))
            ]
            parents, tokens, advanced = torch.tensor(list(zip(*survivors, strict=True)), device=device)
            emitting = [row for row, survivor in enumerate(survivors) if survivor[2]]
            prediction = networks.advance(networks.take(prediction, parents), tokens, emitting)
            if ensemble.scorers:
                states = ensemble.select_state(states, Selection(parents, tokens, advanced.bool(), staying))


def _evaluate(
    search: FrameSearch,
    networks: Networks,
    predictions: Tensor,
    states: States,
    pending: _Pending,
    lattices: list[Lattice],
    blank_weight: float,
) -> tuple[list[dict[int, Heard]], list[list[Extension]]]:
    """What each row hears at its frames, and each utterance's best extensions."""
    ensemble, device, blank = search.ensemble, predictions.device, search.blank
    positions = [row // pending.width for row in pending.rows]
    rows, places, utterances = torch.tensor([pending.rows, pending.places, positions], device=device)
    log_probs, durations, checksums = networks.listen(places, predictions.index_select(0, rows))
    by_pair = [checksums[:, None], log_probs[:, blank, None] * (1 + blank_weight), durations]
    log_probs[:, blank] = -torch.inf
    gains = log_probs.logsumexp(1, keepdim=True) * blank_weight if blank_weight else None

    # A row's likeliest frames pick its candidates, which the lattice then weighs over all its frames.
    leaders = torch.tensor(pending.leaders, device=device)
    scores = torch.tensor(pending.scores, device=device)[:, None]
    scores = scores if gains is None else scores + gains[leaders]
    by_leader = log_probs.index_select(0, leaders).add_(scores).unflatten(0, (-1, _LEADERS))
    proposal = ensemble.extend(states, by_leader.amax(1), blank, search.pre_beam)
    # Up to K of the best may lead to prefixes that are in the beam already.
    totals = proposal.total.view(len(lattices), -1)
    best = best_columns(totals, 2 * lattices[0].rules.beam_size)  # [B, E]
    chosen = best + torch.arange(0, totals.numel(), totals.shape[1], device=device)[:, None]
    tokens = proposal.tokens.take(chosen)
    by_extension = [best, tokens, *(part.take(chosen) for part in (proposal.total, *proposal.shares))]
    by_pair.append(log_probs.gather(1, tokens.index_select(0, utterances)))

    split = 2 + durations.shape[1]
    reports = zip(torch.cat(by_pair, dim=1).tolist(), positions, strict=True)
    all_gains = repeat(0.0) if gains is None else gains.flatten().tolist()
    pairs = []
    for (report, position), gain in zip(reports, all_gains, strict=False):
        check_finite(report[0], lattices[position].index)
        pairs.append(Heard(math.exp(report[1]), list(map(math.exp, report[2:split])), gain, report[split:]))
    in_order = iter(pairs)
    heard = [dict(zip(frames, in_order, strict=False)) for frames in pending.frames]

    extensions = []
    for columns, best_tokens, best_totals, *shares in zip(
        *(part.tolist() for part in by_extension), strict=True
    ):
        if not best_totals[0] < math.inf:
            raise ensemble.blame(proposal)
        listed = zip(columns, best_tokens, best_totals, *shares, strict=True)
        extensions.append(
            [
                Extension(column // proposal.total.shape[1], token, own, ensemble.weigh(own))
                for column, token, total, *own in listed
                if total > -math.inf
            ]
        )
    return heard, extensions
