"""Search error or model error: how each wrong utterance's reference scores beside what was found.

Both texts go through the run's own search with a scorer that allows nothing else, so every model and
scorer is judged by the code that decoded it.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from tempfile import TemporaryDirectory
from typing import Any

from speechkit.errors import AudioError, DataError, OptionError
from speechkit.experiments.data.datasets import Data, Dataset
from speechkit.experiments.data.items import Item
from speechkit.experiments.restyling import restyle
from speechkit.experiments.runs import DIAGNOSIS, Row, Run
from speechkit.experiments.scoring.edits import count_edits
from speechkit.experiments.scoring.normalizers import normalizer_named
from speechkit.experiments.worker import Worker, item_of
from speechkit.files import json_line, write_whole
from speechkit.models.frames import CTCModel, TransducerModel
from speechkit.models.whisper.model import Whisper
from speechkit.recognizer.options import Options
from speechkit.recognizer.pipeline import Clip
from speechkit.recognizer.recognizer import Recognizer
from speechkit.recognizer.whisper.trust import DISCOUNT, DISCOUNTED
from speechkit.scorers.forced import ForcedText
from speechkit.text.respelling import Respeller
from speechkit.text.vocabulary import in_pieces
from speechkit.transcript import Hypothesis

_GROUP = 16
_CACHE_GB = 0.5
_LONGEST = 30.0  # seconds, which every model decodes in one window
_CTC_BEAM, _TRANSDUCER_BEAM = 64, 16  # a row a prefix, so the alignments within that many tokens of the best


def diagnose(
    run: Run | str | os.PathLike[str],
    *,
    data: Data | None = None,
    model: Recognizer | None = None,
    progress: Callable[[float], None] = lambda done: None,
) -> dict[str, Any]:
    """Says of each wrong utterance whether a wider beam could help, and saves that in the run.

    `data` gives the audio where the run has no paths, and `model` the recogniser where it held objects.
    """
    run = run if isinstance(run, Run) else Run(run)
    if not run.metrics["scored"]:
        raise DataError(f"{run.folder}: it holds no references")
    if model is None and (run.options["scorers"] or run.options["filters"]):
        raise OptionError(
            f"{run.folder}: its scorers or filters are code, which a run never starts; "
            "load them yourself, and call speechkit.diagnose(run, model=recogniser)"
        )
    stored = {
        name: value
        for name, value in run.options.items()
        if name not in ("scorers", "filters", "device", "cache")
    }
    with TemporaryDirectory() as cache:  # an utterance is decoded two or three times in a row
        stored |= {"cache": cache, "cache_gb": _CACHE_GB}
        return _diagnose(
            run, Worker((model.options if model else Options()).updated(stored), model), data, progress
        )


def _diagnose(
    run: Run, worker: Worker, data: Data | None, progress: Callable[[float], None]
) -> dict[str, Any]:
    revisions = worker.describe()["revisions"]
    for name, revision in run.info["revisions"].items():
        if revisions.get(name) != revision:
            raise DataError(f"{run.folder}: its {name} has changed since the run")
    judge = _Judge(worker, normalizer_named(run.metrics["normalizer"]), run.info)
    wrong = _wrong(run, judge.normalize, data)
    findings: list[Row] = []
    while group := list(islice(wrong, _GROUP)):
        findings += judge(group)
        progress(sum(finding["errors"] for finding in findings))
    result = {
        "verdicts": Counter(finding["verdict"] for finding in findings),
        "preferred_by": Counter(it["preferred_by"] for it in findings if it["verdict"] == "model error"),
        "utterances": findings,
    }
    write_whole(run.folder / DIAGNOSIS, json_line(result, indent=2))
    return result


def _wrong(run: Run, normalize: Callable[[str], str], data: Data | None) -> Iterator[tuple[Row, Item]]:
    items = iter(Dataset(data)) if data is not None else None
    for row in run.rows():
        item = item_of(row)
        if items:
            if (given := next(items, None)) is None or given.id != row["id"]:
                raise DataError(f"{run.folder}: {row['id']} is not at its place in the data")
            item = replace(given, hotwords=item.hotwords)
        if (
            "reference" in row
            and "error" not in row
            and normalize(row["reference"]) != normalize(row["text"])
        ):
            if item.audio is None:
                raise DataError(f"{run.folder}: it has no path for {row['id']}; give the data again")
            yield row, item


class _Judge:
    def __init__(self, worker: Worker, normalize: Callable[[str], str], info: Mapping[str, Any]) -> None:
        self._worker, self.normalize, self._weights = worker, normalize, info["weights"]
        self._vocabulary = worker.recognizer.vocabulary
        self._respeller = Respeller(self._vocabulary, self._vocabulary)
        spellings = self._vocabulary.spellings
        ends_in_space = b" " in spellings and not in_pieces(self._vocabulary)  # as wav2vec2's texts do
        self._tails: list[list[int]] = [[], [spellings.index(b" ")]] if ends_in_space else [[]]

    def __call__(self, group: Sequence[tuple[Row, Item]]) -> list[Row]:
        findings = [self._start(row) for row, _ in group]
        clips, said, heard = [], {}, {}
        read = self._worker.read([item for _, item in group])
        for (row, _), clip, finding in zip(group, read, findings, strict=True):
            tokens = self._vocabulary.encode(f" {finding['scored_reference']}".rstrip())
            if isinstance(clip, AudioError):
                finding["cause"] = str(clip)
            elif row["duration"] > _LONGEST:
                finding["cause"] = f"it is longer than {_LONGEST:g} s"
            elif self.normalize(self._vocabulary.decode(tokens)) != self.normalize(row["reference"]):
                finding["cause"] = "the model's tokens cannot spell the reference"
            else:
                clips.append(clip)
                said[clip.name] = tokens
                heard[clip.name] = [token for token in row["tokens"] if self._vocabulary.spellings[token]]
        hypotheses = self._force(clips, heard)
        spelled = [self._force(clips, {key: own + tail for key, own in said.items()}) for tail in self._tails]
        for finding in findings:
            references = [way[finding["id"]] for way in spelled if finding["id"] in way]
            if references and (hypothesis := hypotheses.get(finding["id"])):
                finding |= self._verdict(max(references, key=lambda it: it.rank_score), hypothesis)
            else:
                finding.setdefault("cause", "the search forbids the reference, or hears no speech")
        return findings

    def _start(self, row: Row) -> Row:
        errors = count_edits(*(self.normalize(row[name]).split() for name in ("reference", "text"))).errors
        return {
            **{name: row[name] for name in ("id", "reference", "text")},
            "errors": errors,
            "verdict": "not scored",
            "scored_reference": restyle(row["reference"], row["text"], self.normalize, self._respeller),
        }

    def _force(self, clips: Sequence[Clip], targets: Mapping[str, list[int]]) -> dict[str, Hypothesis]:
        if not clips:
            return {}
        model, options = self._worker.recognizer.model, self._worker.options
        changes: dict[str, Any] = {
            "beam_size": 1,
            "nbest": None,
            "patience": None,
            "best_of": None,
            "temperature": 0,
            "word_times": False,
        }
        if isinstance(model, CTCModel):
            changes |= {"beam_size": _CTC_BEAM, "skip_threshold": 1}
        elif isinstance(model, TransducerModel):
            changes |= {"beam_size": _TRANSDUCER_BEAM}
        elif isinstance(model, Whisper):
            changes |= {"without_timestamps": True, "suppress_blank": False, "recombine": False}
        forced = {"scorers": {"forced": ForcedText(targets)}, "weights": {"forced": 1}}
        results = self._worker.recognizer.transcribe_clips(clips, options.updated(changes | forced))
        return {
            clip.name: result.nbest[0]
            for clip, result in zip(clips, results, strict=True)
            if not isinstance(result, AudioError)
            and result.tokens == targets[clip.name]
            and not result.cut_off
        }

    def _verdict(self, reference: Hypothesis, hypothesis: Hypothesis) -> Row:
        def gain(name: str, weight: float) -> float:
            return weight * (hypothesis.scores[name] - reference.scores[name])

        gains = {
            name: gain(name, weight) for name, weight in self._weights.items() if name in reference.scores
        }
        if DISCOUNT in reference.scores and (whole := sum(gains.get(name, 0) for name in DISCOUNTED)):
            trust = 1 + gain(DISCOUNT, 1) / whole
            gains = {name: value * (trust if name in DISCOUNTED else 1) for name, value in gains.items()}
        margin = hypothesis.rank_score - reference.rank_score
        return {
            "verdict": "search error" if margin < 0 else "model error",
            "margin": margin,
            "preferred_by": max(gains, key=gains.__getitem__)
            if max(gains.values()) > 0
            else "length normalisation"
            if margin >= 0
            else None,
            "gains": gains,
            "reference_scores": {name: reference.scores[name] for name in gains},
            "hypothesis_scores": {name: hypothesis.scores[name] for name in gains},
        }
