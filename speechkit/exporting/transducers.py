"""A transducer's prediction network and joint, for one row, in three forms."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from speechkit.errors import OptionError
from speechkit.exporting.parts import Part, integers
from speechkit.models.frames import TransducerModel
from speechkit.models.transducer.kda import KDAPredictor
from speechkit.models.transducer.lstm import LSTMPredictor
from speechkit.runtime.transducer import DECISION, KDA_NAMES, LSTM_NAMES

Predict = Callable[..., Sequence[Tensor]]
"""The token's inputs and the two of the state -> the prediction and the next two."""


def transducer_parts(model: TransducerModel, features: int, form: str) -> list[Part]:
    """`features` is the encoder's width."""
    if is_kda := isinstance(model.predictor, KDAPredictor):
        names, (predict, examples), frame = KDA_NAMES, _kda(model.predictor), torch.zeros(1, features)
    elif isinstance(model.predictor, LSTMPredictor):
        names, (predict, examples), frame = LSTM_NAMES, _lstm(model.predictor), torch.zeros(1, features, 1)
    else:
        raise OptionError(
            f"model {model.name!r} cannot be exported: its prediction network is not an LSTM or KDA"
        )
    labels, inputs = model.vocabulary.end, dict(zip(names.token + names.state, examples, strict=True))

    def join(frame: Tensor, prediction: Tensor) -> list[Tensor]:
        return [model.joint.logits(model.joint.project(frame.reshape(1, -1)), prediction.reshape(1, -1))]

    def fused(frame: Tensor, *inputs: Tensor) -> list[Tensor]:
        prediction, *state = predict(*inputs)
        return [*join(frame, prediction), *state]

    def decide(frame: Tensor, prediction: Tensor) -> list[Tensor]:
        (logits,) = join(frame, prediction)
        token, duration = (
            logits[:, :labels].argmax(1),
            logits[:, labels:].argmax(1) if model.durations else None,
        )
        frames = token * 0 if duration is None else integers(*model.durations).index_select(0, duration)
        return [it.view(1, 1, 1) for it in (token.int(), logits[:, :labels].softmax(1).amax(1), frames.int())]

    if form == "fused":
        return [
            Part(
                "DecoderJoint",
                fused,
                {names.frame: frame} | inputs,
                (names.logits, *names.next_state),
                is_kda,
            )
        ]
    decoder = Part("Decoder", predict, inputs, (names.prediction, *names.next_state), is_kda)
    joined = {names.frame: frame, names.predicted: decoder.run()[names.prediction]}
    if form == "decision":
        return [decoder, Part("JointDecision", decide, joined, DECISION, is_kda)]
    return [decoder, Part("Joint", join, joined, [names.logits], is_kda)]


def _lstm(predictor: LSTMPredictor) -> tuple[Predict, list[Tensor]]:
    def predict(token: Tensor, _: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        output, (state,) = predictor.step(token[0], (torch.cat([hidden, cell], dim=1).flatten(0, 1)[None],))
        by_layer = state.view(len(hidden), 2, -1)
        return [output[:, :, None], by_layer[:, :1], by_layer[:, 1:]]

    state = predictor.init_state(1)[0][0, ::2, None]
    return predict, [integers(0)[None], integers(1), state.clone(), state.clone()]


def _kda(predictor: KDAPredictor) -> tuple[Predict, list[Tensor]]:
    def predict(x: Tensor, *state: Tensor) -> list[Tensor]:
        output, after = predictor.follow(x[:, None], state)
        return [output[:, 0], *after]

    return predict, [predictor.embedding.weight[:1].clone(), *predictor.init_state(1)]
