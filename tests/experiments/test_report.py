import base64
import io
from html.parser import HTMLParser

import pytest

import speechkit
from speechkit.audio.reading import read_audio
from speechkit.cli import main
from tests.experiments.conftest import TOY

HOSTILE = '<script>alert(1)</script> "><img src=x>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def sources(self, wanted):
        return [attributes["src"] for tag, attributes in self.tags if tag == wanted]


def test_a_runs_page_is_self_contained_and_text_stays_text(records, tmp_path):
    items = [records[0] | {"id": HOSTILE, "text": HOSTILE * 3, "speaker": HOSTILE}, *records[1:]]
    run = speechkit.decode(items, tmp_path / "run", TOY, normalizer="none")
    speechkit.diagnose(run)
    page = Page(speechkit.report(run, audio=2))
    assert HOSTILE in page.text and f"{run.metrics['wer']:.2f}" in page.text and "not scored" in page.text
    assert not {"script", "img", "link"} & {tag for tag, _ in page.tags} and len(page.sources("audio")) == 2
    sound = read_audio(io.BytesIO(base64.b64decode(page.sources("audio")[0].partition(",")[2])))
    assert len(sound) == pytest.approx(len(read_audio(records[0]["audio_filepath"])), abs=2000)


def test_a_sweep_has_plots_and_a_comparison_its_test(manifest, lm, tmp_path):
    runs = speechkit.sweep(
        manifest,
        tmp_path / "sweep",
        {"weights.lm": [0.1, 9], "hotwords": ["$\\frac$ cafe", None]},
        TOY,
        lm=lm,
    )
    assert main(["report", str(tmp_path / "sweep")]) == 0
    plots = Page(tmp_path / "sweep/report.html").sources("img")
    assert len(plots) == 2 and all(url.startswith("data:image/svg") for url in plots)
    a, b = runs[1], runs[3]
    assert f"{speechkit.compare(a, b)['difference']:+.2f} WER points" in Page(speechkit.report(a, b)).text
