"""Speech decoding as a search over the weighted sum of scorers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from speechkit.cancellation import cancel_on as cancel_on
    from speechkit.display.tables import to_pandas as to_pandas
    from speechkit.errors import BatchError as BatchError
    from speechkit.errors import Cancelled as Cancelled
    from speechkit.errors import SpeechkitError as SpeechkitError
    from speechkit.experiments.data.items import Item as Item
    from speechkit.experiments.decoding import decode as decode
    from speechkit.experiments.diagnosis import diagnose as diagnose
    from speechkit.experiments.lm_training import train_lm as train_lm
    from speechkit.experiments.report.page import report as report
    from speechkit.experiments.runs import Run as Run
    from speechkit.experiments.scoring.comparison import compare as compare
    from speechkit.experiments.scoring.confidence import calibrate as calibrate
    from speechkit.experiments.scoring.metrics import score as score
    from speechkit.experiments.sweeps import sweep as sweep
    from speechkit.experiments.tuning import tune as tune
    from speechkit.exporting.bundle import export as export
    from speechkit.exporting.check import check_bundle as check_bundle
    from speechkit.models.frames import CTCModel as CTCModel
    from speechkit.models.frames import HybridModel as HybridModel
    from speechkit.models.frames import TransducerModel as TransducerModel
    from speechkit.models.lm.loading import load_lm as load_lm
    from speechkit.models.second_ctc import load_ctc as load_ctc
    from speechkit.recognizer.loading import load as load
    from speechkit.recognizer.options import Options as Options
    from speechkit.recognizer.recognizer import Recognizer as Recognizer
    from speechkit.recognizer.streaming import Stream as Stream
    from speechkit.scorers.bridge.scorer import VocabularyBridge as VocabularyBridge
    from speechkit.scorers.ctc_prefix import CTCPrefixScorer as CTCPrefixScorer
    from speechkit.scorers.hotwords.scorer import HotwordScorer as HotwordScorer
    from speechkit.scorers.interface import Encoded as Encoded
    from speechkit.scorers.interface import ScorerInterface as ScorerInterface
    from speechkit.scorers.interface import Selection as Selection
    from speechkit.search.beam import BeamSearch as BeamSearch
    from speechkit.search.ctc import CTCSearch as CTCSearch
    from speechkit.search.rescoring import rescore as rescore
    from speechkit.search.sampling import Sampler as Sampler
    from speechkit.search.tracing import trace_beams as trace_beams
    from speechkit.search.transducer import TransducerSearch as TransducerSearch
    from speechkit.text.pieces import PieceVocabulary as PieceVocabulary
    from speechkit.text.subtitles import as_ctm as as_ctm
    from speechkit.text.subtitles import as_srt as as_srt
    from speechkit.text.subtitles import as_vtt as as_vtt
    from speechkit.transcript import Hypothesis as Hypothesis
    from speechkit.transcript import Segment as Segment
    from speechkit.transcript import TokenSpan as TokenSpan
    from speechkit.transcript import Transcript as Transcript
    from speechkit.transcript import Update as Update
    from speechkit.transcript import Word as Word

# Imported on first use, so that `speechkit --help` and option errors do not wait for torch.
_HOMES = {
    "BatchError": "errors",
    "BeamSearch": "search.beam",
    "CTCModel": "models.frames",
    "CTCPrefixScorer": "scorers.ctc_prefix",
    "CTCSearch": "search.ctc",
    "Cancelled": "errors",
    "Encoded": "scorers.interface",
    "HotwordScorer": "scorers.hotwords.scorer",
    "HybridModel": "models.frames",
    "Hypothesis": "transcript",
    "Item": "experiments.data.items",
    "Options": "recognizer.options",
    "PieceVocabulary": "text.pieces",
    "Recognizer": "recognizer.recognizer",
    "Run": "experiments.runs",
    "Sampler": "search.sampling",
    "ScorerInterface": "scorers.interface",
    "Segment": "transcript",
    "Selection": "scorers.interface",
    "SpeechkitError": "errors",
    "Stream": "recognizer.streaming",
    "TokenSpan": "transcript",
    "Transcript": "transcript",
    "TransducerModel": "models.frames",
    "TransducerSearch": "search.transducer",
    "Update": "transcript",
    "VocabularyBridge": "scorers.bridge.scorer",
    "Word": "transcript",
    "as_ctm": "text.subtitles",
    "as_srt": "text.subtitles",
    "as_vtt": "text.subtitles",
    "calibrate": "experiments.scoring.confidence",
    "cancel_on": "cancellation",
    "check_bundle": "exporting.check",
    "compare": "experiments.scoring.comparison",
    "decode": "experiments.decoding",
    "diagnose": "experiments.diagnosis",
    "export": "exporting.bundle",
    "load": "recognizer.loading",
    "load_ctc": "models.second_ctc",
    "load_lm": "models.lm.loading",
    "report": "experiments.report.page",
    "rescore": "search.rescoring",
    "score": "experiments.scoring.metrics",
    "sweep": "experiments.sweeps",
    "to_pandas": "display.tables",
    "trace_beams": "search.tracing",
    "train_lm": "experiments.lm_training",
    "tune": "experiments.tuning",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "display":
        return import_module("speechkit.display")
    if name not in _HOMES:
        raise AttributeError(f"module 'speechkit' has no attribute {name!r}")
    return getattr(import_module(f"speechkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
