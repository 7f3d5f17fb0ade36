import random
import shutil

import pytest
import srt
import webvtt

import speechkit
from speechkit import Hypothesis, Transcript, Word
from speechkit.cli import main
from speechkit.text.subtitles import make_cues
from tests.conftest import WAV2VEC2


def transcript(words, duration=4000.0):
    best = Hypothesis(tokens=[], score=0, rank_score=0, scores={}, token_scores={})
    words = [Word(text=text, start=start, end=end, confidence=0.5) for text, start, end in words]
    return Transcript(
        nbest=[best],
        words=words,
        segments=[],
        duration=duration,
        language=None,
        language_scores={},
        timings={},
    )


def test_a_time_rounds_up_into_the_next_minute():
    result = transcript([("a", 59.9996, 3599.9996)])
    assert speechkit.as_srt(result) == "1\n00:01:00,000 --> 01:00:00,000\na\n\n"
    assert speechkit.as_vtt(result) == "WEBVTT\n\n00:01:00.000 --> 01:00:00.000\na\n\n"


@pytest.mark.parametrize("seed", range(15))
def test_other_parsers_find_the_same_cues_and_words(seed):
    rng, time, words = random.Random(seed), 0.0, []
    for _ in range(200):
        text = rng.choice(
            ["&", "<unk>", "-->", "&amp;", "{\\an8}", "7", "end.", "so,", *["ordinary", "a"] * 5]
        )
        words.append((text, time, time := time + rng.choice([0, 0.2, 0.5])))
        time += rng.choice([0] * 12 + [0.3, 2])
    result = transcript(words)
    cues = make_cues(result.words, result.duration)
    subrip, web = list(srt.parse(speechkit.as_srt(result))), webvtt.from_string(speechkit.as_vtt(result))
    assert [it.content.replace("\N{WORD JOINER}", "").splitlines() for it in subrip] == [
        it.lines for it in cues
    ]
    assert [it.text.splitlines() for it in web] == [it.lines for it in cues]
    assert [round(it.start.total_seconds() * 1000) for it in subrip] == [it.start for it in cues]
    assert not any(mark in it.content for it in subrip for mark in ("<u", "-->", "{\\"))
    assert " ".join(line for cue in cues for line in cue.lines) == " ".join(text for text, _, _ in words)
    assert all(
        len(cue.lines) <= 2 and max(map(len, cue.lines)) <= 42 and 0 < cue.end - cue.start <= 7001
        for cue in cues
    )
    assert (times := [time for cue in cues for time in cue[:2]]) == sorted(times)


def test_cues_end_with_sentences_and_wide_scripts_fit():
    text = "Mr. Smith took the early ferry to the island. "
    text += "He was back before the tide turned, as he had promised us."
    words = [(word, n * 0.3, n * 0.3 + 0.3) for n, word in enumerate(text.split())]
    assert [cue.lines for cue in make_cues(transcript(words).words, 9)] == [
        ["Mr. Smith took the early", "ferry to the island."],
        ["He was back before the tide turned,", "as he had promised us."],
    ]
    cues = make_cues(transcript([("日本", n / 5, (n + 1) / 5) for n in range(40)]).words, 9)
    assert {line.replace("日本", "") for cue in cues for line in cue.lines} == {""}
    assert max(len(line) for cue in cues for line in cue.lines) <= 21


def test_ctm_has_six_fields_whatever_the_names():
    assert (
        speechkit.as_ctm(transcript([("<unk>", 1, 1.5)]), "my talk")
        == "my_talk 1 1.000 0.500 %3Cunk%3E 0.500\n"
    )


def test_the_command_writes_a_file_each_and_replaces_none(sample_path, tmp_path, capsys):
    files = [str(sample_path), str(shutil.copyfile(sample_path, tmp_path / "other.flac"))]
    command = ["transcribe", *files, f"model={WAV2VEC2}", "format=srt"]
    assert main(command) == 2 and "add out=DIR" in capsys.readouterr().err
    assert main([*command, f"out={tmp_path}"]) == 0
    assert "CAPTAIN" in list(srt.parse((tmp_path / "other.srt").read_text()))[-1].content
    assert main([*command, f"out={tmp_path}"]) == 2 and "sample.srt exists" in capsys.readouterr().err
