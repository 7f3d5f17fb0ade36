"""Long audio through models that decode each window by itself."""

import random
import wave

import pytest
import torch

import speechkit
from benchmarks.corpus import wer
from speechkit.audio.reading import read_audio
from speechkit.audio.tape import Tape
from speechkit.errors import AudioError
from tests.conftest import NEMO
from tests.experiments.conftest import write_wav
from tests.recognizer.test_frame_models import assert_orderly
from tests.tones import WORDS, Ear, speak, tone_model


def talk(words, seed, pauses=(0,)):
    """The text, and its sound with one of `pauses` after each word."""
    rng = random.Random(seed)
    text = rng.choices(WORDS, k=words)
    parts = [
        (speak(f"{word} ", rng.randrange(2), 0)[1600:-1600], torch.zeros(rng.choice(pauses))) for word in text
    ]
    return " ".join(text), torch.cat([part for pair in parts for part in pair])


@pytest.mark.parametrize("pauses", [(0,), (0, 0, 0, 9000)], ids=["no pause", "pauses"])
@pytest.mark.parametrize("seed", range(8))
def test_each_word_comes_once_wherever_the_cuts_fall(seed, pauses):
    text, audio = talk(130, seed, pauses)
    transcript = speechkit.load(tone_model(), beam_size=seed % 3 or None).transcribe(audio)
    assert transcript.text == text == " ".join(segment.text for segment in transcript.segments)
    assert len(transcript.segments) > 2
    assert_orderly(transcript)


def test_real_repeats_across_a_cut_stay():
    word = speak("abc ", 0, 0)[1600:-1600]
    assert speechkit.load(tone_model()).transcribe(word.repeat(150)).text.split() == ["abc"] * 150


@pytest.mark.parametrize("lead", [0, 0.5, 1, 1.5, 2])
@pytest.mark.parametrize("name", ["wav2vec2", "batched", "sequential"])
def test_real_speech_with_the_join_slid(request, whisper, sample, sample_text, name, lead):
    audio = torch.cat([torch.zeros(int(lead * 16_000)), sample[2400:-5000].repeat(8)])
    asr = request.getfixturevalue(name) if name == "wav2vec2" else whisper("base", long_audio=name)
    transcript = asr.transcribe(audio)
    assert len(transcript.words) == 8 * len(sample_text.split())
    assert wer([" ".join([sample_text] * 8)], [transcript.text]) < 15
    assert_orderly(transcript)


def test_a_clip_that_comes_back_empty_is_put_again(caplog):
    text, audio = talk(10, 0, (0, 6000))
    padded = torch.nn.functional.pad(audio, (0, 16_000))
    for longest in (len(padded) - 1, len(padded) * 2 // 3):
        asr = speechkit.load(tone_model(Ear(lambda waveform, longest=longest: len(waveform) > longest)))
        assert asr.transcribe(padded).text == text
    assert not caplog.text
    assert speechkit.load(tone_model(Ear(lambda _: True))).transcribe(padded).text == ""
    assert "item 0: no words were found in the sound from 0.0" in caplog.text


def test_a_stretch_that_the_model_skips_is_decoded_by_itself():
    class Skipping(Ear):
        def _logits(self, waveform):
            logits = super()._logits(waveform)
            if len(logits) > 400:
                (spaces,) = (logits.argmax(1) == 7).nonzero().T
                logits[spaces[spaces > 60][0] + 6 : spaces[spaces > 260][0] + 1] = 8 * torch.eye(8)[0]
            return logits

    text, audio = talk(120, 1, (4000, 5000))
    transcript = speechkit.load(tone_model(Skipping())).transcribe(audio)
    assert transcript.text == text
    assert_orderly(transcript)


def test_an_hour_is_read_as_it_is_needed_and_times_do_not_drift(tmp_path, monkeypatch):
    minute = torch.nn.functional.pad(speak("face ", 0, 0), (0, 60 * 16_000))[: 60 * 16_000]
    with wave.open(str(tmp_path / "hour.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes((minute * 32767).short().numpy().tobytes() * 60)
    held, read = [], Tape.read
    monkeypatch.setattr(Tape, "read", lambda tape, *span: (held.append(tape.held), read(tape, *span))[1])
    transcript = speechkit.load(tone_model()).transcribe(tmp_path / "hour.wav")
    assert max(held) <= 150 * 16_000
    assert transcript.duration == 3600
    assert [word.start for word in transcript.words] == pytest.approx(
        [60 * n + 0.1 for n in range(60)], abs=0.04
    )


def test_a_file_gives_what_its_samples_give_and_a_late_fault_spares_the_others(tmp_path):
    _, audio = talk(320, 2, (0, 9000))
    path, asr = write_wav(tmp_path / "a.wav", audio), speechkit.load(tone_model())
    assert asr.transcribe(path).words == asr.transcribe(read_audio(path)).words

    def failing():
        yield audio
        raise AudioError("corrupt")

    tapes = {"bad": Tape(torch.zeros(0), failing()), "good": Tape(audio[:64_000])}
    clips = [speechkit.recognizer.pipeline.Clip(name, tape, {}) for name, tape in tapes.items()]
    bad, good = asr.transcribe_clips(clips, asr.options)
    assert str(bad) == "bad: corrupt" and good.words


@pytest.mark.parametrize("seconds", [0.3, 29.99, 30.01, 62])
@pytest.mark.parametrize("name", ["whisper", "rnnt", "hybrid_tdt"])
def test_times_are_in_order_and_inside_the_audio(whisper, sample, name, seconds):
    asr = whisper() if name == "whisper" else speechkit.load(NEMO / f"{name}.nemo")
    transcript = asr.transcribe(sample[4000:].repeat(12)[: round(seconds * 16_000)])
    assert_orderly(transcript)
    assert transcript.duration == seconds
