"""The interface between searches and scorers.

Axes: B utterances, K hypotheses an utterance, N = B * K rows (utterance by utterance),
V tokens, C candidates a row, T encoder frames, D features.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import torch
from torch import Tensor

from speechkit.text.vocabulary import Vocabulary
from speechkit.transcript import Seconds

State = TypeVar("State")
Item = TypeVar("Item")


@dataclass(frozen=True)
class Encoded:
    """Everything a scorer may know about a batch of utterances."""

    output: Tensor  # [B, T, D]
    lengths: Tensor  # [B] frames of `output` that hold each utterance
    waveforms: Sequence[Tensor] | None = None  # B of [samples] at 16 kHz, unpadded
    prompts: Sequence[Sequence[int]] | None = None  # tokens before the first choice; by default [sos]
    hotwords: Sequence[Collection[str]] | None = None  # a mapping gives each phrase a weight
    vocabulary: Vocabulary | None = None
    frame_duration: Seconds = 1.0  # so that times count frames where it is not given
    names: Sequence[str] | None = None  # each recording's id in a dataset, or else its path
    languages: Sequence[str] | None = None  # codes, of the text; by default English
    second: "Encoded | None" = None  # the same utterances through the model that the option `ctc` names

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def device(self) -> torch.device:
        return self.output.device

    @property
    def real_frames(self) -> Tensor:
        """[B, T], false at padding."""
        return torch.arange(self.output.shape[1], device=self.device) < self.lengths[:, None]

    def take(self, utterances: Sequence[int]) -> Self:
        """The batch of just these utterances."""

        def pick(items: Sequence[Item] | None) -> list[Item] | None:
            return None if items is None else [items[index] for index in utterances]

        return replace(
            self,
            output=self.output[list(utterances)],
            lengths=self.lengths[list(utterances)],
            waveforms=pick(self.waveforms),
            prompts=pick(self.prompts),
            hotwords=pick(self.hotwords),
            names=pick(self.names),
            languages=pick(self.languages),
            second=None if self.second is None else self.second.take(utterances),
        )


@dataclass(frozen=True)
class Selection:
    """The rows that survive a step. Every utterance has the same number, which may change between steps."""

    parents: Tensor  # [N] the row of the previous state that each continues
    tokens: Tensor  # [N] the token that each chose; a valid id with no meaning where not `advanced`
    advanced: Tensor  # [N] False where a row took no token (a blank, a CTC repeat) and equals its parent
    utterances: Sequence[int]  # the B utterances that stay, as rising positions in the previous batch

    def commit(self, stepped: Tensor, previous: Tensor) -> Tensor:
        """Rows of `stepped` [N, ...] that advanced, and for the others their parent's row of `previous`."""
        advanced = self.advanced.view(-1, *[1] * (stepped.dim() - 1))
        return torch.where(advanced, stepped, previous[self.parents])

    def step_rows(
        self, step: Callable[..., Sequence[Tensor]], previous: Sequence[Tensor], where: Tensor | None = None
    ) -> list[Tensor]:
        """Commits a network's `step(tokens, *hidden) -> (output, *hidden)` on `previous`, the same tuple.

        Rows step `where` [N] is true, by default where they advanced. On a CPU the others cost nothing.
        """
        where = self.advanced if where is None else where
        if not where.is_cpu:
            stepped = step(self.tokens, *(values[self.parents] for values in previous[1:]))
            return [
                replace(self, advanced=where).commit(*pair) for pair in zip(stepped, previous, strict=True)
            ]
        kept, rows = [values.index_select(0, self.parents) for values in previous], where.nonzero()[:, 0]
        if len(rows) == len(where):
            return list(step(self.tokens, *kept[1:]))
        if len(rows):
            stepped = step(self.tokens[rows], *(values.index_select(0, rows) for values in kept[1:]))
            for values, new in zip(kept, stepped, strict=True):
                values.index_copy_(0, rows, new)
        return kept


class ScorerInterface(ABC, Generic[State]):
    """Scores the next token of every hypothesis in a batch.

    A state is a value: neither `score` nor `select_state` changes what the state it is given stands for.
    `speechkit.testing.check_scorer` tests an implementation.
    """

    costly: bool = False
    """Whether to score only the candidates that the other scorers rank highest."""
    bonus: bool = False
    """Whether its scores are rewards, not log-probabilities that make every token cost something."""
    ragged: bool = False
    """Whether its rows may come in any order and number, which spares a vocabulary bridge the padding."""

    @abstractmethod
    def init_state(self, encoded: Encoded) -> State:
        """The state of one empty hypothesis an utterance, so B rows."""

    @abstractmethod
    def score(self, state: State, candidates: Tensor | None) -> Tensor:
        """Log-domain scores of each next token: [N, V], or [N, 1] where all tokens score alike.

        The end of the sentence is a column like any other, and -inf forbids a token.
        Only a costly scorer is ever given `candidates` [N, C], and then returns their scores, [N, C].
        """

    @abstractmethod
    def select_state(self, state: State, selection: Selection) -> State:
        """The state of the surviving rows, each after its token."""
