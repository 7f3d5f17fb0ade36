import csv
import os
import shutil

import pytest

import speechkit
from speechkit.cli import main
from speechkit.errors import OptionError
from speechkit.experiments.summaries import sweep_runs
from speechkit.models.frames import FrameModel
from tests.conftest import WAV2VEC2
from tests.experiments.conftest import TOY, results


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that a CTC or transducer encoder is given."""
    sizes, encode = [], FrameModel.encode
    monkeypatch.setattr(
        FrameModel, "encode", lambda self, clips: sizes.append(len(clips)) or encode(self, clips)
    )
    return sizes


def test_a_sweep_encodes_once_and_equals_separate_runs(manifest, lm, tmp_path, encoded, capsys):
    out = tmp_path / "it's a=b, ${c} 東"
    given = ["decode", "-m", f"data={manifest}", f"out={out}", f"model={TOY}", f"lm={lm}"]
    assert main([*given, "weights.lm=0.1,1", "beam_size=range(2,4)"]) == 0
    assert sum(encoded) == 20 and len(capsys.readouterr().out.splitlines()) == 6
    runs, table = sweep_runs(out), list(csv.DictReader((out / "summary.csv").open()))
    assert [row["run"] for row in table] == [
        f"weights.lm={w},beam_size={b}" for w in (0.1, 1) for b in (2, 3)
    ]
    for run, row in zip(runs, table, strict=True):
        alone = speechkit.decode(
            manifest,
            tmp_path / row["run"],
            TOY,
            lm=lm,
            weights={"lm": float(row["weights.lm"])},
            beam_size=int(row["beam_size"]),
        )
        assert results(run) == results(alone) and float(row["wer"]) == alone.metrics["wer"]
    same = speechkit.sweep(manifest, out, {"weights.lm": [0.1], "beam_size": [2, 5]}, TOY, lm=lm)
    assert same[0].folder == runs[0].folder and len(sweep_runs(out)) == 5


def test_a_launcher_a_config_group_and_swept_text(manifest, lm, tmp_path):
    (tmp_path / "search").mkdir()
    for name, size in (("narrow", 2), ("wide", 6)):
        (tmp_path / f"search/{name}.yaml").write_text(f"# @package _global_\nbeam_size: {size}\n")
    (tmp_path / "mine.yaml").write_text(
        f"defaults:\n  - search: narrow\n  - _self_\ndata: ???\nmodel: {TOY}\n"
    )
    given = ["decode", f"data={manifest}", "--config", str(tmp_path / "mine.yaml")]
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    assert (
        main([*given, "-m", f"out={tmp_path / 'out'}", "search=narrow,wide", f"lm=null,'{lm}'", *launcher])
        == 0
    )
    chosen = {(run.options["beam_size"], run.options["lm"]) for run in sweep_runs(tmp_path / "out")}
    assert chosen == {(2, None), (6, None), (2, str(lm)), (6, str(lm))}
    assert main([*given, f"out={tmp_path / 'one'}", "search=wide"]) == 0
    assert speechkit.Run(tmp_path / "one").options["beam_size"] == 6


def test_a_comma_sweeps_only_under_m_and_a_wrong_option_is_one_line(manifest, tmp_path, capsys):
    given = ["decode", f"data={manifest}", f"model={TOY}", f"out={tmp_path / 'run'}"]
    assert (
        main([*given, "-m", "beam_sise=2,3"]) == 2 and "did you mean 'beam_size'" in capsys.readouterr().err
    )
    assert main([*given, "hotwords=cafe,beef"]) == 0
    assert speechkit.Run(tmp_path / "run").options["hotwords"] == {"cafe": 1, "beef": 1}


def test_text_in_the_summary_is_no_formula(manifest, tmp_path):
    speechkit.sweep(manifest, tmp_path / "out", {"hotwords": ["=cafe"]}, TOY, limit=1)
    assert next(csv.DictReader((tmp_path / "out/summary.csv").open()))["hotwords"] == "'=cafe"


def test_the_cache_knows_the_model_and_precision_survives_damage_and_is_bounded(records, tmp_path, encoded):
    model, cache = shutil.copytree(TOY, tmp_path / "model"), tmp_path / "cache"
    paths = [it["audio_filepath"] for it in records]

    def misses(**options):
        encoded.clear()
        speechkit.load(model, **{"cache": cache, "precision": "fp32"} | options).transcribe(paths)
        return sum(encoded)

    assert [misses(), misses(), misses(precision="bf16")] == [20, 0, 20]
    for path in cache.iterdir():
        path.write_bytes(path.read_bytes()[:50])
    assert [misses(), misses()] == [20, 0]
    os.utime(model / "model.safetensors")
    (cache / "mine.txt").touch()
    assert misses(cache_gb=1e-5) == 20 and (cache / "mine.txt").exists()
    assert 0 < sum(path.stat().st_size for path in cache.iterdir()) <= 10_000


def test_whisper_and_its_second_model_are_cached(whisper, sample, tmp_path):
    clips, asr = [sample, sample[:40_000]], whisper()
    plain, first, second = (
        asr.transcribe(clips, ctc=WAV2VEC2, cache=cache) for cache in (None, tmp_path, tmp_path)
    )
    assert [t.nbest for t in plain] == [t.nbest for t in first] == [t.nbest for t in second]
    assert len(list(tmp_path.glob("*.encoded"))) == 4


def test_tuning_mends_a_bad_weight_resumes_and_writes_a_config(manifest, lm, tmp_path, encoded):
    given = ["tune", f"data={manifest}", f"out={tmp_path / 'best.yaml'}", f"model={TOY}", f"lm={lm}"]
    given += ["weights.lm=9", "ranges.lm=[0,9]", "beam_size=4"]
    assert main([*given, "trials=10"]) == 0 and main([*given, "trials=12"]) == 0
    trials = sweep_runs(tmp_path / "best.trials")
    assert len(trials) == 12 and sum(encoded) == 20
    assert (
        main(
            ["decode", f"data={manifest}", f"out={tmp_path / 'run'}", "--config", str(tmp_path / "best.yaml")]
        )
        == 0
    )
    best = speechkit.Run(tmp_path / "run").metrics["wer"]
    assert best == min(run.metrics["wer"] for run in trials) < trials[-1].metrics["wer"]
    with pytest.raises(OptionError, match="no weight to tune"):
        speechkit.tune(manifest, tmp_path / "none", TOY)
