"""The networks of a transducer, as its searches see them.

Axes: M frames of a batch, N rows, D encoder features, J joint features, V labels with the blank.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from speechkit.errors import DecodingError

PredictorState = tuple[Tensor, ...]
OPEN_END = 2**62
"""The last frame of an utterance that is still being spoken."""


class Predictor(Protocol):
    """A prediction network. Its first token is the blank, and it never sees another."""

    @property
    def row_axes(self) -> Sequence[int]:
        """The axis that holds the rows, for each tensor of the state."""

    def init_state(self, rows: int) -> PredictorState:
        """The state before any token."""

    def step(self, tokens: Tensor, state: PredictorState) -> tuple[Tensor, PredictorState]:
        """What the joint takes [N, ...] after `tokens` [N], and a new state. `state` is left as it is."""


class Joint(Protocol):
    def project(self, output: Tensor) -> Tensor:
        """The work that each encoder frame needs once: [M, D] -> [M, J]."""

    def logits(self, frames: Tensor, predictions: Tensor) -> Tensor:
        """[N, J] and [N, ...] -> [N, V + durations]."""


class Prediction(NamedTuple):
    output: Tensor  # [N, ...]
    state: PredictorState


@dataclass(frozen=True)
class Networks:
    """Runs a predictor and a joint on rows of one batch."""

    predictor: Predictor
    joint: Joint
    frames: Tensor  # [M, J] utterance after utterance
    offsets: Sequence[int]  # of each utterance among them
    blank: int
    duration_columns: int
    durations: Sequence[int]
    """(0,) for RNN-T, and where the joint's durations are ignored."""

    def start(self, rows: int) -> Prediction:
        blanks = torch.full((rows,), self.blank, device=self.frames.device)
        return Prediction(*self.predictor.step(blanks, self.predictor.init_state(rows)))

    def listen(self, places: Tensor, predictions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """At `places` [N] of `frames`: log-probabilities of labels [N, V] and of durations, and a
        checksum [N] for `check_finite`."""
        logits = self.joint.logits(self.frames.index_select(0, places), predictions)
        labels = logits.shape[1] - self.duration_columns
        if not 0 <= self.blank < labels:
            raise DecodingError(f"blank={self.blank}, but the joint gives labels 0 to {labels - 1}")
        timed = len(self.durations) == self.duration_columns
        durations = (
            logits[:, labels:].float() if timed else logits.new_zeros(len(logits), 1, dtype=torch.float32)
        )
        checksums = logits.sum(1, dtype=torch.float32 if logits.dtype == torch.float16 else None).float()
        return logits[:, :labels].log_softmax(1, torch.float32), durations.log_softmax(1), checksums

    def take(self, prediction: Prediction, rows: Tensor) -> Prediction:
        state = zip(prediction.state, self.predictor.row_axes, strict=True)
        return Prediction(
            prediction.output.index_select(0, rows),
            tuple(tensor.index_select(axis, rows) for tensor, axis in state),
        )

    def advance(self, prediction: Prediction, tokens: Tensor, rows: Sequence[int]) -> Prediction:
        """Feeds `rows` their `tokens` [N]. The other rows keep their output and state, and cost nothing."""
        if len(rows) == len(tokens):
            return Prediction(*self.predictor.step(tokens, prediction.state))
        if not rows:
            return prediction
        index = torch.tensor(rows, device=tokens.device)
        output, state = self.predictor.step(tokens[index], self.take(prediction, index).state)
        pairs = zip(prediction.state, state, self.predictor.row_axes, strict=True)
        return Prediction(
            prediction.output.index_copy(0, index, output),
            tuple(old.index_copy(axis, index, new) for old, new, axis in pairs),
        )


def check_finite(checksum: float, utterance: int) -> None:
    if checksum - checksum != 0:
        raise DecodingError(f"the joint's logits for utterance {utterance} hold NaN or infinity")
