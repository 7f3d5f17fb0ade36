"""Past each stated limit the refusal is quick and clear, and damaged files give our own errors."""

import os
import random
import re
import resource
import shutil
import struct
import subprocess
import sys
from contextlib import suppress

import pytest

import speechkit
from speechkit.experiments.data.datasets import Dataset
from tests.conftest import ROOT
from tests.experiments.conftest import TOY
from tests.scorers.test_ngram import as_arpa, random_model
from tests.tones import WORDS, speak, tone_model

ROUNDS = int(os.environ.get("SPEECHKIT_FUZZ", 1))
VALUE = re.compile(rb'"[^"]*"|-?\d[\d.]*')


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def sparse(path, head, size):
    with path.open("wb") as file:
        file.write(head)
        file.truncate(size)
    return path


@pytest.mark.parametrize("limit", ["beam", "hotwords", "hotword file", "line", "audio"])
def test_a_limit_is_refused_under_a_cap_on_memory_and_time(limit, tmp_path, sample_path):
    command, path = ["transcribe", sample_path], tmp_path / "input.jsonl"
    if limit == "beam":
        command, cause = [*command, "beam_size=1000000"], "between 1 and 1000"
    elif limit == "hotwords":
        path.write_text("".join(f"word{n}x\n" for n in range(200_001)))
        command, cause = [*command, f"hotwords={path}"], "200"
    elif limit == "hotword file":
        command, cause = [*command, f"hotwords={sparse(path, b'word', 2**33)}"], "MB"
    elif limit == "line":
        head = b'{"text": "' + b"a" * 2**24
        command, cause = ["decode", f"data={sparse(path, head, 2**33)}", f"out={tmp_path / 'run'}"], "line 1"
    else:
        size = 101 * 3600 * 1000  # one byte a sample at 1 kHz
        head = struct.pack(
            "<4sI4s4sIHHIIHH4sI",
            b"RIFF",
            size + 36,
            b"WAVE",
            b"fmt ",
            16,
            1,
            1,
            1000,
            1000,
            1,
            8,
            b"data",
            size,
        )
        command, cause = ["transcribe", sparse(tmp_path / "long.wav", head, size + 44)], "over 100 hours"
    result = subprocess.run(
        [sys.executable, "-m", "speechkit", *command, f"model={TOY}", "device=cpu"],
        capture_output=True,
        text=True,
        preexec_fn=cap,
    )
    assert result.returncode in (1, 2) and cause in result.stderr and len(result.stderr.splitlines()) == 1


def mutate(contents, rng):
    scraps = [
        b"",
        b"\0",
        b"\xff",
        b"\n",
        b"\t",
        b" ",
        b"-1",
        b"0",
        b"nan",
        b"inf",
        b"1e999",
        b"9" * 30,
        b"[]",
        b"{}",
        b"null",
        b'"',
        b"true",
    ]
    for _ in range(rng.randint(1, 2)):
        start = rng.randrange(len(contents))
        if rng.random() < 0.5:  # a whole value, which keeps the syntax
            value = rng.choice(list(VALUE.finditer(contents)))
            contents = contents[: value.start()] + rng.choice(scraps) + contents[value.end() :]
        else:
            contents = (
                contents[:start]
                + rng.choice([*scraps, rng.randbytes(1)])
                + contents[start + rng.choice([0, 1, 1, 8]) :]
            )
    return contents


def fuzz(path, use, rounds):
    """Anything but our own errors fails the test. Returns how many mutants were refused."""
    clean, rng, accepted = path.read_bytes(), random.Random(0), 0
    use()
    for _ in range(rounds * ROUNDS):
        path.write_bytes(mutate(clean, rng))
        with suppress(speechkit.SpeechkitError):
            use()
            accepted += 1
    return rounds * ROUNDS - accepted


def test_a_damaged_arpa_file(tmp_path):
    (path := tmp_path / "lm.arpa").write_text(as_arpa(random_model(WORDS)))
    audio = speak("bad", 0, 0)
    assert fuzz(path, lambda: speechkit.load(tone_model(), lm=path, beam_size=2).transcribe(audio), 100)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        (
            "data.jsonl",
            '{"id": "a", "audio": "a.wav", "text": "b", "offset": 0.5, "duration": 1, '
            '"hotwords": ["c"], "language": "en", "speaker": 1}\n',
        ),
        ("data.csv", 'id,audio,text,start,end\n"a","a.wav","b c",0.5,2\n"b","a.wav","d",1,3\n'),
    ],
)
def test_a_damaged_manifest(tmp_path, sample_path, name, contents):
    shutil.copyfile(sample_path, tmp_path / "a.wav")
    (path := tmp_path / name).write_text(contents)
    asr, runs = speechkit.load(tone_model()), iter(range(10**6))
    assert fuzz(
        path, lambda: list(Dataset(path)) and speechkit.decode(path, tmp_path / str(next(runs)), asr), 100
    )


@pytest.mark.parametrize(
    "name", ["speechkit.json", "Encoder.mlpackage/Data/com.apple.CoreML/model.mlmodel", "source/vocab.json"]
)
def test_a_damaged_bundle(tmp_path, name):
    folder, audio = shutil.copytree(ROOT / "tests/data/bundle_v1", tmp_path / "bundle"), speak("bad", 0, 0)
    assert fuzz(folder / name, lambda: speechkit.load(folder).transcribe(audio), 60)
