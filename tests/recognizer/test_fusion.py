import pytest
import torch

import speechkit
from benchmarks.corpus import utterances, wer
from benchmarks.fusion import biasing_lists, split_errors
from speechkit.errors import OptionError
from speechkit.search.transducer.internal_lm import InternalLM
from speechkit.testing import check_scorer
from tests.conftest import NEMO, WAV2VEC2
from tests.scorers.test_ngram import as_arpa, plain_score, random_model

MODELS = [WAV2VEC2, "openai/whisper-tiny", NEMO / "hybrid_tdt.nemo"]
LM = random_model(["the", "weather", "on", "island", "ferry", "captain", "tide"])


@pytest.fixture(scope="module", params=MODELS, ids=["CTC", "Whisper", "TDT"])
def asr(request):
    return speechkit.load(request.param, precision="fp32", device="cpu")


@pytest.mark.parametrize("rescore", [False, True])
def test_an_lms_share_is_its_own_score_of_the_sentence(asr, sample, tmp_path, rescore):
    (tmp_path / "lm.arpa").write_text(as_arpa(LM))
    weights = {"lm": 0.2, "unknown": 0.1, "length": 0.3}
    nbest = asr.transcribe(sample, lm=tmp_path / "lm.arpa", rescore=rescore, weights=weights).nbest
    assert len(nbest) > 1 and [h.rank_score for h in nbest] == sorted(
        (h.rank_score for h in nbest), reverse=True
    )
    for hypothesis in nbest:
        words = "".join(it if it.isalnum() else " " for it in hypothesis.text.lower()).split()
        assert hypothesis.scores["lm"] == pytest.approx(plain_score(LM, words), abs=1e-3)
        total = sum(weights.get(name, 1) * share for name, share in hypothesis.scores.items())
        assert hypothesis.score == pytest.approx(total, abs=1e-3)


def test_no_hotwords_leave_the_result_as_it_was_and_a_calls_list_replaces_the_default(asr, sample):
    plain = asr.transcribe(sample)
    word = plain.text.split()[-1]
    assert asr.transcribe(sample, hotwords=[word], weights={"hotwords": 0}).nbest == plain.nbest
    default = asr.options
    asr.options = default.updated({"hotwords": [word]})
    try:
        assert asr.transcribe(sample, hotwords=[]).nbest == plain.nbest
        assert asr.transcribe(sample, hotwords=["effete"]).nbest[0].scores["hotwords"] == pytest.approx(
            0, abs=1e-5
        )
        off, usual, other = asr.transcribe([sample] * 3, hotwords=[[], None, {"effete": 2}])
    finally:
        asr.options = default
    assert off.nbest == plain.nbest
    assert usual.nbest[0].scores["hotwords"] > 1e-3 > other.nbest[0].scores["hotwords"]
    with pytest.raises(OptionError, match="not one an item"):
        asr.transcribe([sample] * 3, hotwords=[["a"], ["b"]])


@pytest.mark.parametrize("model", MODELS[:2])
def test_hotwords_neither_stutter_nor_come_out_of_silence(model, sample, sample_text):
    asr = speechkit.load(model, hotwords=["Paris", "captain", "ferry captain", "every crossing"])
    assert wer([sample_text], [asr.transcribe(torch.cat([sample, torch.zeros(48_000)])).text]) < 15
    assert [t.text for t in asr.transcribe([torch.zeros(48_000), torch.randn(48_000) / 1000])] == ["", ""]


def test_the_internal_lm_conforms_and_can_be_subtracted(sample):
    asr = speechkit.load(NEMO / "hybrid_tdt.nemo", precision="fp32", device="cpu")
    model = asr.model
    scorer = InternalLM(model.predictor, model.joint, model.blank, len(model.durations))
    encoded = model.encode([sample, sample[:9000]])
    probabilities = scorer.score(scorer.init_state(encoded), None)[:, : model.blank].exp()
    assert probabilities.sum(1).tolist() == pytest.approx([1, 1])
    check_scorer(scorer, encoded)
    best = asr.transcribe(sample, weights={"ilm": -0.2}).nbest[0]
    assert best.score == pytest.approx(best.scores["decoder"] - 0.2 * best.scores["ilm"])


def test_naming_the_4gram_is_enough_to_gain(data, wav2vec2):
    paths, references = zip(*utterances(data / "LibriSpeech", "speed-32"), strict=True)
    asr = speechkit.load(WAV2VEC2)
    plain, fused = (
        wer(references, [t.text for t in asr.transcribe(paths, lm=lm)])
        for lm in (None, data / "lm/4gram.arpa.gz")
    )
    assert fused < 0.85 * plain


def test_hotwords_bias_greedy_tdt_and_leave_its_confidences_alone(data, parakeet):
    corpus = utterances(data / "LibriSpeech", "dev-other")[::4]
    lists, (paths, references) = (
        biasing_lists(data / "biasing", "dev-other", corpus, 100, "own"),
        zip(*corpus, strict=True),
    )
    plain, biased = (parakeet.transcribe(paths, hotwords=own) for own in (None, lists))
    before, after = (split_errors(references, [t.text for t in run], lists) for run in (plain, biased))
    assert after[1] < 0.8 * before[1] and after[0] < before[0] + 0.5
    assert all(len(t.nbest) == 1 for t in biased)
    same = [(one, other) for one, other in zip(plain, biased, strict=True) if one.tokens == other.tokens]
    assert same and all(
        [w.confidence for w in one.words] == pytest.approx([w.confidence for w in other.words], abs=0.05)
        for one, other in same
    )
