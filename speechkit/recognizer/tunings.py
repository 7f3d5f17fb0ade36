"""Default beams and weights. docs/options.md says which were tuned."""

from collections.abc import Mapping
from typing import NamedTuple

Weights = Mapping[str, float]


class Tuning(NamedTuple):
    beam_size: int  # where a scorer needs a beam
    hotwords: float
    ctc: float  # of a second model
    words: Weights
    """With an n-gram over words. The next two are with a causal LM, and with any other."""
    causal: Weights
    tokens: Weights


WIDEST_CAUSAL_BEAM = 16  # each hypothesis runs the network once a word
TUNINGS = {
    "characters": Tuning(
        32,
        1.6,
        1.0,
        {"lm": 0.6, "unknown": 0.6, "length": 0.5},
        {"lm": 0.55, "length": 0.4},
        {"lm": 0.75, "length": 0.5},
    ),
    "pieces": Tuning(8, 1.2, 0.1, {"lm": 0.25, "unknown": 0.2}, {"lm": 0.2}, {"lm": 0.15}),
    "transducer": Tuning(4, 1.2, 0.3, {"lm": 0.1, "unknown": 0.2}, {"lm": 0.2}, {"lm": 0.1}),
    "hybrid": Tuning(10, 0.8, 0.3, {"lm": 0.2, "unknown": 0.3}, {"lm": 0.2}, {"lm": 0.3}),
    "Whisper": Tuning(5, 0.85, 0, {"lm": 0.18, "unknown": 0.12}, {"lm": 0.15}, {"lm": 0.12}),
    "Whisper with CTC over characters": Tuning(
        12, 1.2, 0.5, {"lm": 0.3, "unknown": 0.06}, {"lm": 0.3}, {"lm": 0.15}
    ),
    "Whisper with CTC over pieces": Tuning(
        5, 1.2, 1.0, {"lm": 0.2, "unknown": 0.2}, {"lm": 0.3}, {"lm": 0.2}
    ),
}
