import pytest
import torch
import torch.nn.functional as F

import speechkit
from benchmarks.corpus import utterances, wer
from speechkit.audio.reading import read_audio
from speechkit.errors import AudioError, BatchError, ModelError, OptionError
from speechkit.recognizer.tunings import TUNINGS
from tests.conftest import GPT2, NEMO, PARAKEET_CTC, WAV2VEC2


def ctc_score(wav2vec2, samples, text):
    log_probs = wav2vec2.model.encode([samples]).output.log_softmax(2).transpose(0, 1)
    vocabulary = wav2vec2.vocabulary
    tokens = vocabulary.encode("".join(it if it.isalpha() or it == "'" else " " for it in text).upper())
    targets = (torch.tensor([row]) for row in (tokens, [*tokens, vocabulary.spellings.index(b" ")]))
    return -min(
        float(F.ctc_loss(log_probs, it, [len(log_probs)], [it.shape[1]], reduction="sum")) for it in targets
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"weights": {"ctc": 0.3}}, {"rescore": True}, {"without_timestamps": False}, {"beam_size": 1}],
)
def test_shares_are_each_models_own_and_add_up(exact, wav2vec2, sample, sample_text, options):
    nbest = exact.transcribe(sample, ctc=WAV2VEC2, **options).nbest
    weights = {"ctc": TUNINGS["Whisper with CTC over characters"].ctc} | options.get("weights", {})
    assert ("discount" in nbest[0].scores) == ("weights" not in options)
    assert wer([sample_text], [nbest[0].text]) < 12 and nbest[0].text[0] == "T" and nbest[0].text[-1] == "."
    for hypothesis in nbest:
        assert hypothesis.scores["ctc"] == pytest.approx(
            ctc_score(wav2vec2, sample, hypothesis.text), abs=0.01
        )
        total = sum(weights.get(name, 1) * share for name, share in hypothesis.scores.items())
        assert hypothesis.score == pytest.approx(total, abs=0.01)


def test_a_batch_equals_its_items_alone_and_silence_stays_empty(exact, sample):
    clips = [sample, sample[:30_000], torch.zeros(16_000), sample[:100]]
    together = exact.transcribe(clips, ctc=WAV2VEC2, lm=GPT2)
    for clip, transcript in zip(clips, together, strict=True):
        alone = exact.transcribe(clip, ctc=WAV2VEC2, lm=GPT2)
        assert alone.tokens == transcript.tokens
        assert alone.nbest[0].scores == pytest.approx(transcript.nbest[0].scores, abs=0.01)
    assert [t.text for t in together[2:]] == ["", ""]


def test_frame_searches_take_bridged_scorers(wav2vec2, sample, sample_text):
    assert wer([sample_text], [wav2vec2.transcribe(sample, lm=GPT2).text]) == 0
    best = wav2vec2.transcribe(sample, ctc=WAV2VEC2).nbest[0]
    assert best.scores["second_ctc"] == pytest.approx(ctc_score(wav2vec2, sample, best.text), abs=0.01)
    toy = speechkit.load(NEMO / "hybrid_tdt.nemo", ctc=NEMO / "hybrid_tdt.nemo", lm=GPT2, precision="fp32")
    assert set(toy.transcribe(sample[:16_000]).nbest[0].scores) >= {"decoder", "ctc", "lm"}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ctc": WAV2VEC2, "task": "translate"}, OptionError, "cannot serve task=translate"),
        ({"ctc": WAV2VEC2, "language": "German"}, OptionError, "is for en, so it cannot score de"),
        ({"lm": GPT2, "language": "ja"}, OptionError, "set lm_language=ja"),
        ({"ctc": "openai/whisper-tiny"}, ModelError, "has no CTC head"),
        ({"weights": {"ctc": 0.3}}, OptionError, "name a CTC model"),
        ({"lm_prompt": "Notes"}, OptionError, "needs a causal LM"),
    ],
)
def test_a_bridge_that_cannot_apply_says_so(exact, sample, options, error, message):
    with pytest.raises(error, match=message):
        exact.transcribe(sample, **options)


@pytest.mark.parametrize("language", [None, "en"])
def test_speech_in_another_language_is_refused_and_its_batch_mates_are_not(data, whisper, sample, language):
    foreign = [data / "multilingual" / name for name in ("fleurs-de-000.ogg", "BAC009S0764W0121.wav")]
    with pytest.raises(BatchError, match="detected as de") as raised:
        whisper("base").transcribe([*foreign, sample], ctc=WAV2VEC2, language=language)
    assert [isinstance(result, AudioError) for result in raised.value.results] == [True, True, False]


def test_a_script_that_the_ctc_model_lacks_is_refused(data, whisper):
    with pytest.raises(AudioError, match="cannot spell"):
        whisper("base").transcribe(
            data / "multilingual/BAC009S0764W0121.wav", ctc=WAV2VEC2, ctc_language="zh"
        )


@pytest.mark.parametrize("ctc", [WAV2VEC2, PARAKEET_CTC])
def test_joint_decoding_mends_whisper(data, ctc):
    paths, references = zip(*utterances(data / "LibriSpeech", "speed-32"), strict=True)
    asr, clips = (
        speechkit.load("openai/whisper-base", language="en", beam_size=5),
        list(map(read_audio, paths)),
    )
    alone = wer(references, [t.text for t in asr.transcribe(clips)])
    joint = asr.transcribe(clips, ctc=ctc, lm=data / "lm/4gram.arpa.gz")
    assert wer(references, [t.text for t in joint]) < 0.8 * alone
