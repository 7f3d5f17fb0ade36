"""A corpus's error rates."""

import os
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from speechkit.errors import DataError, OptionError
from speechkit.experiments.data.lines import numbered_lines
from speechkit.experiments.runs import Row
from speechkit.experiments.scoring.confidence import confidence_metrics, judged_words
from speechkit.experiments.scoring.edits import Edits, align, count_edits
from speechkit.experiments.scoring.normalizers import characters, normalizer_named
from speechkit.experiments.scoring.sclite import write_sclite
from speechkit.experiments.scoring.statistics import bootstrap_interval
from speechkit.experiments.scoring.utterances import Hypotheses, References, Scorable
from speechkit.files import json_line, write_whole
from speechkit.text.phrases import read_phrases

Metrics = dict[str, Any]
Words = str | os.PathLike[str] | Collection[str]


def score(
    hypotheses: Hypotheses,
    ref: References | None = None,
    *,
    normalizer: str | None = None,
    rare_words: Words | None = None,
    common_words: Words | None = None,
    bleu: bool | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Metrics:
    """The metrics of a run, a file or a mapping from ids to texts. Rates are in percent.

    `out` is a folder for scores.json and sclite's files. docs/scoring.md explains the rest.
    """
    rows = Scorable(hypotheses, ref, normalizer)
    metrics = measure(rows, rare_words, common_words, bleu)
    if not metrics["scored"]:
        raise DataError(f"{rows.name}: it holds no references; name them with ref=")
    if out is not None:
        write_sclite(rows, Path(out).expanduser())
        write_whole(Path(out).expanduser() / "scores.json", json_line(metrics, indent=2))
    return metrics


def measure(
    rows: Scorable,
    rare_words: Words | None = None,
    common_words: Words | None = None,
    bleu: bool | None = None,
) -> Metrics:
    tally = _Tally(normalizer_named(rows.normalizer))
    is_rare = _rarity(tally.normalize, rare_words, common_words, rows.options.get("hotwords"))
    for row in rows:
        tally.add(row, is_rare(row))
    metrics = {"normalizer": rows.normalizer, **tally.metrics()}
    if metrics["scored"] and (rows.options.get("task") == "translate" if bleu is None else bleu):
        metrics |= _translation_metrics([row for row in rows if row.get("reference") is not None])
    return metrics


def rate(errors: int, length: int) -> float | None:
    return 100 * errors / length if length else None


class _Tally:
    def __init__(self, normalize: Callable[[str], str]) -> None:
        self.normalize = normalize
        self._totals: Counter[str] = Counter()
        self._speakers: dict[str, Counter[str]] = defaultdict(Counter)
        self._errors, self._lengths = array("l"), array("l")
        self._confidences, self._is_right = array("d"), array("b")
        self._duration = self._seconds = 0.0

    def add(self, row: Row, is_rare: Callable[[str], bool] | None) -> None:
        self._totals.update(utterances=1, failed=int("error" in row), cut_off=int(bool(row.get("cut_off"))))
        if "seconds" in row:
            self._duration, self._seconds = self._duration + row["duration"], self._seconds + row["seconds"]
        if row.get("reference") is None:
            return
        said, heard = self.normalize(str(row["reference"])), self.normalize(row["text"])
        edits, letters = (
            count_edits(said.split(), heard.split()),
            count_edits(characters(said), characters(heard)),
        )
        counts = {"scored": 1, **_named(edits), **_named(letters, "character_")}
        self._totals.update(counts)
        if row.get("speaker") is not None:
            self._speakers[str(row["speaker"])].update(counts)
        self._errors.append(edits.errors)
        self._lengths.append(edits.length)
        for confidence, is_right in judged_words(row, said, heard, self.normalize):
            self._confidences.append(confidence)
            self._is_right.append(is_right)

        others = [hypothesis["text"] for hypothesis in row.get("nbest", [])[1:]]
        rivals = (
            count_edits(said.split(), self.normalize(text).split()).errors for text in others if edits.errors
        )
        self._totals.update(oracle_errors=min([edits.errors, *rivals]), with_nbest=int(bool(others)))
        self._totals["with_rare"] += is_rare is not None
        for word, other in align(said.split(), heard.split()):
            kind = "rare" if is_rare and is_rare(word or other or "") else "other"
            self._totals[f"{kind}_words"] += word is not None
            self._totals[f"{kind}_errors"] += word != other

    def metrics(self) -> Metrics:
        totals = self._totals
        metrics: Metrics = {name: totals[name] for name in ("utterances", "scored", "failed", "cut_off")}
        metrics |= _rates(totals) | {"wer_interval": bootstrap_interval(self._errors, self._lengths)}
        if totals["with_nbest"]:
            metrics["oracle_wer"] = rate(totals["oracle_errors"], totals["length"])
        for kind in ("rare", "other") if totals["with_rare"] else ():
            metrics[f"{kind}_words"] = totals[f"{kind}_words"]
            metrics[f"{kind}_wer"] = rate(totals[f"{kind}_errors"], totals[f"{kind}_words"])
        metrics |= confidence_metrics(np.asarray(self._confidences), np.asarray(self._is_right, dtype=bool))
        if self._seconds:
            metrics |= {
                "duration": self._duration,
                "seconds": self._seconds,
                "rtfx": self._duration / self._seconds,
            }
        speakers = {
            name: {"utterances": own["scored"], **_rates(own)} for name, own in self._speakers.items()
        }
        return metrics | {"speakers": speakers}


def _named(edits: Edits, prefix: str = "") -> dict[str, int]:
    return {prefix + name: count for name, count in (edits._asdict() | {"errors": edits.errors}).items()}


def _rates(counts: Counter[str]) -> Metrics:
    kinds = ("errors", *Edits._fields[1:])
    return {
        "wer": rate(counts["errors"], counts["length"]),
        "words": counts["length"],
        **{kind: counts[kind] for kind in kinds},
        "cer": rate(counts["character_errors"], counts["character_length"]),
        "characters": counts["character_length"],
        **{f"character_{kind}": counts[f"character_{kind}"] for kind in kinds},
    }


def _rarity(
    normalize: Callable[[str], str], rare: Words | None, common: Words | None, hotwords: Any
) -> Callable[[Row], Callable[[str], bool] | None]:
    """For each row, the test of whether a normalised word is rare."""
    if rare is not None and common is not None:
        raise OptionError("give rare_words or common_words, not both")
    split = lru_cache(2**16)(lambda phrase: normalize(phrase).split())

    def words_of(phrases: Iterable[str]) -> set[str]:
        return {word for phrase in phrases for word in split(phrase)}

    if (given := common if rare is None else rare) is not None:
        if isinstance(given, str | os.PathLike):
            given = [line for _, line in numbered_lines(Path(given).expanduser())]
        listed = words_of(given)
        return lambda _: lambda word: (word in listed) == (common is None)
    shared = words_of(read_phrases(hotwords)).__contains__ if hotwords else None
    return lambda row: shared if row.get("hotwords") is None else words_of(row["hotwords"]).__contains__


def _translation_metrics(rows: list[Row]) -> Metrics:
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF

    texts, references = [row["text"] for row in rows], [[str(row["reference"]) for row in rows]]
    metrics: Metrics = {}
    for name, metric in {"bleu": BLEU(force=True), "chrf": CHRF()}.items():
        metrics[name] = metric.corpus_score(texts, references).score
        metrics[f"{name}_signature"] = str(metric.get_signature())
    return metrics
