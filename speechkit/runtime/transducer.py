"""A transducer's networks as packages, in any of their three forms. Each call takes one row.

Axes: N rows, V labels with the blank.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from speechkit.runtime.package import Bundle, Function
from speechkit.search.transducer import Joint, Predictor, PredictorState


class Names(NamedTuple):
    """Of inputs and outputs, as existing apps have them."""

    token: tuple[str, ...]
    state: tuple[str, str]
    next_state: tuple[str, str]
    prediction: str  # as it comes out
    predicted: str  # and as it goes into the joint
    frame: str
    logits: str


LSTM_NAMES = Names(
    ("targets", "target_length"),
    ("h_in", "c_in"),
    ("h_out", "c_out"),
    "decoder",
    "decoder_step",
    "encoder_step",
    "logits",
)
KDA_NAMES = Names(
    ("x",), ("memory", "conv"), ("next_state", "next_conv"), "prediction", "prediction", "encoder", "output"
)
DECISION = ("token_id", "token_prob", "duration")
EMBEDDING_FILE = "embedding.safetensors"

_NEVER = -1e4
_PENDING_STATES = 1024


def load_networks(bundle: Bundle) -> tuple[Predictor, Joint]:
    """The form is told from the packages' outputs."""
    functions = [own[0] for own in bundle.packages.values()]
    for names in (LSTM_NAMES, KDA_NAMES):
        stepping = next((it for it in functions if names.next_state[0] in it.outputs), None)
        joint = next(
            (
                it
                for it in functions
                if it.outputs.keys() & {names.logits, "token_id"} and names.frame in it.inputs
            ),
            None,
        )
        if not (stepping and joint):
            continue
        if "token_id" not in joint.outputs:
            width = bundle.manifest.labels + len(bundle.manifest.durations)
            if math.prod(joint.outputs[names.logits].shape) != width:
                raise bundle.error(f"its joint does not give {width} logits, for its labels and durations")
        if stepping is joint:
            return (fused := _Fused(bundle, joint, names)), fused
        return _Split(bundle, stepping, names), (DecisionJoint if "token_id" in joint.outputs else _Joint)(
            bundle, joint, names
        )
    raise bundle.error("its packages hold no prediction network and joint of a known form")


class _Stepping:
    """A row's state is flat."""

    row_axes = (0,)

    def __init__(self, bundle: Bundle, function: Function, names: Names) -> None:
        self._function, self._names = function, names
        self._sizes = [math.prod(function.inputs[name].shape) for name in names.state]
        try:
            self._embedding = (
                load_file(bundle.folder / EMBEDDING_FILE)["weight"] if names is KDA_NAMES else None
            )
        except (OSError, SafetensorError, KeyError) as error:
            raise bundle.error(f"cannot read its {EMBEDDING_FILE}") from error

    def _call(self, token: Tensor, state: Tensor, **more: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        fed = [token, torch.tensor(1)] if self._embedding is None else [self._embedding[token]]
        inputs = zip((*self._names.token, *self._names.state), (*fed, *state.split(self._sizes)), strict=True)
        out = self._function(**dict(inputs), **more)
        return out, torch.cat([out[name].flatten() for name in self._names.next_state])


class _Split(_Stepping):
    def __init__(self, bundle: Bundle, function: Function, names: Names) -> None:
        super().__init__(
            bundle, function.expect(names.token + names.state, (names.prediction, *names.next_state)), names
        )

    def init_state(self, rows: int) -> PredictorState:
        return (torch.zeros(rows, sum(self._sizes)),)

    def step(self, tokens: Tensor, state: PredictorState) -> tuple[Tensor, PredictorState]:
        outs, states = zip(*map(self._call, tokens, state[0]), strict=True)
        return torch.stack([out[self._names.prediction].flatten() for out in outs]), (torch.stack(states),)


class _Fused(_Stepping):
    """A row is its last token and the accepted state, from before that token. Each call of the joint gives
    the pending state, from after it, which only the next token accepts."""

    def __init__(self, bundle: Bundle, function: Function, names: Names) -> None:
        function.expect((*names.token, names.frame, *names.state), (names.logits, *names.next_state))
        super().__init__(bundle, function, names)
        self._pending = lru_cache(_PENDING_STATES)(lambda row: list[Tensor]())
        self._no_frame = torch.zeros(function.inputs[names.frame].shape)

    def init_state(self, rows: int) -> PredictorState:
        return (torch.zeros(rows, 1 + sum(self._sizes)).index_fill_(1, torch.tensor([0]), -1),)

    def step(self, tokens: Tensor, state: PredictorState) -> tuple[Tensor, PredictorState]:
        rows = torch.cat([tokens[:, None].float(), torch.stack(list(map(self._accept, state[0])))], dim=1)
        return rows, (rows,)

    def project(self, output: Tensor) -> Tensor:
        return output

    def logits(self, frames: Tensor, predictions: Tensor) -> Tensor:
        return torch.stack(
            [self._join(frame, row)[0] for frame, row in zip(frames, predictions, strict=True)]
        )

    def _slot(self, row: Tensor) -> list[Tensor]:
        return self._pending(blake2b(row.numpy().tobytes()).digest())

    def _join(self, frame: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
        out, pending = self._call(row[0].long(), row[1:], **{self._names.frame: frame})
        self._slot(row)[:] = [pending]
        return out[self._names.logits].flatten(), pending

    def _accept(self, row: Tensor) -> Tensor:
        if row[0] < 0:  # before the first token
            return row[1:]
        return slot[0] if (slot := self._slot(row)) else self._join(self._no_frame, row)[1]


class _Joint:
    def __init__(self, bundle: Bundle, function: Function, names: Names) -> None:
        outputs = DECISION if isinstance(self, DecisionJoint) else [names.logits]
        self._function, self._names = function.expect((names.frame, names.predicted), outputs), names
        self._labels, self._durations = bundle.manifest.labels, bundle.manifest.durations

    def project(self, output: Tensor) -> Tensor:
        return output

    def logits(self, frames: Tensor, predictions: Tensor) -> Tensor:
        rows = zip(frames, predictions, strict=True)
        outs = (
            self._function(**{self._names.frame: frame, self._names.predicted: own}) for frame, own in rows
        )
        return torch.stack(list(map(self._read, outs)))

    def _read(self, out: dict[str, Tensor]) -> Tensor:
        return out[self._names.logits].flatten()


class DecisionJoint(_Joint):
    """Its logits give the chosen token its probability, and spread the rest evenly."""

    def _read(self, out: dict[str, Tensor]) -> Tensor:
        token, probability, duration = (out[name].item() for name in DECISION)
        allowed: Sequence[int] = self._durations or [0]
        if not 0 <= token < self._labels:
            raise self._function.error(f"token_id is {token}, outside 0 to {self._labels - 1}")
        if not 0 <= probability <= 1:
            raise self._function.error(f"token_prob is {probability}, outside 0 to 1")
        if duration not in allowed:
            raise self._function.error(f"duration is {duration}, not one of {allowed}")
        chosen = max(probability, 1.01 / self._labels)
        labels = torch.full((self._labels,), math.log(max(1 - chosen, 1e-30) / (self._labels - 1)))
        labels[int(token)] = math.log(chosen)
        return torch.cat([labels, torch.tensor([_NEVER * (it != duration) for it in self._durations])])
