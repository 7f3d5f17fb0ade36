"""Saved packages, on the evaluator, against PyTorch."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

import speechkit
from speechkit.cli import main
from speechkit.errors import OptionError
from speechkit.models.transducer.kda import KDAConfig, KDAPredictor
from speechkit.runtime.manifest import Manifest
from tests.conftest import NEMO, ROOT
from tests.experiments.conftest import TOY
from tests.models.test_seamless import save_random
from tests.recognizer.test_frame_models import assert_orderly
from tests.recognizer.test_streaming import run, text
from tests.scorers.test_ngram import as_arpa, random_model
from tests.tones import WORDS, speak

TINY = "openai/whisper-tiny"


def assert_same(bundle, source, clips, scores=True, **options):
    for found, expected in zip(
        bundle.transcribe(clips, **options), source.transcribe(clips, **options), strict=True
    ):
        assert found.tokens == expected.tokens
        assert [it.start for it in found.words] == pytest.approx(
            [it.start for it in expected.words], abs=0.021
        )
        assert not scores or found.nbest[0].scores == pytest.approx(
            expected.nbest[0].scores, abs=0.01, rel=1e-3
        )


def exact(model, **options):
    return speechkit.load(model, precision="fp32", device="cpu", **options)


def ports(bundle, package):
    signature = Manifest.load(bundle).packages[package]["main"]
    return [{name: port.shape for name, port in own.items()} for own in (signature.inputs, signature.outputs)]


@pytest.mark.parametrize("joint", ["split", "fused", "decision"])
def test_a_transducer_in_each_form(tdt, clips, joint):
    bundle, source = speechkit.load(tdt(joint=joint)), exact(NEMO / "hybrid_tdt.nemo")
    assert_same(bundle, source, clips, scores=joint != "decision")
    assert text(run(bundle, clips[-1])) == text(run(source, clips[-1], left_context=8))
    assert_orderly(bundle.transcribe(clips[-1].repeat(5)))
    if joint != "decision":
        return assert_same(bundle, source, clips[:2], beam_size=3, hotwords=["do"])
    for options in ({"beam_size": 2}, {"hotwords": ["do"]}):
        with pytest.raises(OptionError, match="export with joint=split"):
            bundle.transcribe(clips[0], **options)
    return None


def test_the_names_are_those_that_apps_load(tdt):
    bundle = tdt(joint="decision")
    assert [[list(own) for own in ports(bundle, name)] for name in Manifest.load(bundle).packages] == [
        [["audio_signal", "audio_length"], ["mel", "mel_length"]],
        [["mel", "mel_length"], ["encoder", "encoder_length"]],
        [["targets", "target_length", "h_in", "c_in"], ["decoder", "h_out", "c_out"]],
        [["encoder_step", "decoder_step"], ["token_id", "token_prob", "duration"]],
    ]
    assert ports(bundle, "Encoder")[0]["mel"][2] == 801 and ports(bundle, "JointDecision")[1]["duration"] == [
        1,
        1,
        1,
    ]


@pytest.mark.parametrize("joint", ["split", "fused", "decision"])
def test_kda(tdt, clips, tmp_path, joint):
    own = exact(NEMO / "hybrid_tdt.nemo").model
    width = own.predictor.step(torch.tensor([0]), own.predictor.init_state(1))[0].shape[1]
    torch.manual_seed(0)
    KDAPredictor(KDAConfig(own.vocabulary.end, 16, width, 2, 3, 8)).save(tmp_path)
    bundle = tdt(joint=joint, predictor=tmp_path)
    assert_same(
        speechkit.load(bundle),
        exact(NEMO / "hybrid_tdt.nemo", predictor=tmp_path),
        clips,
        joint != "decision",
    )
    inputs, outputs = ports(bundle, "DecoderJoint" if joint == "fused" else "Decoder")
    assert inputs["memory"] == outputs["next_state"] == [2, 1, 3, 8, 8]
    assert inputs["conv"] == outputs["next_conv"] == [2, 3, 1, 24, 3] and inputs["x"] == [1, 16]


def test_ctc_with_several_windows_and_hotwords(exported, clips):
    options = {"hotwords": ("the cat", "${oc.env:HOME}"), "beam_size": 4}
    folder = exported(NEMO / "ctc.nemo", windows=(5, 8), **options)
    assert_same(speechkit.load(folder), exact(NEMO / "ctc.nemo", **options), clips)
    assert_same(speechkit.load(folder, hotwords=None, beam_size=None), exact(NEMO / "ctc.nemo"), clips)
    assert list(Manifest.load(folder).packages["Encoder"]) == ["window_5s", "window_8s"]
    assert load_file(folder / "hotwords.safetensors")["closing_rewards"].max() > 0


@pytest.fixture(scope="module")
def rnnlm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rnnlm")
    (folder / "text.txt").write_text("".join(f"{one} {other}\n" for one in WORDS for other in WORDS))
    speechkit.train_lm(folder / "text.txt", folder / "lm", model=TOY, size=16, epochs=1)
    return folder / "lm"


@pytest.mark.parametrize("kind", ["rnn", "ngram"])
def test_wav2vec2_with_a_language_model_needs_nothing_but_the_bundle(exported, rnnlm, tmp_path, kind):
    (arpa := tmp_path / "lm.arpa").write_text(as_arpa(random_model(WORDS)))
    lm = shutil.copytree(rnnlm, tmp_path / "lm") if kind == "rnn" else arpa
    folder, source = exported(TOY, lm=lm), exact(TOY, lm=lm)
    tones = [speak(words, 0, 1.0) for words in ("bad", "cafe deed face")]
    bundle = speechkit.load(shutil.copytree(folder, tmp_path / "moved"))
    assert bundle.options.lm.startswith(str(tmp_path / "moved"))
    assert_same(bundle, source, tones)


def test_whisper_at_its_real_vocabulary(exported, clips):
    bundle, source = speechkit.load(exported(TINY, beam_size=3)), exact(TINY, beam_size=3)
    assert_same(bundle, source, clips[-1:])
    assert_same(bundle, source, clips[1:2], beam_size=None, prompt="word " * 30, without_timestamps=False)
    assert_same(bundle, source, clips[:1], beam_size=12)


def test_whisper_jointly_with_ctc_and_an_rnnlm(exported, clips, tmp_path):
    (tmp_path / "text.txt").write_text("the weather changes\n" * 50)
    speechkit.train_lm(tmp_path / "text.txt", tmp_path / "lm", model=NEMO / "ctc.nemo", size=16, epochs=1)
    options = {
        "ctc": NEMO / "ctc.nemo",
        "lm": tmp_path / "lm",
        "beam_size": 2,
        "sample_len": 6,
        "temperature": 0,
    }
    assert_same(speechkit.load(exported(TINY, **options)), exact(TINY, **options), clips[1:2])


@pytest.mark.parametrize("version", [1, 2])
def test_seamless(exported, clips, tmp_path, version):
    save_random(version, tmp_path)
    options = {"sample_len": 10, "target_language": "unk"}
    assert_same(speechkit.load(exported(tmp_path, **options)), exact(tmp_path, **options), clips)


@pytest.mark.parametrize("precision", ["auto", "int8"])
def test_the_commands_in_smaller_formats(tmp_path, capsys, sample_path, sample_text, precision):
    out = tmp_path / "bundle"
    assert main(["export", f"model={TINY}", f"out={out}", f"precision={precision}", "beam_size=2"]) == 0
    table = {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines()}
    assert table["Encoder"][0] == precision.replace("auto", "fp16") and table["Preprocessor"][0] == "fp32"
    assert float(table["Encoder"][2]) == pytest.approx(16.5 if precision == "auto" else 8.3, abs=0.5)
    assert main(["transcribe", str(sample_path), f"model={out}", "format=jsonl"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["text"] == sample_text and len(result["nbest"]) == 2


def test_the_check_can_be_run_again(tdt, capsys):
    assert main(["check", str(tdt(joint="fused"))]) == 0
    assert "DecoderJoint" in capsys.readouterr().out
    assert main(["check", str(tdt(joint="fused")), f"model={NEMO / 'ctc.nemo'}"]) == 1


def test_format_1_still_decodes():
    assert_same(
        speechkit.load(ROOT / "tests/data/bundle_v1"),
        exact(TOY, beam_size=4, hotwords=["face"]),
        [speak("face bad", 0)],
    )
