import json
import shutil

import numpy as np
import pytest
import torch

import speechkit
from speechkit.errors import DataError, DecodingError, ModelError, OptionError
from speechkit.exporting import bundle as writing
from speechkit.runtime import package
from speechkit.runtime.coreml import coremltools
from speechkit.runtime.mil.program import Program, WeightFiles
from tests.conftest import GPT2, NEMO


@pytest.fixture
def copy(tdt, tmp_path):
    return shutil.copytree(tdt(joint="decision"), tmp_path / "copy")


def edit_manifest(folder, edit):
    stored = json.loads((folder / "speechkit.json").read_text())
    edit(stored)
    (folder / "speechkit.json").write_text(json.dumps(stored))


def edit_spec(path, edit):
    spec = package.read_spec(path)
    edit(spec)
    (path / "Data/com.apple.CoreML/model.mlmodel").write_bytes(spec.SerializeToString())


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda it: it.update(format_version=2), "upgrade speechkit"),
        (lambda it: it.update(labels="many"), "labels: Input should be a valid integer"),
        (lambda it: it["options"].update(scorers={"a": {"_target_": "os.getcwd"}}), "cannot set scorers"),
        (lambda it: it["options"].update(hotwords="names.txt"), "hotwords"),
        (lambda it: it["packages"].update({"../Encoder": it["packages"]["Encoder"]}), "wrong name"),
        (lambda it: it["packages"].pop("Decoder"), "no prediction network"),
        (
            lambda it: it["packages"]["Decoder"]["main"]["inputs"]["h_in"].update(shape=[9]),
            "input h_in is float32",
        ),
        (
            lambda it: it["packages"]["Encoder"]["main"]["outputs"]["encoder"].update(type="int32"),
            "says int32",
        ),
    ],
)
def test_a_manifest_that_is_wrong_is_refused_on_loading(copy, edit, cause):
    edit_manifest(copy, edit)
    with pytest.raises(ModelError, match=cause):
        speechkit.load(copy)


def test_a_package_that_is_wrong_is_refused(copy, sample):
    def rename_op(spec):
        (block,) = spec.mlProgram.functions["main"].block_specializations.values()
        next(op for op in block.operations if op.type == "softmax").type = "einstein"

    edit_spec(copy / "JointDecision.mlpackage", rename_op)
    with pytest.raises(ModelError, match="does not know the op 'einstein'"):
        speechkit.load(copy).transcribe(sample)
    (copy / "Encoder.mlpackage/Data/com.apple.CoreML/weights/weight.bin").write_bytes(b"0" * 100)
    with pytest.raises(ModelError, match=r"Encoder\.mlpackage: cannot read it"):
        speechkit.load(copy).transcribe(sample)
    edit_spec(copy / "Decoder.mlpackage", lambda spec: setattr(spec.description.output[0], "name", "other"))
    with pytest.raises(ModelError, match="output decoder is missing"):
        speechkit.load(copy)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("token_id", 9999),
        ("token_id", -1),
        ("token_prob", 1.5),
        ("duration", 77),
        ("h_out", np.nan),
        ("encoder_length", 0),
    ],
)
def test_a_wrong_value_at_run_time_is_an_error(tdt, sample, monkeypatch, name, value):
    asr, call = speechkit.load(tdt(joint="decision")), Program.__call__

    def spoiled(program, inputs):
        return {
            key: torch.full_like(it, value) if key == name else it
            for key, it in call(program, inputs).items()
        }

    monkeypatch.setattr(Program, "__call__", spoiled)
    with pytest.raises(DecodingError, match=name):
        asr.transcribe(sample)


def test_an_interrupted_or_failed_export_leaves_nothing(tmp_path, monkeypatch):
    def interrupt(step):
        if step.startswith("converting Encoder"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        speechkit.export(NEMO / "ctc.nemo", tmp_path / "out", windows=8, progress=interrupt)
    save = writing.save_package

    def save_wrong(parts, *rest):
        def off(*inputs, compute=parts[0].compute):
            return [it * 2 if it.is_floating_point() else it for it in compute(*inputs)]

        save([parts[0]._replace(compute=off)], *rest)

    monkeypatch.setattr(writing, "save_package", save_wrong)
    with pytest.raises(ModelError, match="failed its check"):
        speechkit.export(NEMO / "ctc.nemo", tmp_path / "out", windows=8)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"joint": "decision", "beam_size": 4}, "joint=split"),
        ({"joint": "both"}, "joint must be"),
        ({"windows": [0.1]}, "windows must be"),
        ({"precision": "bf16"}, "precision must be"),
        ({"lm": GPT2}, "cannot be exported"),
    ],
)
def test_what_cannot_be_exported_is_refused_at_once(tmp_path, options, cause):
    with pytest.raises(OptionError, match=cause):
        speechkit.export(NEMO / "rnnt.nemo", tmp_path / "out", **options)


def test_an_export_replaces_nothing(copy):
    with pytest.raises(DataError, match="it exists"):
        speechkit.export(NEMO / "rnnt.nemo", copy)


def test_on_macos_it_goes_through_coremltools_own_model_class(exported, clips, monkeypatch):
    """Only the native proxy is replaced, by the evaluator, so coremltools checks the calls itself."""
    folder, tools, loaded = exported(NEMO / "ctc.nemo", windows=(5, 8)), coremltools(), []
    expected = [it.tokens for it in speechkit.load(folder).transcribe(clips)]

    class Proxy:
        def __init__(self, path, units, function, *_):
            loaded.append((units, function))
            spec = package.read_spec(path := type(folder)(path))
            self.run = Program(
                spec.mlProgram.functions[function], WeightFiles(path / "Data/com.apple.CoreML"), ""
            )

        def predict(self, data, state):
            return {
                name: it.numpy()
                for name, it in self.run({key: torch.tensor(it) for key, it in data.items()}).items()
            }

        def maximum_supported_specification_version():
            return 99

    monkeypatch.setattr(tools.models.model, "_MLModelProxy", Proxy)
    monkeypatch.setattr(tools.models.model, "_macos_version", lambda: (15, 0))
    monkeypatch.setattr(tools.models.model, "_is_macos", lambda: True)
    monkeypatch.setattr(package, "has_core_ml", lambda: True)
    assert [it.tokens for it in speechkit.load(folder, compute_units="cpu_ne").transcribe(clips)] == expected
    assert set(loaded) == {("CPU_AND_NE", "window_5s"), ("CPU_AND_NE", "window_8s")}
