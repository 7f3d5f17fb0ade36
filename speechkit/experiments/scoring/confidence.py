"""How well word confidence tells right words from wrong ones, and fitting its calibration."""

import os
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from speechkit.errors import DataError
from speechkit.experiments.runs import Row
from speechkit.experiments.scoring.normalizers import normalizer_named
from speechkit.experiments.scoring.utterances import Hypotheses, References, Scorable
from speechkit.recognizer.calibration import Calibration, sureness

Floats = NDArray[np.float64]

_FEWEST_OF_A_KIND = 10
_NEWTON_STEPS = 50


def judged_words(
    row: Row, said: str, heard: str, normalize: Callable[[str], str]
) -> Iterator[tuple[float, bool]]:
    """Each word's confidence, and whether it is right. `said` and `heard` are the normalised texts."""
    words = [word for word in row.get("words") or () if "confidence" in word]
    if not words:
        return
    own = [normalize(word["text"]).split() for word in words]
    parts, whole = [part for word in own for part in word], heard.split()
    is_right = [False] * len(whole)
    for block in Levenshtein.editops(whole, said.split()).as_matching_blocks():
        is_right[block.a : block.a + block.size] = [True] * block.size
    # Normalising joins some words, as "twenty one" into "21"; each then shares the verdict on the stretch.
    verdicts: list[bool] = []
    for kind, start, stop, low, high in Levenshtein.opcodes(parts, whole).as_list():
        stretch = is_right[low:high] or is_right[low : low + 1]
        verdicts += stretch if kind == "equal" else [all(stretch)] * (stop - start)
    in_order = iter(verdicts)
    for word, normalised in zip(words, own, strict=True):
        if normalised:
            yield word["confidence"], min(islice(in_order, len(normalised)))


def confidence_metrics(confidences: Floats, is_right: NDArray[np.bool_]) -> dict[str, float]:
    """The area under the ROC curve and NIST's normalised cross-entropy, if words of both kinds occur."""
    right, wrong = confidences[is_right], np.sort(confidences[~is_right])
    if not len(right) or not len(wrong):
        return {}
    beaten = np.searchsorted(wrong, right, "left") + np.searchsorted(wrong, right, "right")
    surprise = -np.log(np.where(is_right, confidences, 1 - confidences).clip(1e-7)).mean()
    share = is_right.mean()
    baseline = -share * np.log(share) - (1 - share) * np.log(1 - share)
    return {
        "confidence_auroc": float(beaten.mean() / 2 / len(wrong)),
        "confidence_nce": float(1 - surprise / baseline),
    }


def calibrate(
    run: Hypotheses,
    out: str | os.PathLike[str],
    ref: References | None = None,
    *,
    normalizer: str | None = None,
) -> dict[str, Any]:
    """Fits a calibration on a dev run and saves it as the file `out`, for the option `calibration`.

    Returns the run's confidence metrics `before` and `after` it.
    """
    rows = Scorable(run, ref, normalizer)
    if rows.options.get("calibration"):
        raise DataError(
            f"{rows.name}: its confidences are calibrated already; fit on a run without calibration"
        )
    if os.path.lexists(out):  # only ever replaces another calibration
        Calibration.load(out)
    normalize = normalizer_named(rows.normalizer)
    judged = [
        pair
        for row in rows
        if row.get("reference") is not None
        for pair in judged_words(row, normalize(str(row["reference"])), normalize(row["text"]), normalize)
    ]
    confidences, is_right = np.array([it for it, _ in judged]), np.array([it for _, it in judged], dtype=bool)
    if min(right := int(is_right.sum()), len(judged) - right) < _FEWEST_OF_A_KIND:
        raise DataError(
            f"{rows.name}: it has {right} right and {len(judged) - right} wrong words with a "
            f"confidence and a reference; fitting takes at least {_FEWEST_OF_A_KIND} of each"
        )
    calibration = Calibration(
        rows.options.get("model", ""), *_fit(np.array(list(map(sureness, confidences))), is_right)
    )
    calibration.save(out)
    return {
        "words": len(judged),
        "before": confidence_metrics(confidences, is_right),
        "after": confidence_metrics(np.array(list(map(calibration, confidences))), is_right),
    }


def _fit(values: Floats, is_right: NDArray[np.bool_]) -> tuple[float, float]:
    """Logistic regression's slope and offset, by Newton's method. A weak prior keeps them finite."""
    inputs, weights, prior = np.stack([values, np.ones_like(values)], axis=1), np.zeros(2), 0.1
    for _ in range(_NEWTON_STEPS):
        probs = (1 + np.tanh(inputs @ weights / 2)) / 2
        curvature = (inputs.T * probs * (1 - probs)) @ inputs + prior * np.eye(2)
        weights += np.linalg.solve(curvature, inputs.T @ (is_right - probs) - prior * weights).clip(-1, 1)
    return float(weights[0]), float(weights[1])
