import json
import random

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import speechkit
from speechkit.cli import main
from speechkit.errors import DataError
from speechkit.experiments.scoring.confidence import confidence_metrics, judged_words
from speechkit.experiments.scoring.normalizers import normalizer_named
from speechkit.recognizer.calibration import Calibration
from tests.experiments.conftest import write_jsonl
from tests.tones import speak, tone_model


def test_the_metrics_equal_scikit_learns():
    rng = np.random.default_rng(0)
    confidences = rng.uniform(0.05, 0.95, 300).round(1).clip(0.1, 0.9)
    is_right = rng.random(300) < confidences
    assert confidence_metrics(confidences, is_right) == pytest.approx(
        {
            "confidence_auroc": roc_auc_score(is_right, confidences),
            "confidence_nce": 1
            - log_loss(is_right, confidences) / log_loss(is_right, [is_right.mean()] * 300),
        }
    )


def test_words_are_judged_through_the_normaliser():
    text, normalize = "Um, Mr. Lee's twenty one old big cats won't", normalizer_named("english")
    row = {"words": [{"text": word, "confidence": word} for word in text.split()]}
    judged = dict(
        judged_words(row, normalize("MISTER LEE'S 21 OLD BATS WILL NOT"), normalize(text), normalize)
    )
    assert [word for word, is_right in judged.items() if not is_right] == ["big", "cats"]
    assert len(judged) == 8


def test_a_fitted_calibration_recovers_the_odds_and_applies_everywhere(tmp_path, capsys):
    rng, truth = random.Random(0), Calibration("", 0.7, -1.0)
    confidences = [rng.random() ** rng.choice([1, 0.1, 0.001]) for _ in range(4000)]
    rows = (
        {
            "id": n,
            "text": "a",
            "reference": "ab"[rng.random() > truth(it)],
            "words": [{"text": "a", "confidence": it}],
        }
        for n, it in enumerate(confidences)
    )
    path = tmp_path / "calibration.json"
    assert main(["calibrate", str(write_jsonl(tmp_path / "hyps.jsonl", rows)), f"out={path}"]) == 0
    fitted = Calibration.load(path)
    assert (fitted.slope, fitted.offset) == pytest.approx((0.7, -1.0), abs=0.12)

    asr, audio = speechkit.load(tone_model()), speak("face", 0, 0)
    stream = asr.stream(calibration=path)
    expected = pytest.approx(fitted(asr.transcribe(audio).words[0].confidence))
    assert asr.transcribe(audio, calibration=path).words[0].confidence == expected
    assert (stream.feed(audio) + stream.finish())[-1].words[0].confidence == expected
    assert main(["calibrate", str(tmp_path / "hyps.jsonl"), f"out={tmp_path / 'hyps.jsonl'}"]) == 1
    assert "not a calibration" in capsys.readouterr().err


def test_format_1_opens_and_others_are_refused(tmp_path):
    stored = {"format_version": 1, "model": "m", "slope": 1.0, "offset": 0.0}
    (path := tmp_path / "c.json").write_text(json.dumps(stored))
    assert Calibration.load(path)(np.exp(-1)) == pytest.approx(0.5)
    for change, cause in [
        ({"format_version": 2}, "upgrade speechkit"),
        ({"slope": "nan"}, "not a calibration"),
    ]:
        path.write_text(json.dumps(stored | change))
        with pytest.raises(DataError, match=cause):
            speechkit.load(calibration=path)
