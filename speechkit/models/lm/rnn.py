"""An LSTM or GRU language model, and the folder that stores one.

Axes: N rows, V tokens.
"""

from dataclasses import dataclass

from torch import Tensor

from speechkit.models.checkpoint import Checkpoint
from speechkit.models.weights import Weights
from speechkit.nn.backend import Backend
from speechkit.nn.graphs import replay_rows
from speechkit.nn.layers import in_few_shapes
from speechkit.nn.recurrent import CELLS
from speechkit.scorers.rnnlm import RecurrentLM, RNNLMScorer
from speechkit.text.pieces import PieceVocabulary

FORMAT_VERSION = 1
MODEL_TYPE = "speechkit_rnnlm"


class RNNLM:
    """A `RecurrentLM` from an embedding, PyTorch's recurrent module and a linear layer, by their names."""

    def __init__(
        self,
        weights: Weights,
        cell: str,
        layers: int,
        names: tuple[str, str, str] = ("embedding", "rnn", "output"),
    ) -> None:
        embedding, rnn, output = (weights.floating / name for name in names)
        tensors = rnn.recurrent_layers(layers)
        self.rnn = CELLS[cell](rnn.backend, embedding["weight"], tensors)
        self.output = in_few_shapes(output.linear())
        self._run = replay_rows(self._step, (0, 0), (0, 0)) if weights.backend.has_graphs else self._step

    def init_state(self, rows: int) -> Tensor:
        return self.rnn.init_state(rows)

    def step(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        logits, state = self._run(tokens, state)
        return logits, state

    def _step(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        features, state = self.rnn.step(tokens, state)
        return self.output(features), state


@dataclass(frozen=True)
class StoredRNNLM:
    scorer: RNNLMScorer
    vocabulary: PieceVocabulary


def load_rnnlm(name: str, backend: Backend | None = None, network: RecurrentLM | None = None) -> StoredRNNLM:
    """From a folder that `speechkit train-lm` wrote, or a hub repository that holds one.

    `network` stands in for its own.
    """
    checkpoint = Checkpoint(name)
    settings = checkpoint.stored_settings(MODEL_TYPE, FORMAT_VERSION, "a language model")
    try:
        spellings = [
            piece.encode(errors="surrogateescape") for piece in checkpoint.json("vocabulary.json")["pieces"]
        ]
        network = network or RNNLM(
            Weights(checkpoint, backend or Backend.choose()), settings["cell"], settings["layers"]
        )
        end = settings["end"]
    except KeyError as error:
        raise checkpoint.error(f"its config or vocabulary lacks {error}") from error
    tokenize = None
    if serialised := checkpoint.read("tokenizer.model"):
        from sentencepiece import SentencePieceProcessor

        tokenize = SentencePieceProcessor(model_proto=serialised).encode
    skipped = [token for token, spelling in enumerate(spellings) if not spelling and token != end]
    return StoredRNNLM(RNNLMScorer(network, end, skipped), PieceVocabulary(spellings, tokenize, end))
