import json
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

import speechkit
from speechkit.cli import main
from speechkit.errors import DataError
from speechkit.experiments.runs import locked
from speechkit.experiments.worker import Worker
from tests.conftest import ROOT
from tests.experiments.conftest import TOY, results, write_jsonl


@pytest.fixture
def decoded(monkeypatch):
    """The ids that this process decodes."""
    ids, decode = [], Worker.decode
    monkeypatch.setattr(
        Worker,
        "decode",
        lambda self, items, *rest: ids.extend(it.id for it in items) or decode(self, items, *rest),
    )
    return ids


def test_a_run_holds_the_apis_results_in_order_and_its_config_repeats_it(
    manifest, records, lm, tmp_path, capsys
):
    out = tmp_path / "a=b, ${c} [東]"
    assert (
        main(["decode", f"data={manifest}", f"out={out}", f"model={TOY}", f"lm={lm}", "precision=fp32"]) == 0
    )
    run = speechkit.Run(out)
    assert f"WER {run.metrics['wer']:.2f}" in capsys.readouterr().out and run.metrics["rtfx"] > 0
    expected = speechkit.load(TOY, lm=lm, precision="fp32").transcribe(
        [it["audio_filepath"] for it in records]
    )
    assert [(row["id"], row["text"]) for row in run.rows()] == [
        (it["id"], t.text) for it, t in zip(records, expected, strict=True)
    ]
    assert [row["scores"] for row in run.rows()] == [
        pytest.approx(t.nbest[0].scores, abs=1e-3) for t in expected
    ]
    assert set(run.info["revisions"]) == {"model", "lm"} and "torch" in run.info["versions"]
    for again in (out, tmp_path / "again"):
        assert main(["decode", f"out={again}", "--config", str(out / "config.yaml")]) == 0
        assert results(speechkit.Run(again)) == results(run)


def test_a_killed_run_resumes(long_manifest, tmp_path, decoded):
    out = tmp_path / "run"
    process = subprocess.Popen(
        [sys.executable, "-m", "speechkit", "decode", f"data={long_manifest}", f"out={out}", f"model={TOY}"]
    )
    while process.poll() is None and not (
        (out / "hyps.jsonl").exists() and (out / "hyps.jsonl").stat().st_size
    ):
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    with (out / "hyps.jsonl").open("ab") as file:
        file.write('{"id": "torn 東'.encode()[:-1])
    before = list(speechkit.Run(out).rows())
    with pytest.raises(DataError, match="unfinished"):
        speechkit.score(out)
    after = list(speechkit.decode(long_manifest, out, TOY).rows())
    assert after[: len(before)] == before and [row["id"] for row in after] == [f"n{n}" for n in range(1000)]
    assert decoded == [row["id"] for row in after[len(before) :]] and decoded


def test_nothing_else_mixes_into_a_run(manifest, records, lm, tmp_path):
    out, own_lm = tmp_path / "run", shutil.copy(lm, tmp_path / "lm.arpa")
    speechkit.decode(manifest, out, TOY, lm=own_lm)
    before = {path: path.read_bytes() for path in out.iterdir()}
    for data, options, message in [
        (manifest, {"beam_size": 2}, "beam_size=None, not 2"),
        (manifest, {"normalizer": "none"}, "normalizer=auto"),
        (records[::-1], {}, "not at its place"),
        (records[:5], {}, "not at its place"),
        ([records[0] | {"text": "other"}, *records[1:]], {}, "u19 has changed"),
    ]:
        with pytest.raises(DataError, match=message):
            speechkit.decode(data, out, TOY, lm=own_lm, **options)
    with locked(out), pytest.raises(DataError, match="another process"):
        speechkit.decode(manifest, out, TOY, lm=own_lm)
    speechkit.decode(manifest, out, TOY, lm=own_lm, batch_size=3)
    own_lm.write_text(lm.read_text() + "\n")
    with pytest.raises(DataError, match="revisions"):
        speechkit.decode(manifest, out, TOY, lm=own_lm)
    assert {path: path.read_bytes() for path in out.iterdir()} == before
    (tmp_path / "config.yaml").write_text("mine: 1")
    with pytest.raises(DataError, match="not a run's"):
        speechkit.decode(manifest, tmp_path, TOY)


def test_an_unreadable_item_counts_against_the_run_and_is_tried_again(records, tmp_path, capsys, decoded):
    manifest = write_jsonl(
        tmp_path / "m.jsonl", [records[0], records[1] | {"audio_filepath": "late.wav"}, records[2]]
    )
    command = ["decode", f"data={manifest}", f"out={tmp_path / 'run'}", f"model={TOY}"]
    assert main(command) == 1 and "u18: " in capsys.readouterr().err
    metrics = speechkit.Run(tmp_path / "run").metrics
    assert metrics["failed"] == 1 and metrics["deletions"] >= len(records[1]["text"].split())
    shutil.copy(records[1]["audio_filepath"], tmp_path / "late.wav")
    assert main(command) == 0 and decoded == ["u19", "u18", "u17", "u18"]
    clean = speechkit.decode(records[:3], tmp_path / "clean", TOY)
    assert [row[:2] for row in results(speechkit.Run(tmp_path / "run"))] == [
        row[:2] for row in results(clean)
    ]


def test_items_bring_their_own_hotwords_and_languages(exact, sample, tmp_path):
    own = [{}, {"hotwords": ["ferry captain"]}, {"language": "de-AT"}, {"language": "Klingon"}]
    run = speechkit.decode(
        ({"audio": sample} | it for it in own), tmp_path, exact, language="en", sample_len=30
    )
    plain, biased, german, unknown = run.rows()
    assert "hotwords" not in plain["scores"] and biased["scores"]["hotwords"] > 0
    assert (plain["language"], german["language"]) == ("en", "de") and "klingon" in unknown["error"]
    assert run.metrics["wer"] is None and run.metrics["failed"] == 1


def test_a_stored_run_opens_and_one_of_a_later_format_is_refused(tmp_path):
    run = speechkit.Run(shutil.copytree(ROOT / "tests/data/run_v1", tmp_path / "run"))
    assert speechkit.score(run)["errors"] == run.metrics["errors"] > 0
    assert "Worst utterances" in speechkit.report(run).read_text()
    (run.folder / "run.json").write_text(json.dumps(run.info | {"format_version": 2}))
    with pytest.raises(DataError, match="format version is 2"):
        speechkit.Run(run.folder)


def test_a_cluster_gives_the_same_run_although_a_worker_is_killed(long_manifest, lm, tmp_path):
    options, killed = {"lm": lm, "precision": "fp32", "limit": 600}, []

    def kill_one(now):
        if now.done and not killed:
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            listening = [
                it.laddr.ip for process in family for it in process.net_connections() if it.status == "LISTEN"
            ]
            assert set(listening) == {"127.0.0.1"}
            killed.append(max(family[1:], key=lambda process: process.memory_info().rss))
            killed[0].kill()

    spread = speechkit.decode(
        long_manifest, tmp_path / "spread", TOY, devices=["cpu", "cpu"], progress=kill_one, **options
    )
    alone = speechkit.decode(long_manifest, tmp_path / "alone", TOY, **options)
    assert killed and [row[:2] for row in results(spread)] == [row[:2] for row in results(alone)]
    assert [row["score"] for row in spread.rows()] == pytest.approx(
        [row["score"] for row in alone.rows()], abs=1e-3
    )


def test_a_schedulers_address(manifest, tmp_path, capsys):
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        command = [
            "decode",
            f"data={manifest}",
            f"out={tmp_path / 'run'}",
            f"scheduler={cluster.scheduler_address}",
        ]
        assert main([*command, "model=./nowhere"]) == 1 and "nowhere" in capsys.readouterr().err
        assert main([*command, f"model={TOY}"]) == 0
    assert speechkit.Run(tmp_path / "run").metrics["utterances"] == 20
