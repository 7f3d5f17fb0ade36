"""Default beams and weights. docs/options.md says which were tuned."""

from collections.abc import Mapping
from typing import NamedTuple

Weights = Mapping[str, float]


class Tuning(NamedTuple):
    beam_size: int  # where a scorer needs a beam
    hotwords: float
    ctc: float  # of a second model
    words: Weights  # with an n-gram over words
    causal: Weights  # with a causal LM
    tokens: Weights  # with any other LM


def _lm(lm: float, unknown: float = 0.0, length: float = 0.0) -> Weights:
    return {
        name: weight for name, weight in {"lm": lm, "unknown": unknown, "length": length}.items() if weight
    }


WIDEST_CAUSAL_BEAM = 16  # each hypothesis runs the network once a word
TUNINGS = {
    "characters": Tuning(32, 1.6, 1.0, _lm(0.6, 0.6, 0.5), _lm(0.55, length=0.4), _lm(0.75, length=0.5)),
    "pieces": Tuning(8, 1.2, 0.1, _lm(0.25, 0.2), _lm(0.2), _lm(0.15)),
    "transducer": Tuning(4, 1.2, 0.3, _lm(0.1, 0.2), _lm(0.2), _lm(0.1)),
    "hybrid": Tuning(10, 0.8, 0.3, _lm(0.2, 0.3), _lm(0.2), _lm(0.3)),
    "translation": Tuning(5, 0.85, 0, _lm(0.18, 0.12), _lm(0.15), _lm(0.12)),
    "Whisper": Tuning(5, 0.85, 0, _lm(0.18, 0.12), _lm(0.15), _lm(0.12)),
    "Whisper with CTC over characters": Tuning(12, 0.85, 0.5, _lm(0.3, 0.06), _lm(0.3), _lm(0.15)),
    "Whisper with CTC over pieces": Tuning(5, 0.85, 1.0, _lm(0.2, 0.2), _lm(0.3), _lm(0.2)),
}
