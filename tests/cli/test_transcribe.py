import json
import shutil
import subprocess
import sys

import pytest

from speechkit.cli import main
from speechkit.cli.overrides import read_options
from tests.conftest import ROOT

TINY = "model=openai/whisper-tiny"


def run(*arguments, python=(), **options):
    command = [sys.executable, *python, "-m", "speechkit", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    "arguments", [["--help"], ["transcribe", "--help"], ["transcribe", "a.wav", "patience=2"]]
)
def test_help_and_option_errors_do_not_import_torch(arguments):
    result = run(*arguments, python=["-X", "importtime"])
    assert "usage: speechkit" in result.stdout or "patience needs beam_size" in result.stderr
    assert "speechkit.cli" in result.stderr
    assert " torch" not in result.stderr


def test_bad_files_get_a_line_each_and_the_others_are_transcribed(tmp_path, sample_path, sample_text):
    odd = shutil.copyfile(sample_path, tmp_path / "take=2, [a] #1 ${x} 東京.flac").name
    (tmp_path / "empty.wav").touch()
    (tmp_path / "corrupt.mp3").write_bytes(b"no audio here" * 50)
    result = run(
        "transcribe", "missing.wav", odd, TINY, "empty.wav", "corrupt.mp3", sample_path, cwd=tmp_path
    )
    assert result.returncode == 1
    assert result.stdout.splitlines() == [f"{odd}\t{sample_text}", f"{sample_path}\t{sample_text}"]
    errors = [line for line in result.stderr.splitlines() if not line.endswith("% transcribed")]
    assert [line.split(": ")[1] for line in errors] == [
        "missing.wav",
        "empty.wav",
        "corrupt.mp3",
    ]


def test_progress_goes_to_stderr(capsys, monkeypatch, sample_path, sample_text):
    monkeypatch.setattr("speechkit.cli.progress._SECONDS_BETWEEN_LINES", 0)
    assert main(["transcribe", str(sample_path), TINY]) == 0
    out, err = capsys.readouterr()
    assert (out.strip(), err.splitlines()[-1]) == (sample_text, "100% transcribed")


def test_a_users_scorer_is_one_target_in_the_working_folder(tmp_path, sample_path):
    (tmp_path / "mine.py").write_text("from speechkit.scorers.length import LengthBonus as Bonus\n")
    overrides = ["+scorers.mine._target_=mine.Bonus", "+weights.mine=0.1", "format=jsonl", "beam_size=2"]
    result = json.loads(run("transcribe", sample_path, TINY, *overrides, cwd=tmp_path, python=["-P"]).stdout)
    assert (result["file"], result["language"]) == (str(sample_path), "en")
    assert result["nbest"][0]["scores"]["mine"] == len(result["nbest"][0]["tokens"]) + 1


@pytest.mark.parametrize(
    ("argument", "code", "message"),
    [
        ("beam_sise=5", 2, "did you mean 'beam_size'"),
        ("fromat=jsonl", 2, "did you mean 'format'"),
        ("--beam-size=5", 2, "options are written key=value"),
        ("beam_size=2,5", 2, "beam_size='2,5' is not valid"),
        ("beam_size=${nothing}", 2, "beam_size: Interpolation key"),
        ("format=doc", 2, "format must be one of"),
        ("--config=missing.yaml", 2, "no such config file"),
        ("model=./missing", 1, "model './missing': not a folder"),
        ("model=no such model", 1, "no such model on the hub"),
    ],
)
def test_one_clear_line(capsys, sample_path, argument, code, message):
    assert main(["transcribe", str(sample_path), argument]) == code
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


@pytest.mark.parametrize(
    "config", sorted((ROOT / "configs").glob("whisper_*.yaml")), ids=lambda path: path.name
)
def test_the_configs_show_an_nbest_table(capsys, sample_path, config):
    assert main(["transcribe", str(sample_path), "--config", str(config), "nbest=2"]) == 0
    header, first, _ = capsys.readouterr().out.splitlines()
    assert header.split() == ["rank", "rank_score", "score", "decoder", "text"]
    assert "ferry captain" in first


@pytest.mark.parametrize("text", ["Hello, world", "a=b #c [d] ${x} 東京", "it's 007", "1e3", "'tis so, 'tis"])
def test_text_options_are_taken_as_typed(text):
    assert read_options([f"prompt={text}", f"model={text}"], None) == {"prompt": text, "model": text}


@pytest.mark.parametrize("name", ["mine.yaml", "mine.yml", "mine.YAML"])
def test_overrides_follow_hydras_grammar_on_top_of_the_file(tmp_path, name):
    config = tmp_path / name
    config.write_bytes(
        b"\xef\xbb\xbf# mine\r\nbeam_size: 3\r\nnbest: ${beam_size}\r\nweights: {length: 1}\r\n"
    )
    overrides = [
        "beam_size=4",
        "temperature=[0,0.5]",
        "weights.decoder=2",
        "prompt='a, b'",
        "+scorers.x.path=a=b,c",
    ]
    assert read_options(overrides, config) == {
        "beam_size": 4,
        "nbest": 4,
        "weights": {"length": 1, "decoder": 2},
        "temperature": [0, 0.5],
        "prompt": "a, b",
        "scorers": {"x": {"path": "a=b,c"}},
    }


def test_a_folder_stands_for_its_recordings(tmp_path, sample_path, capsys):
    for name in ("talk.flac", "talk.WAV", "day 2/talk.flac", ".hidden.flac", "notes.txt"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(sample_path, tmp_path / "in" / name)
    assert main(["transcribe", str(tmp_path / "in"), TINY, "format=vtt", f"out={tmp_path / 'out'}"]) == 0
    written = sorted(path.relative_to(tmp_path / "out").as_posix() for path in tmp_path.rglob("*.vtt"))
    assert written == ["day 2/talk.vtt", "talk.WAV.vtt", "talk.flac.vtt"]
    assert main(["transcribe", str(tmp_path / "out")]) == 1 and "no audio files" in capsys.readouterr().err
