import itertools
import json
import random

import pytest
import torch
import torch.nn.functional as F

import speechkit
from benchmarks.word_times import edge_errors
from speechkit.cli import main
from speechkit.errors import AudioError, OptionError
from speechkit.experiments.scoring.normalizers import basic
from speechkit.recognizer import alignment
from speechkit.recognizer.word_edges import fit_edges
from speechkit.search.timing import peak_frames, rising_path
from tests.conftest import NEMO, WAV2VEC2
from tests.recognizer.test_frame_models import assert_orderly
from tests.recognizer.test_walk import talk
from tests.tones import tone_model


@pytest.fixture(scope="module")
def spliced(wav2vec2, sample, sample_text):
    """The sample with silence between its words, and where they then lie."""
    parts, truth, rng = [torch.zeros(12_000)], [], random.Random(0)
    for word in wav2vec2.align(sample, sample_text).words:
        start = sum(map(len, parts)) / 16_000
        parts += [
            sample[round(word.start * 16_000) : round(word.end * 16_000)],
            torch.zeros(rng.choice([0, 0, 6000])),
        ]
        truth.append((basic(word.text), start, start + len(parts[-2]) / 16_000))
    return torch.cat([*parts, parts[0]]), truth


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("whisper", {}),
        ("whisper", {"beam_size": 3, "without_timestamps": False}),
        ("whisper", {"ctc": WAV2VEC2, "beam_size": 3}),
        ("wav2vec2", {"hotwords": ["ferry"]}),
        ("parakeet", {"beam_size": 3}),
    ],
    ids=str,
)
def test_words_lie_where_they_were_spliced(request, spliced, name, options):
    asr = request.getfixturevalue(name)
    transcript = (asr("base") if name == "whisper" else asr).transcribe(spliced[0], **options)
    errors = [abs(error) for pair in edge_errors(spliced[1], transcript.words) for error in pair]
    assert len(errors) >= 20 and sum(error <= 0.2 for error in errors) >= 0.9 * len(errors)
    assert_orderly(transcript)


def test_word_times_can_be_turned_off(exact, wav2vec2, sample):
    for asr in (exact, wav2vec2):
        plain = asr.transcribe(sample, word_times=False)
        assert (plain.text, plain.words) == (asr.transcribe(sample).text, [])


def test_whisper_small_detects_each_language_and_keeps_words_whole(whisper, data):
    paths = [path for path in sorted((data / "multilingual").iterdir()) if path.suffix != ".txt"]
    for path, transcript in zip(paths, whisper("small").transcribe(paths), strict=True):
        assert transcript.language == (
            "zh" if path.name.startswith("BAC") else path.stem.replace("_", "-").split("-")[-2]
        )
        assert "".join(word.text for word in transcript.words) == "".join(transcript.text.split())
        assert "\N{REPLACEMENT CHARACTER}" not in transcript.text and len(transcript.words) > 3
        if transcript.language not in ("zh", "ja"):
            assert [word.text for word in transcript.words] == transcript.text.split()


def test_whispers_translation_has_words_and_language_scores(whisper, data):
    transcript = whisper("small").transcribe(data / "multilingual/fleurs-de-000.ogg", task="translate")
    assert transcript.language == next(iter(transcript.language_scores)) == "de"
    assert "the" in basic(transcript.text).split()
    assert_orderly(transcript)


@pytest.mark.parametrize("seed", range(10))
def test_paths_equal_brute_force(seed):
    gains = torch.randn(3, 5, generator=torch.Generator().manual_seed(seed))

    def best(choices):
        return list(max(choices(range(5), 3), key=lambda path: gains[range(3), path].sum()))

    assert rising_path(gains) == best(itertools.combinations_with_replacement)
    assert peak_frames(F.pad(gains.T, (1, 0)), [1, 2, 3], blank=0) == best(itertools.combinations)


@pytest.mark.parametrize("seed", range(30))
def test_fitted_words_stay_in_order_and_inside_the_audio(seed):
    rng = random.Random(seed)
    times = sorted(rng.choice([3, 8, rng.uniform(3, 8)]) for _ in range(2 * rng.randint(1, 12)))
    words = [
        speechkit.Word(text="a", start=a, end=b, confidence=1)
        for a, b in zip(times[::2], times[1::2], strict=True)
    ]
    speech = torch.tensor([rng.random() < 0.5 for _ in range(50)]).repeat_interleave(10)
    fitted = [3, *(time for word in fit_edges(words, speech, 3, 8) for time in (word.start, word.end)), 8]
    assert fitted == sorted(fitted) and len(fitted) == len(times) + 2


def test_alignment_keeps_the_words_as_typed(wav2vec2, sample):
    text = "The weather — on the island changes quickly, so the ferry\n"
    text += "captain checks the tide before évery “crossing”."
    aligned, heard = wav2vec2.align(sample, text), wav2vec2.transcribe(sample)
    assert [word.text for word in aligned.words] == text.split()
    spoken = [word for word in aligned.words if word.confidence]
    assert [word.start for word in spoken] == pytest.approx([word.start for word in heard.words], abs=0.05)
    wrong = wav2vec2.align(sample, text.replace("captain", "42"))
    assert min(wrong.words[3:], key=lambda word: word.confidence).text == "42"


def test_long_audio_is_aligned_in_sections_with_the_same_result(monkeypatch):
    (text, audio), asr = talk(130, 0, (0, 0, 9000)), speechkit.load(tone_model())
    whole = asr.align(audio, text)
    monkeypatch.setattr(alignment, "_SECTION_FRAMES", 400)
    assert asr.align(audio, text).words == whole.words
    assert [it.start for it in whole.words] == pytest.approx(
        [it.start for it in asr.transcribe(audio).words], abs=0.05
    )


def test_what_cannot_be_aligned_says_why(wav2vec2, sample):
    for audio, text, cause in [
        (sample, " ... ", "holds no words"),
        (sample, "word " * 500, "too long"),
        (sample, "Привет мир", "cannot spell"),
        (torch.zeros(9000), "word", "no sound"),
    ]:
        with pytest.raises(AudioError, match=cause):
            wav2vec2.align(audio, text)
    with pytest.raises(OptionError, match="takes a CTC model"):
        speechkit.load(NEMO / "rnnt.nemo").align(sample, "word")


def test_the_align_command(sample_path, sample_text, capsys):
    assert main(["align", str(sample_path), str(sample_path.with_suffix(".txt"))]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[4] for row in rows] == sample_text.split()
    assert main(["align", str(sample_path), f"text={sample_text}", "format=jsonl"]) == 0
    assert [it["start"] for it in json.loads(capsys.readouterr().out)["words"]] == [
        float(row[2]) for row in rows
    ]
