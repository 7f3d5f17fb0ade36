import importlib.util
import json
import shutil
from dataclasses import dataclass

import pytest
import torch
import yaml
from safetensors.torch import load_file

import speechkit
from speechkit.audio.tape import Tape
from speechkit.cli import main
from speechkit.errors import ModelError
from speechkit.models.espnet import model as espnet_model
from speechkit.models.frames import encode_each
from tests.conftest import ROOT
from tests.tones import speak

FOLDER = ROOT / "tests" / "data" / "espnet"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
CLIPS = [speak(text, seed) for seed, text in enumerate(EXPECTED["texts"])]
HAS_ESPNET = importlib.util.find_spec("espnet2") is not None


@dataclass
class SavedEncoder:
    """What ESPnet's encoder gave for each clip, which it knows by its length."""

    checkpoint: object
    device: object
    frame_duration = 0.04

    def __call__(self, waveforms):
        saved = load_file(FOLDER / "encoded.safetensors")
        return encode_each(lambda waveform: saved[str(len(waveform))], waveforms, 0, torch.device("cpu"))


@pytest.fixture
def saved_encoder(monkeypatch):
    if not HAS_ESPNET:
        monkeypatch.setattr(espnet_model, "EspnetEncoder", SavedEncoder)


@pytest.mark.usefixtures("saved_encoder")
@pytest.mark.parametrize("run", EXPECTED["runs"], ids=lambda run: str(run["settings"]))
def test_a_batch_gives_espnets_nbest_lists_and_scores(run):
    asr = speechkit.load(FOLDER / "asr", lm=FOLDER / "lm", precision="fp32", device="cpu", **run["settings"])
    for transcript, expected in zip(asr.transcribe(CLIPS), run["nbests"], strict=True):
        # Our list keeps one of the token sequences that spell a text, and nothing impossible.
        by_text = {}
        for wanted in expected:
            if wanted["score"] > -1e8:
                by_text.setdefault(asr.vocabulary.decode(wanted["tokens"]), wanted)
        assert [h.tokens for h in transcript.nbest] == [wanted["tokens"] for wanted in by_text.values()]
        for hypothesis, wanted in zip(transcript.nbest, by_text.values(), strict=True):
            assert hypothesis.score == pytest.approx(wanted["score"], abs=1e-3)
            assert hypothesis.scores == pytest.approx(wanted["scores"], abs=1e-3)
            assert not hypothesis.cut_off


@pytest.mark.usefixtures("saved_encoder")
def test_a_packed_model_and_a_decode_yaml_on_the_command_line(tmp_path, capsys, monkeypatch):
    shutil.copytree(FOLDER, tmp_path / "exp")
    meta = {
        "files": {"asr_model_file": "exp/asr/valid.acc.ave.pth", "lm_file": "exp/lm/valid.acc.ave.pth"},
        "yaml_files": {"asr_train_config": "exp/asr/config.yaml", "lm_train_config": "exp/lm/config.yaml"},
    }
    (tmp_path / "meta.yaml").write_text(yaml.safe_dump(meta))
    (tmp_path / "decode.yaml").write_text(
        yaml.safe_dump(EXPECTED["runs"][0]["settings"] | {"minlenratio": 0.0})
    )
    monkeypatch.setattr("speechkit.audio.tape.Tape.open", lambda *_: Tape(CLIPS[0]))
    options = [f"model={tmp_path}", f"lm={tmp_path}", "precision=fp32", "format=jsonl"]
    assert main(["transcribe", __file__, *options, "--config", str(tmp_path / "decode.yaml")]) == 0
    best = json.loads(capsys.readouterr().out)["nbest"][0]
    assert best["score"] == pytest.approx(EXPECTED["runs"][0]["nbests"][0][0]["score"], abs=1e-3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"decoder": "rnn"}, "decoder='rnn' is not supported"),
        ({"frontend": "s3prl"}, "could run code"),
        ({"frontend_conf": {"fs": 8000}}, "16000 Hz"),
        ({"normalize_conf": {"stats_file": "exp/stats.npz"}}, "lacks exp/stats.npz"),
        ({"lm": "seq_rnn"}, "not the config that ESPnet saves with an ASR"),
        pytest.param(
            {}, r"pip install '\.\[espnet\]'", marks=pytest.mark.skipif(HAS_ESPNET, reason="installed")
        ),
    ],
)
def test_what_cannot_run_is_refused_by_name(tmp_path, change, cause):
    shutil.copy(FOLDER / "asr" / "valid.acc.ave.pth", tmp_path)
    config = yaml.safe_load((FOLDER / "asr" / "config.yaml").read_text())
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config | change))
    with pytest.raises(ModelError, match=cause):
        speechkit.load(tmp_path / "valid.acc.ave.pth")
