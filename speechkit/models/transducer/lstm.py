"""The LSTM prediction network.

Axes: N rows, L layers, H hidden features.
"""

from torch import Tensor

from speechkit.models.weights import Weights
from speechkit.nn.layers import in_few_shapes
from speechkit.nn.recurrent import LSTM
from speechkit.search.transducer import PredictorState


class LSTMPredictor:
    """Its state is one tensor [N, 2 * L, H], and its output is already projected for the joint."""

    row_axes = (0,)

    def __init__(self, weights: Weights, layers: int) -> None:
        tensors = (weights / "lstm").recurrent_layers(layers)
        self.lstm = LSTM(weights.backend, weights["embedding.weight"], tensors)
        self.projection = in_few_shapes((weights / "decoder_projector").linear())

    def init_state(self, rows: int) -> PredictorState:
        return (self.lstm.init_state(rows),)

    def step(self, tokens: Tensor, state: PredictorState) -> tuple[Tensor, PredictorState]:
        output, stepped = self.lstm.step(tokens, state[0])
        return self.projection(output), (stepped,)
