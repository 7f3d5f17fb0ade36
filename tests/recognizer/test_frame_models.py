import json
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import speechkit
from benchmarks.corpus import utterances, wer
from speechkit.audio.reading import read_audio
from speechkit.errors import DecodingError, OptionError
from speechkit.scorers.length import LengthBonus
from tests.conftest import NEMO, PARAKEET_CTC, TDT, WAV2VEC2
from tests.oracles import transformers_frame_tokens


def assert_orderly(transcript):
    times = [0, *(time for word in transcript.words for time in (word.start, word.end)), transcript.duration]
    assert times == sorted(times)
    assert " ".join(word.text for word in transcript.words) == transcript.text
    assert all(0 <= word.confidence <= 1 for word in transcript.words)
    best = transcript.nbest[0]
    assert len(best.spans) == len(best.tokens)
    assert all(span.start + span.duration <= transcript.duration + 1e-9 for span in best.spans)


@pytest.mark.parametrize("beam_size", [None, 8])
def test_wav2vec2_gives_the_sample_with_word_times(wav2vec2, sample, sample_text, beam_size):
    transcript = wav2vec2.transcribe(sample, beam_size=beam_size)
    assert wer([sample_text], [transcript.text]) < 15
    assert_orderly(transcript)
    assert len({h.text for h in transcript.nbest}) == len(transcript.nbest) > (beam_size or 0) // 2


def test_wav2vec2_in_a_batch_equals_alone(wav2vec2, sample):
    clips = [sample[:16_000], sample.repeat(2), sample[:40_000]]
    for together, clip in zip(wav2vec2.transcribe(clips), clips, strict=True):
        alone = wav2vec2.transcribe(clip)
        assert [(w.text, w.start, w.end) for w in together.words] == [
            (w.text, w.start, w.end) for w in alone.words
        ]
        assert together.nbest[0].score == pytest.approx(alone.nbest[0].score, abs=1e-3)


@pytest.mark.parametrize("name", ["ctc", "hybrid_tdt"])
@pytest.mark.parametrize("beam_size", [None, 3])
def test_silence_scraps_and_long_audio(name, beam_size, sample):
    asr = speechkit.load(NEMO / f"{name}.nemo", beam_size=beam_size)
    scraps = [sample[20_000 : 20_000 + size] for size in (0, 1, 160, 400)]
    quiet = asr.transcribe([*scraps, torch.zeros(800_000), torch.randn(48_000) / 1000])
    assert [(t.text, t.words, t.segments) for t in quiet] == [("", [], [])] * 6
    assert asr.model.encode(scraps).lengths.min() == 1

    long = asr.transcribe(torch.cat([sample.repeat(8), torch.zeros(1_600_000), sample]))
    assert_orderly(long)
    assert len(long.segments) >= 3 and long.segments[-1].start > 140


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("ctc", {"task": "translate"}, "task does not apply to the CTC model"),
        ("ctc", {"max_symbols": 2}, "max_symbols does not apply"),
        ("ctc", {"weights": {"decoder": 0.5}}, "this model's is weights.ctc"),
        ("rnnt", {"prompt": "Avonlea"}, "prompt does not apply to the transducer model"),
        ("rnnt", {"temperature": 0.5}, "does not sample"),
        ("rnnt", {"head": "ctc"}, "cannot change in a call"),
    ],
)
def test_options_of_another_family_are_refused(name, options, cause, sample):
    with pytest.raises(OptionError, match=cause):
        speechkit.load(NEMO / f"{name}.nemo").transcribe(sample, **options)


def test_whisper_refuses_the_options_of_transducers(exact, sample):
    with pytest.raises(OptionError, match="ignore_durations does not apply to the Whisper model"):
        exact.transcribe(sample, ignore_durations=True)


@pytest.mark.parametrize(("name", "own"), [("ctc", "ctc"), ("rnnt", "decoder")])
def test_a_scorer_takes_part_without_a_beam_size(name, own, sample):
    asr = speechkit.load(NEMO / f"{name}.nemo", scorers={"mine": LengthBonus()}, weights={"mine": 0.5})
    best = asr.transcribe(sample).nbest[0]
    assert best.scores["mine"] == len(best.tokens) + 1
    assert best.score == pytest.approx(best.scores[own] + 0.5 * best.scores["mine"])


def test_a_researchers_own_parts_plug_in(sample):
    class Spelling:
        frame_duration = 0.5

        def __call__(self, waveforms):
            return 9 * torch.eye(3)[[1, 1, 0, 2]].expand(len(waveforms), -1, -1), torch.full(
                [len(waveforms)], 4
            )

    model = speechkit.CTCModel(
        encoder=Spelling(), vocabulary=speechkit.PieceVocabulary(["", "▁a", "▁b"]), blank=0
    )
    transcript = speechkit.load(model, beam_size=2).transcribe(sample)
    assert [word.text for word in transcript.words] == ["a", "b"]
    assert [(span.start, span.duration) for span in transcript.nbest[0].spans] == [(0, 1), (1.5, 0.5)]

    parts = speechkit.load(NEMO / "rnnt.nemo").model
    broken = replace(parts, joint=replace(parts.joint, activation=lambda x: x * torch.nan))
    with pytest.raises(DecodingError, match=r"rnnt.nemo.*NaN"):
        speechkit.load(broken).transcribe(sample)


def test_the_command_line_prints_words(sample_path):
    command = [
        sys.executable,
        "-m",
        "speechkit",
        "transcribe",
        sample_path,
        f"model={WAV2VEC2}",
        "format=jsonl",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["words"][1]["text"] == "WEATHER"
    assert done.stderr == ""


@pytest.mark.parametrize("name", [TDT, PARAKEET_CTC, WAV2VEC2])
def test_fp32_tokens_equal_transformers_on_real_speech(data, name):
    clips = [read_audio(item.path) for item in utterances(data / "LibriSpeech", "dev-other")[::25]]
    expected = transformers_frame_tokens(name, clips)
    asr = speechkit.load(name, precision="fp32", device="cpu")
    for batch_size in (3, 8):
        assert [t.tokens for t in asr.transcribe(clips, batch_size=batch_size)] == expected


@pytest.mark.parametrize(
    "options",
    [{}, {"beam_size": 4}, {"ignore_durations": True}, {"ignore_durations": True, "beam_size": 4}],
    ids=str,
)
def test_parakeet_as_tdt_and_as_rnnt(data, parakeet, options):
    paths, references = zip(*utterances(data / "LibriSpeech", "speed-32"), strict=True)
    transcripts = parakeet.transcribe(paths, **options)
    assert wer(references, [t.text for t in transcripts]) < 2.5
    for transcript in transcripts:
        assert_orderly(transcript)


@pytest.mark.parametrize("beam_size", [None, 4])
def test_a_clip_cut_at_the_end_of_its_last_word_keeps_it(data, parakeet, wav2vec2, sample, beam_size):
    cut = sample[: round(wav2vec2.transcribe(sample).words[-1].end * 16_000)]
    transcript = parakeet.transcribe(cut, beam_size=beam_size)
    assert transcript.words[-1].text.startswith("crossing")
    assert_orderly(transcript)


def test_parakeet_on_a_chapter(data, parakeet):
    (audio,) = (data / "longform").glob("*.flac")
    transcript = parakeet.transcribe(audio)
    assert wer([audio.with_suffix(".txt").read_text()], [transcript.text]) < 3
    assert_orderly(transcript)
