import gzip
import json
import random

import pytest
import torch
from safetensors.torch import load_file

import speechkit
from speechkit.cli import main
from speechkit.errors import DataError, ModelError, OptionError
from speechkit.experiments.lm_options import LMOptions
from speechkit.experiments.lm_training import Network
from speechkit.models.lm.rnn import load_rnnlm
from speechkit.nn.backend import Backend
from speechkit.testing import check_scorer
from tests.conftest import NEMO, WAV2VEC2
from tests.scripts import shares

SMALL = {"size": 32, "epochs": 1, "learning_rate": 0.02, "device": "cpu"}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    rng, path = random.Random(0), tmp_path_factory.mktemp("text") / "text.txt.gz"
    lines = [
        f"The {rng.choice(['ferry', 'captain'])} checks the {rng.choice(['tide', 'weather'])}."
        for _ in range(200)
    ]
    path.write_bytes(gzip.compress("\r\n\r\n".join(lines).encode("utf-8-sig")))
    return path


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_the_scorer_equals_the_trained_network(text, tmp_path, cell):
    options = {"vocab_size": 30, "cell": cell, "layers": 2, **SMALL}
    assert speechkit.train_lm(text, tmp_path, **options).perplexity < 4
    lm = load_rnnlm(str(tmp_path), Backend.choose("cpu", "fp32"))
    network, end = Network(lm.vocabulary.size, LMOptions(**options)), lm.vocabulary.end
    network.load_state_dict(load_file(tmp_path / "model.safetensors"))
    tokens = lm.vocabulary.encode("The tide checks the ferry.")
    expected = network(torch.tensor([[end, *tokens]]))[0].log_softmax(1)[
        range(len(tokens) + 1), [*tokens, end]
    ]
    assert shares(lm.scorer, [tokens], end)[0] == pytest.approx(expected.tolist(), abs=1e-4)
    check_scorer(
        lm.scorer, speechkit.Encoded(torch.zeros(3, 1, 1), torch.ones(3).long(), vocabulary=lm.vocabulary)
    )


def test_an_interrupted_run_resumes_to_the_same_model_and_another_run_is_refused(text, tmp_path):
    def interrupt(progress):
        if progress.step == 23:
            raise KeyboardInterrupt

    options, steps = {"model": NEMO / "ctc.nemo", **SMALL}, []
    speechkit.train_lm(text, tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        speechkit.train_lm(text, tmp_path / "parts", report=interrupt, **options)
    speechkit.train_lm(
        text, tmp_path / "parts", report=lambda progress: steps.append(progress.step), **options
    )
    assert steps[0] == 23
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "training.safetensors") for name in ("whole", "parts"))
    )
    with pytest.raises(OptionError, match="holds a run with size=32"):
        speechkit.train_lm(text, tmp_path / "parts", **options | {"size": 8})
    with pytest.raises(OptionError, match="is not empty"):
        speechkit.train_lm(text, tmp_path, **options)


@pytest.mark.parametrize("model", [WAV2VEC2, "openai/whisper-tiny", str(NEMO / "rnnt.nemo")])
def test_the_command_trains_an_lm_that_every_search_takes(text, tmp_path, capsys, sample, model):
    assert main(["train-lm", str(text), f"out={tmp_path}", f"model={model}", "size=16", "epochs=0.3"]) == 0
    assert "held-out perplexity" in capsys.readouterr().out
    asr = speechkit.load(model, lm=tmp_path, precision="fp32", device="cpu")
    best, lm = asr.transcribe(sample).nbest[0], load_rnnlm(str(tmp_path), Backend.choose("cpu", "fp32"))
    assert best.scores["lm"] == pytest.approx(
        sum(shares(lm.scorer, [best.tokens], lm.vocabulary.end)[0]), rel=1e-4
    )
    other = speechkit.PieceVocabulary([" ", "th", "e", "t", "id"])
    bridged = speechkit.load_lm(tmp_path, other, Backend.choose("cpu", "fp32")).scorer
    own = lm.vocabulary.encode("THE TIDE" if model == WAV2VEC2 else "the tide")
    assert sum(shares(bridged, [other.encode("the tide")], other.end)[0]) == pytest.approx(
        sum(shares(lm.scorer, [own], lm.vocabulary.end)[0]), rel=1e-4
    )
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "speechkit_rnnlm", "format_version": 2}))
    with pytest.raises(ModelError, match="format version is 2"):
        load_rnnlm(str(tmp_path))


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "at least two lines"),
        (b"caf\xe9\n" * 3, "not UTF-8"),
        ("да нет\n".encode() * 9, "spell only 0%"),
    ],
)
def test_text_that_is_no_use_is_refused(tmp_path, contents, cause):
    (tmp_path / "text").write_bytes(contents)
    with pytest.raises(DataError, match=cause):
        speechkit.train_lm(tmp_path / "text", tmp_path / "lm", model=WAV2VEC2)
    assert not (tmp_path / "lm").exists()
