"""Greedy decoding by label looping: every utterance walks to its next token, then all are fed theirs.

Axes: N utterances still walking, V labels.
"""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from speechkit.cancellation import check_cancelled
from speechkit.scorers.interface import Encoded, Selection
from speechkit.search.ensemble import States
from speechkit.search.frames import FrameSearch, Path
from speechkit.search.live import TokenTest
from speechkit.search.pruning import best_columns
from speechkit.search.transducer.networks import OPEN_END, Networks, check_finite


class _Choice(NamedTuple):
    label: int
    log_prob: float
    duration: int
    duration_log_prob: float
    shares: tuple[float, ...] = ()


@dataclass
class _Walk:
    """One utterance's way through its frames."""

    index: int
    offset: int  # of its first frame among the batch's
    length: int  # the frames that it has so far
    end: int  # and will have
    max_symbols: int
    frame: int = 0
    symbols: int = 0  # tokens on this frame
    acoustic: float = 0.0
    tokens: list[int] = field(default_factory=list)
    marks: list[tuple[float, ...]] = field(default_factory=list)

    def take(self, choice: _Choice, is_blank: bool) -> None:
        self.acoustic += choice.log_prob + choice.duration_log_prob
        if not is_blank:
            self.tokens.append(choice.label)
            frames = min(choice.duration, self.end - self.frame)
            self.marks.append((self.frame, frames, choice.log_prob, *choice.shares))
            self.symbols += 1
        if is_blank or choice.duration or self.symbols == self.max_symbols:
            self.frame += max(choice.duration, 1)
            self.symbols = 0


class LabelLoop:
    """The model alone decides between blank and token; scorers have a say in which token."""

    def __init__(self, search: FrameSearch, networks: Networks, encoded: Encoded, max_symbols: int) -> None:
        self._search = search
        self._walks = [
            _Walk(index, networks.offsets[index], length, length, max_symbols)
            for index, length in enumerate(encoded.lengths.tolist())
        ]
        self._states, self._end = search.start_scorers(encoded)
        self.prediction = networks.start(len(encoded))

    def extend(self, length: int) -> None:
        """Lets a batch of one utterance run on, up to `length` frames."""
        self._walks[0].length, self._walks[0].end = length, OPEN_END

    def copy(self) -> Self:
        other = copy(self)
        other._walks = [replace(it, tokens=list(it.tokens), marks=list(it.marks)) for it in self._walks]
        return other

    def keep(self, test: TokenTest) -> None:
        """There is only the one hypothesis."""

    def run(self, networks: Networks) -> list[list[Path]]:
        ensemble, device, blank = self._search.ensemble, networks.frames.device, self._search.blank
        walks, states, prediction = self._walks, self._states, self.prediction
        paths: dict[int, Path] = {}
        while True:
            choices, log_probs = _find_tokens(networks, walks, prediction.output, bool(ensemble.scorers))
            staying = [row for row, walk in enumerate(walks) if walk.frame < walk.length]
            if len(staying) < len(walks):
                endings = ensemble.score_end(states, len(walks), self._end, device).tolist()
                for walk, ending in zip(walks, endings, strict=True):
                    if walk.frame >= walk.length:
                        marks = list(zip(*walk.marks, strict=True))
                        paths[walk.index] = Path(list(walk.tokens), marks, walk.acoustic, ending)
                if not staying:
                    self._states, self.prediction = states, prediction
                    return [[paths[index]] for index in range(len(paths))]
                prediction = networks.take(prediction, torch.tensor(staying, device=device))
            if log_probs is not None:
                choices = _choose_with_scorers(self._search, states, choices, log_probs)

            for row, choice in choices.items():
                walks[row].take(choice, choice.label == blank)
            walks = [walks[row] for row in staying]
            labels = [choices[row].label if row in choices else blank for row in staying]
            tokens = torch.tensor(labels, device=device)
            emitting = [row for row, label in enumerate(labels) if label != blank]
            prediction = networks.advance(prediction, tokens, emitting)
            if ensemble.scorers:
                selection = Selection(torch.tensor(staying, device=device), tokens, tokens != blank, staying)
                states = ensemble.select_state(states, selection)


def _find_tokens(
    networks: Networks, walks: list[_Walk], predictions: Tensor, keep_log_probs: bool
) -> tuple[dict[int, _Choice], Tensor | None]:
    """Takes blanks until most rows meet a token or their end. Returns those tokens by row, not yet taken,
    and on request the log-probabilities [N, V] where each row stopped."""
    choices: dict[int, _Choice] = {}
    kept = None
    seeking = [row for row, walk in enumerate(walks) if walk.frame < walk.length]
    # A call of the joint for a few stragglers costs nearly as much as one for all, so they wait for that.
    while len(seeking) * 2 > len(choices):
        check_cancelled()
        places = [walks[row].offset + walks[row].frame for row in seeking]
        rows, at = torch.tensor([seeking, places], device=predictions.device)
        log_probs, durations, checksums = networks.listen(at, predictions.index_select(0, rows))
        if keep_log_probs:
            kept = log_probs.new_zeros(len(walks), log_probs.shape[1]) if kept is None else kept
            kept.index_copy_(0, rows, log_probs)
        report = torch.stack([*log_probs.max(1), *durations.max(1), checksums], dim=1)
        for row, (log_prob, label, duration_log_prob, column, checksum) in zip(
            seeking, report.tolist(), strict=True
        ):
            check_finite(checksum, walks[row].index)
            choice = _Choice(int(label), log_prob, networks.durations[int(column)], duration_log_prob)
            if choice.label == networks.blank:
                walks[row].take(choice, is_blank=True)
            else:
                choices[row] = choice
        seeking = [row for row in seeking if row not in choices and walks[row].frame < walks[row].length]
    return choices, kept


def _choose_with_scorers(
    search: FrameSearch, states: States, choices: dict[int, _Choice], log_probs: Tensor
) -> dict[int, _Choice]:
    tokens_only = log_probs.clone()
    tokens_only[:, search.blank] = torch.finfo().min  # chosen only where scorers forbid every token
    proposal = search.ensemble.extend(states, tokens_only, search.blank, search.pre_beam)
    best = best_columns(proposal.total, 1)
    labels = proposal.tokens.gather(1, best)
    columns = [labels, log_probs.gather(1, labels), *(share.gather(1, best) for share in proposal.shares)]
    report = torch.cat(columns, dim=1).tolist()
    return {
        row: choice._replace(
            label=int(report[row][0]), log_prob=report[row][1], shares=tuple(report[row][2:])
        )
        for row, choice in choices.items()
    }
