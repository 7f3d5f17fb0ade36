import pytest
import torch
import torch.nn.functional as F

import speechkit
from speechkit.audio.reading import read_audio
from speechkit.cli import main
from speechkit.experiments.restyling import restyle
from speechkit.experiments.scoring.normalizers import normalizer_named
from speechkit.text.respelling import Respeller
from tests.conftest import NEMO, WAV2VEC2
from tests.experiments.conftest import TOY


def test_the_scores_are_ctc_losses_and_a_wide_beam_leaves_no_search_errors(manifest, lm, tmp_path, capsys):
    asr = speechkit.load(TOY, precision="fp32", lm=lm, weights={"lm": 2}, skip_threshold=1)
    narrow, wide = (
        speechkit.decode(manifest, tmp_path / str(size), asr, beam_size=size) for size in (1, 300)
    )
    assert (
        main(["diagnose", str(narrow.folder)]) == 0 and "a wider beam could help" in capsys.readouterr().out
    )
    assert (
        narrow.diagnosis["verdicts"]["search error"]
        > 0
        == speechkit.diagnose(wide)["verdicts"]["search error"]
    )
    rows = {row["id"]: row for row in narrow.rows()}
    assert [it["id"] for it in narrow.diagnosis["utterances"]] == [
        key for key, row in rows.items() if row["text"] != row["reference"]
    ]
    for finding in narrow.diagnosis["utterances"]:
        log_probs = (
            asr.model.encode([read_audio(rows[finding["id"]]["audio"])]).output.log_softmax(2).transpose(0, 1)
        )
        target = torch.tensor([asr.vocabulary.encode(finding["reference"])])
        loss = F.ctc_loss(log_probs, target, [len(log_probs)], [target.shape[1]], asr.model.blank, "sum")
        assert finding["reference_scores"]["ctc"] == pytest.approx(-float(loss), abs=0.01)


def test_the_scorer_that_preferred_the_error_is_named(records, tmp_path):
    item = next(it for it in records if " " in it["text"])
    options = {"hotwords": ["dab"], "weights": {"hotwords": 30}, "beam_size": 8, "precision": "fp32"}
    run = speechkit.decode([item], tmp_path, TOY, **options)
    assert speechkit.diagnose(run)["preferred_by"] == {"hotwords": 1}


@pytest.mark.parametrize(
    "options",
    [
        {"model": "openai/whisper-tiny"},
        {"model": "openai/whisper-tiny", "ctc": WAV2VEC2},
        {"model": WAV2VEC2, "beam_size": 16},
    ],
)
def test_a_false_reference_is_the_models_error(sample, sample_text, tmp_path, options):
    items = [(sample, sample_text.upper().replace("ISLAND", "HARBOUR")), (sample, sample_text + " 東")]
    run = speechkit.decode(items, tmp_path, normalizer="basic", precision="fp32", **options)
    finding, foreign = speechkit.diagnose(run, data=items)["utterances"]
    assert finding["verdict"] == "model error" and finding["margin"] > 0
    assert finding["hypothesis_scores"] == pytest.approx(
        {name: next(run.rows())["scores"][name] for name in finding["gains"]}, abs=0.5
    )
    assert (foreign["verdict"] == "not scored") == (options["model"] == WAV2VEC2)


def test_a_transducers_reference_is_scored(records, tmp_path):
    run = speechkit.decode([records[0] | {"text": "fed ace"}], tmp_path, NEMO / "hybrid_tdt.nemo")
    assert speechkit.diagnose(run)["preferred_by"] == {"decoder": 1}


def test_a_reference_takes_the_hypothesiss_style(exact):
    respeller = Respeller(exact.vocabulary, exact.vocabulary)
    reference = "MISTER ALLEN PAID FIVE DOLLARS THERE I THINK AT THE WELL KNOWN INN"
    heard = "Mr. Allen paid $5 there, think at the well-known Sin."
    assert (
        restyle(reference, heard, normalizer_named("english"), respeller)
        == "Mr. Allen paid $5 there, I think at the well-known Inn."
    )
