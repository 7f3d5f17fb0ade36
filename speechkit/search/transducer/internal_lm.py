"""What a transducer expects from the text alone (Meng et al. 2021), to subtract where another LM is added.

Axes: N rows, V labels.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.scorers.interface import Encoded, ScorerInterface, Selection
from speechkit.search.transducer.networks import Joint, Networks, Prediction, Predictor


@dataclass(frozen=True)
class InternalLM(ScorerInterface[tuple[Networks, Prediction]]):
    """The joint's distribution over tokens at a frame of zeros. Give it a negative weight.

    It has no notion of the end, which scores 0 in a column past the labels.
    """

    predictor: Predictor
    joint: Joint
    blank: int
    duration_columns: int = 0

    def init_state(self, encoded: Encoded) -> tuple[Networks, Prediction]:
        silence = self.joint.project(encoded.output.new_zeros(1, encoded.output.shape[2]))
        networks = Networks(self.predictor, self.joint, silence, [0], self.blank, self.duration_columns, (0,))
        return networks, networks.start(len(encoded))

    def score(self, state: tuple[Networks, Prediction], candidates: Tensor | None) -> Tensor:
        networks, (output, _) = state
        log_probs = networks.listen(torch.zeros(len(output), dtype=torch.long, device=output.device), output)[
            0
        ]
        log_probs[:, self.blank] = -torch.inf
        scores = F.pad(log_probs.log_softmax(1), (0, 1))
        scores[:, self.blank] = 0
        return scores

    def select_state(
        self, state: tuple[Networks, Prediction], selection: Selection
    ) -> tuple[Networks, Prediction]:
        networks, prediction = state
        rows = selection.advanced.nonzero()[:, 0].tolist()
        return networks, networks.advance(
            networks.take(prediction, selection.parents), selection.tokens, rows
        )
