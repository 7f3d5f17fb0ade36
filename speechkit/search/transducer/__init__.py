"""RNN-T and TDT decoding, as one: RNN-T is TDT with a duration that is always 0."""

from speechkit.search.transducer.networks import Joint, Predictor, PredictorState
from speechkit.search.transducer.search import TransducerSearch

__all__ = ["Joint", "Predictor", "PredictorState", "TransducerSearch"]
