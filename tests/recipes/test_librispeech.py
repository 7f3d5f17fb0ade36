import pytest

from recipes import baselines, hotwords, joint, lm_fusion
from speechkit.cli import main
from speechkit.experiments.summaries import sweep_runs
from tests.conftest import ROOT, WAV2VEC2

TINY = "openai/whisper-tiny"


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))


@pytest.mark.parametrize(
    ("recipe", "words", "systems"),
    [
        (baselines, ["--models", TINY, WAV2VEC2], 4),
        (joint, ["--text", "{text}", "--minutes", "0.05", "--model", TINY], 4),
        (lm_fusion, ["--lm", "{data}/lm/4gram.arpa.gz"], 3),
        (
            hotwords,
            [
                "--lists",
                "{data}/biasing/test-other.lists.tsv",
                "--common",
                "{data}/biasing/common_words_5k.txt",
            ],
            2,
        ),
    ],
    ids=["baselines", "joint", "lm_fusion", "hotwords"],
)
def test_a_recipe_goes_from_data_to_a_table(data, tmp_path, recipe, words, systems):
    listings = (data / "LibriSpeech/dev-clean").glob("*/*/*.trans.txt")
    (tmp_path / "text").write_text(
        "".join(line.split(" ", 1)[1] for path in listings for line in path.open())
    )
    words = [word.format(data=data, text=tmp_path / "text") for word in words]
    recipe.main([str(data / "LibriSpeech"), str(tmp_path / "out"), "--limit", "3", "--trials", "2", *words])
    rows = [line.split("|") for line in (tmp_path / "out/results.md").read_text().splitlines()[2:]]
    assert len(rows) == systems and all(float(row[2]) < 50 for row in rows)


def test_the_sweep_config(data, tmp_path):
    given = [
        f"data={data}/LibriSpeech/dev-other",
        f"lm={data}/lm/4gram.arpa.gz",
        f"out={tmp_path}",
        "limit=1",
    ]
    assert main(["decode", "-m", *given, "--config", str(ROOT / "configs/lm_sweep.yaml")]) == 0
    assert len({str(run.info["weights"]) for run in sweep_runs(tmp_path)}) == 15
