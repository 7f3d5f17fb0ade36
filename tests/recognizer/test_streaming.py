import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import torch

import speechkit
from benchmarks.corpus import wer
from speechkit.audio.live import LiveAudio
from speechkit.audio.reading import read_audio
from speechkit.errors import AudioError, OptionError
from tests.conftest import NEMO, WAV2VEC2
from tests.recognizer.test_walk import talk
from tests.scripts import Script, random_rule
from tests.tones import Ear, speak, tone_model


def run(asr, audio, size=7001, **options):
    stream = asr.stream(**options)
    fed = [
        update for start in range(0, len(audio), size) for update in stream.feed(audio[start : start + size])
    ]
    updates = fed + stream.finish()
    for earlier, later in pairwise(updates):
        assert earlier.is_final or later.words[: len(earlier.words)] == earlier.words
    times = [0, *(time for word in words(updates) for time in (word.start, word.end))]
    assert times == sorted(times) and all(update.is_final for update in updates[-1:])
    return updates


def words(updates):
    return [word for update in updates if update.is_final for word in update.words]


def text(updates):
    return " ".join(update.text for update in updates if update.is_final)


@pytest.mark.parametrize("beam_size", [None, 4])
def test_the_size_of_the_pieces_changes_nothing(beam_size):
    said, audio = talk(6, 0, (0, 12_000))
    asr = speechkit.load(tone_model(), beam_size=beam_size)
    first, *others = (run(asr, audio[:-2500].numpy(), size) for size in (1, 160, 7001))
    assert text(first) == said and others == [first, first]


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
def test_other_rates_and_integers_come_out_as_from_a_whole_array(rate):
    pcm = (np.sin(np.arange(rate + 7) * 2000 / rate) * 9000).astype(np.int16)
    for size in (37, 7001):
        live = LiveAudio(rate)
        pieces = [live.push(np.stack([pcm[at : at + size]] * 2, 1)) for at in range(0, len(pcm), size)]
        torch.testing.assert_close(torch.cat([*pieces, live.flush()]), read_audio(pcm, rate))


@pytest.mark.parametrize(("endpoint", "utterances"), [(0.6, ["face", "face"]), (4, ["face face"])])
def test_a_word_silence_and_the_same_word(endpoint, utterances):
    word = speak("face ", 0, 0)
    updates = run(
        speechkit.load(tone_model()), torch.cat([word, torch.zeros(48_000), word]), endpoint=endpoint
    )
    assert [update.text for update in updates if update.is_final] == utterances
    assert [it.start for it in words(updates)] == pytest.approx([0.1, 3.1 + len(word) / 16_000], abs=0.04)


def test_silence_is_not_encoded_and_unending_speech_is_bounded():
    ear = Ear()
    asr = speechkit.load(tone_model(ear))
    assert run(asr, torch.zeros(320_000)) == run(asr, torch.zeros(0)) == ear.heard == []
    assert sum(update.is_final for update in run(asr, talk(260, 0)[1], chunk=4)) == 2
    assert max(ear.heard) < 20 * 16_000


@pytest.mark.parametrize("beam_size", [None, 3])
@pytest.mark.parametrize("name", ["ctc", "rnnt", "hybrid_tdt"])
def test_a_search_that_carries_on_equals_one_over_all_frames(name, beam_size, sample):
    asr = speechkit.load(NEMO / f"{name}.nemo", precision="fp32")
    scorers = {"scorers": {"lm": Script(random_rule(asr.vocabulary.size, 0))}, "weights": {"lm": 0.3}}
    options = asr.options.updated(
        scorers | {"beam_size": beam_size} | ({"skip_threshold": 1} if name == "ctc" else {})
    )
    search, encoded = asr.plan(options, False).search, asr.model.encode([sample[:24_000]])
    with torch.inference_mode():
        live = search.listen(
            speechkit.Encoded(encoded.output[:, :0], torch.tensor([0]), vocabulary=asr.vocabulary)
        )
        for frames in encoded.output[0].split(3):
            live.advance(frames)
        best = live.hypotheses(ended=True)[0]
    rule, tokens = random_rule(asr.vocabulary.size, 0), (*best.tokens, asr.vocabulary.end)
    assert best.scores["lm"] == pytest.approx(
        sum(rule(0, tokens[:i])[it] for i, it in enumerate(tokens)), abs=1e-3
    )
    if name == "ctc" or not beam_size:  # a transducer's beam prunes at other moments
        scorers["scorers"]["lm"].rule = lambda _, tokens: rule(0, tokens)
        ((whole, *_),) = search(encoded)
        assert (best.tokens, best.score) == (whole.tokens, pytest.approx(whole.score, abs=1e-3))


def test_hotwords_carry_across_chunks_and_streams_are_independent(wav2vec2, sample):
    lists = [None, ["ferry captain", "tide"], None, ["ferry captain", "tide"]]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda own: run(wav2vec2, sample, hotwords=own), lists))
    assert found[:2] == found[2:]
    assert "FERRY CAPTAIN CHECKS THE TIDE" in text(found[1]) and "FERRY CAPTAIN CHECKS THE TIDE" not in text(
        found[0]
    )


@pytest.mark.parametrize(
    "options", [{}, {"beam_size": 3, "hotwords": ["ferry"]}, {"latency": "low"}], ids=str
)
def test_parakeet_streams_with_absolute_times(parakeet, sample, sample_text, options):
    updates = run(parakeet, torch.cat([sample, torch.zeros(48_000), sample[:-4000]]), **options)
    assert wer([f"{sample_text} {sample_text}"], [text(updates)]) < (15 if "latency" in options else 5)
    assert words(updates)[-1].start == pytest.approx(len(sample) / 16_000 + 8.05, abs=0.2)


def test_what_cannot_stream_says_why(whisper, wav2vec2):
    with pytest.raises(OptionError, match="cannot stream"):
        whisper().stream()
    with pytest.raises(OptionError, match="ctc needs whole utterances"):
        wav2vec2.stream(ctc=NEMO / "ctc.nemo")
    stream = wav2vec2.stream()
    for bad in (np.full(9, np.nan), np.full(9, 9000.0), b"12"):
        with pytest.raises(AudioError):
            stream.feed(bad)
    assert stream.finish() == stream.finish() == []
    with pytest.raises(speechkit.SpeechkitError, match="finished"):
        stream.feed(np.zeros(9))


def test_the_command_takes_a_file_or_pcm(sample, sample_path):
    command = [sys.executable, "-m", "speechkit", "stream", f"model={WAV2VEC2}"]
    pcm = (sample * 32768).round().short().numpy().tobytes()
    piped = subprocess.run([*command, "-", "format=jsonl"], input=pcm, capture_output=True, check=True)
    lines = subprocess.run(
        [*command, sample_path], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert [it["text"] for it in map(json.loads, piped.stdout.splitlines()) if it["is_final"]] == lines
    assert "CAPTAIN" in lines[-1]
