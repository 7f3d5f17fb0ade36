"""The walk over windows, with the model's choices scripted through a logit filter."""

from itertools import pairwise

import pytest
import torch

import speechkit
from speechkit.recognizer import gaps
from speechkit.recognizer.whisper.search import WindowSearch


@pytest.fixture(scope="module")
def asr(random_whisper):
    return speechkit.load(random_whisper[1], precision="fp32", device="cpu", language="en")


@pytest.fixture
def run(asr, sample, monkeypatch):
    """Decodes speech with `script(window's number, temperature)` giving the words and times to emit."""

    def run(script, seconds, **options):
        vocabulary, prompts, forced = asr.vocabulary, [], []
        search = WindowSearch.__call__

        def scripted_search(self, encoded, scorer, temperature, trusts):
            if not temperature:
                prompts.append(encoded.prompts[0])
            forced.clear()
            for item in script(len(prompts), temperature):
                is_text = isinstance(item, str)
                forced.extend(
                    vocabulary.encode(item) if is_text else [vocabulary.first_timestamp + round(item * 50)]
                )
            return search(self, encoded, scorer, temperature, trusts)

        def force(tokens, logits):
            logits.fill_(-torch.inf)[:, [*forced, vocabulary.end][tokens.shape[1]]] = 0
            return logits

        monkeypatch.setattr(WindowSearch, "__call__", scripted_search)
        monkeypatch.setattr(gaps, "find_gaps", lambda *_: [])  # a script has few words
        monkeypatch.setattr(gaps, "without_invention", lambda passage: passage)  # at random times
        audio = sample[4000:-6000].repeat(int(seconds / 4) + 1)[: round(seconds * 16_000)]
        return asr.transcribe(audio, filters=[force], **options), prompts

    return run


def test_a_script_that_only_emits_time_zero_still_advances(run):
    transcript, prompts = run(lambda *_: [0], 70)
    assert (transcript.text, len(prompts)) == ("", 3)
    transcript, prompts = run(lambda *_: [0, " a", 0.02], 31, condition_on_previous_text=False)
    assert len(prompts) == 31


def test_an_unfinished_segment_is_decoded_again_from_where_the_last_one_closed(asr, run):
    windows = {1: [0, " one", 20, 20, " tw"], 2: [0, " two", 9, 9, " three", 20]}
    transcript, prompts = run(lambda window, _: windows[window], 40)
    assert transcript.text == "one two three"
    assert [(s.start, s.end, s.text) for s in transcript.segments] == [
        (0, 20, "one"),
        (20, 29, "two"),
        (29, 40, "three"),
    ]
    assert [asr.vocabulary.decode(prompt) for prompt in prompts] == ["", "one"]
    (best,) = transcript.nbest
    assert len(best.token_scores["decoder"]) == len(best.tokens) + 1


def test_speech_after_an_early_end_is_not_skipped(run):
    transcript, _ = run(lambda window, _: [0, f" part{window}", 10], 40)
    assert transcript.text == "part1 part2 part3 part4"


def test_a_window_that_loops_at_every_temperature_is_flagged_and_kept_out_of_the_next_prompt(
    asr, run, caplog
):
    tried = []

    def script(window, temperature):
        tried.append((window, temperature))
        return [0, " again" * 150 if window == 2 else f" part{window}", 25]

    transcript, prompts = run(script, 100)
    assert [t for window, t in tried if window == 2] == [0, 0.2, 0.4, 0.6, 0.8, 1]
    assert [s.looped for s in transcript.segments] == [False, True, False, False]
    assert [asr.vocabulary.decode(prompt) for prompt in prompts] == ["", "part1", "", "part3"]
    assert "repeats itself from 25.0 s" in caplog.text


def test_fallback_stops_at_the_first_good_temperature(run):
    transcript, _ = run(lambda _, temperature: [" again" * 150 if temperature < 0.3 else " once"], 5)
    assert [(s.text, s.temperature, s.looped) for s in transcript.segments] == [("once", 0.4, False)]


def test_a_long_prompt_and_earlier_text_never_exceed_the_context(asr, run, caplog):
    numbers = " " + " ".join(map(str, range(400)))
    transcript, prompts = run(lambda *_: [0, numbers], 50, prompt="word " * 400, temperature=0)
    assert [len(prompt) for prompt in prompts] == [227, 227]
    assert len(transcript.tokens) == 2 * (448 - 227)
    assert transcript.cut_off
    assert "only its last 223 fit" in caplog.text


@pytest.mark.parametrize("seconds", [0.3, 29.99, 30.01, 62, 3600])
def test_times_are_in_order_and_inside_the_audio(run, seconds):
    transcript, _ = run(lambda *_: [0.2, " a", 13, 14, " b", 30], seconds, without_timestamps=False)
    times = [0, *(time for s in transcript.segments for time in (s.start, s.end)), seconds]
    assert all(earlier <= later for earlier, later in pairwise(times))
    assert times[-2] > seconds - 1


def test_without_timestamps_windows_cover_the_audio_exactly(run):
    transcript, _ = run(lambda window, _: [f" part{window}"], 70, without_timestamps=True)
    assert transcript.text == "part1 part2 part3"
    assert [s.start for s in transcript.segments] + [70] == [0] + [s.end for s in transcript.segments]
