import json
import random
import wave

import pytest

from tests.conftest import ROOT
from tests.scorers.test_ngram import as_arpa, random_model
from tests.tones import WORDS, sentence, speak

TOY = str(ROOT / "tests/data/tones")


def write_wav(path, samples, rate=16_000):
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples.clamp(-1, 1) * 32767).short().numpy().tobytes())
    return path


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))


@pytest.fixture(scope="session")
def records(tmp_path_factory):
    """Noisy tones, on which the toy models make a few errors."""
    folder, rng = tmp_path_factory.mktemp("tones"), random.Random(0)
    texts = [sentence(rng) for _ in range(20)]
    return [
        {
            "id": f"u{19 - n}",
            "audio_filepath": str(write_wav(folder / f"{n}.wav", speak(text, n, noise=0.3 + n / 40))),
            "text": text,
            "speaker": f"s{n % 3}",
        }
        for n, text in enumerate(texts)
    ]


@pytest.fixture
def manifest(records, tmp_path):
    return write_jsonl(tmp_path / "data.jsonl", records)


@pytest.fixture
def long_manifest(records, tmp_path):
    return write_jsonl(tmp_path / "long.jsonl", (records[n % 20] | {"id": f"n{n}"} for n in range(1000)))


@pytest.fixture(scope="session")
def lm(tmp_path_factory):
    path = tmp_path_factory.mktemp("lm") / "a=b, [1] #2 ${x} 東.arpa"
    path.write_text(as_arpa(random_model(WORDS)))
    return path


def results(run):
    return [(row["id"], row["text"], row.get("nbest")) for row in run.rows()]
