import json
import pickle
import weakref
from dataclasses import asdict, replace

import pytest

import speechkit
from speechkit import display
from speechkit.display.beams import pruned_at
from speechkit.errors import OptionError
from speechkit.search.label import LabelSearch
from tests.conftest import NEMO, ROOT
from tests.scripts import EOS, Script, batch, logs
from tests.tones import speak, tone_model


def test_a_transcript_shows_its_text_as_text_and_keeps_no_array_alive():
    asr, audio = speechkit.load(tone_model(), beam_size=2), speak("face bad", 0, 0)
    (transcript,) = asr.transcribe([audio])
    assert "<audio" in transcript._repr_html_() and ">ctc<" in transcript._repr_html_()
    json.dumps(asdict(transcript))
    assert pickle.loads(pickle.dumps(transcript)) == transcript
    held, audio = weakref.ref(audio), None
    assert held() is None and "<audio" not in transcript._repr_html_()

    best, word = replace(transcript.nbest[0], text="<b>$x$"), replace(transcript.words[0], text="<b>$x$")
    page = replace(transcript, nbest=[best], words=[word])._repr_html_()
    assert "<b>" not in page and page.count("&lt;b&gt;") == 2


def search(beam_size):
    """[2, 2] is best, but 2 is the third choice at first."""
    table = {(): (0, 0.5, 0.2, 0.3), (2,): (0, 0, 1, 0), (2, 2): (1, 0, 0, 0)}
    script = Script(lambda _, tokens: logs(*table.get(tokens, (0.25,) * 4)))
    return speechkit.BeamSearch(
        scorers={"a": script}, weights={"a": 1}, sos=EOS, eos=EOS, beam_size=beam_size
    )


@pytest.mark.parametrize(("beam_size", "step"), [(2, 1), (3, None)])
def test_a_trace_shows_where_the_reference_was_pruned(beam_size, step):
    with speechkit.trace_beams() as traces:
        ((best, *_),) = search(beam_size)(batch(4))
    (trace,) = traces
    assert pruned_at(trace, [2, 2]) == step and list(trace.best[: len(best.tokens)]) == best.tokens
    title = display.plot_trace(trace, [2, 2]).axes[0].get_title("left")
    assert ("pruned at step 1" if step else "never pruned") in title


def test_nothing_is_traced_unasked(monkeypatch):
    monkeypatch.delattr(LabelSearch, "_trace")
    assert search(2)(batch(4))[0]


def test_the_frame_plots_label_each_token(sample):
    labels = display.plot_posteriors(speechkit.load(tone_model()), speak("bad", 0, 0)).axes[0].texts
    assert [it.get_text() for it in sorted(labels, key=lambda it: it.get_position())] == list("bad")
    asr = speechkit.load(NEMO / "hybrid_tdt.nemo")
    figure = display.plot_path(asr, sample)
    assert len(figure.axes[0].texts) == len(asr.transcribe(sample).tokens)
    assert figure._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(OptionError, match="no CTC posteriors"):
        display.plot_posteriors(asr, sample)
    with pytest.raises(OptionError, match="no beam over labels"):
        display.plot_beam(asr, sample, beam_size=2)


def test_runs_and_lists_convert_to_pandas(tmp_path):
    run = speechkit.Run(ROOT / "tests/data/run_v1")
    assert list(run.to_pandas()["text"]) == [row["text"] for row in run.rows()]
    asr, items = speechkit.load(tone_model(), beam_size=3), [speechkit.Item("a", speak("face", 0, 0), "face")]
    transcript = asr.transcribe(items[0].audio)
    assert list(transcript.to_pandas()["scores.ctc"]) == [it.scores["ctc"] for it in transcript.nbest]
    speechkit.sweep(items, tmp_path, {"weights.length": [0.1, 30], "beam_size": [2, 3]}, asr, cache=False)
    table = speechkit.to_pandas(tmp_path)
    assert list(table["wer"] > 0) == list(table["weights.length"] == 30)
    (dots,) = display.plot_weights(tmp_path, "weights.length", "beam_size").axes[0].collections
    assert list(dots.get_array()) == list(table["wer"])
    with pytest.raises(OptionError, match="did you mean 'beam_size'"):
        display.plot_weights(tmp_path, "weights.length", "beam")
