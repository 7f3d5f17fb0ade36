import itertools
import json
import random
import re
import shutil
import subprocess
import unicodedata

import jiwer
import pytest
import sacrebleu

import speechkit
from speechkit.cli import main
from speechkit.errors import DataError
from speechkit.experiments.scoring.statistics import bootstrap_interval, paired_p_value
from tests.experiments.conftest import TOY, write_jsonl


def random_corpus(seed, words=("a", "bb", "c", "dd", "e")):
    rng = random.Random(seed)
    said = {f"u{n}": rng.choices(words, k=rng.randrange(12)) for n in range(60)}
    heard = {
        key: [
            it
            for word in own
            for it in ([word] if rng.random() < 0.8 else rng.choices(words, k=rng.randrange(3)))
        ]
        for key, own in said.items()
    }
    return ({key: " ".join(own) for key, own in side.items()} for side in (said, heard))


@pytest.mark.parametrize("seed", range(5))
def test_counts_equal_jiwers(seed):
    said, heard = random_corpus(seed)
    metrics = speechkit.score(heard, said, normalizer="none")
    for prefix, rate, process in (
        ("", "wer", jiwer.process_words),
        ("character_", "cer", jiwer.process_characters),
    ):
        theirs = process(list(said.values()), list(heard.values()))
        assert metrics[rate] == pytest.approx(100 * getattr(theirs, rate))
        for kind in ("substitutions", "deletions", "insertions"):
            assert metrics[prefix + kind] == getattr(theirs, kind)


def sclite(folder, *arguments):
    if not shutil.which("sctk"):
        pytest.skip("sctk is not installed")
    output = subprocess.run(
        ["sctk", "sclite", *arguments, "-o", "rsum", "stdout"],
        cwd=folder,
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    _, words, _, *errors, _ = map(int, re.findall(r"\d+", re.search(r"\| Sum.*", output)[0])[:8])
    return words, errors[3]


@pytest.mark.parametrize("source", ["texts", "run"])
def test_sclite_reads_our_files_and_agrees(tmp_path, manifest, source):
    said, heard = random_corpus(0, words=[*"abcdefghijklmnop", "(uh)", "{", "/", "@", "<unk>", ";;"])
    given = (heard, said) if source == "texts" else (speechkit.decode(manifest, tmp_path / "run", TOY),)
    metrics = speechkit.score(*given, normalizer="none", out=tmp_path)
    assert metrics["errors"] > 0
    expected = metrics["words"], metrics["errors"]
    assert sclite(tmp_path, "-r", "ref.trn", "trn", "-h", "hyp.trn", "trn", "-i", "spu_id") == expected
    assert sclite(tmp_path, "-r", "ref.stm", "stm", "-h", "hyp.ctm", "ctm") == expected


def test_the_published_biasing_figures(data, capsys):
    hypotheses, references = (data / f"biasing/published.{name}.tsv.gz" for name in ("hyps", "refs"))
    assert main(["score", str(hypotheses), f"ref={references}", "normalizer=none", "format=json"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert [round(metrics[name], 3) for name in ("wer", "other_wer", "rare_wer")] == [9.608, 7.222, 30.561]


def test_words_for_an_empty_reference_are_insertions_and_the_rate_is_pooled():
    metrics = speechkit.score(
        {"a": "x y", "b": "x", "c": "p q r s"}, {"a": "", "b": "[noise] um", "c": "p q r s"}
    )
    assert (metrics["insertions"], metrics["words"], metrics["wer"]) == (3, 4, 75)
    assert speechkit.score({"a": "x"}, {"a": ""})["wer"] is None


def test_other_scripts():
    assert speechkit.score({"a": "वह काम है"}, {"a": "वह कीम है।"})["substitutions"] == 1
    for normalizer in ("auto", "english", "basic", "none"):
        assert (
            speechkit.score(
                {"a": unicodedata.normalize("NFD", "été ñ")}, {"a": "été ñ"}, normalizer=normalizer
            )["errors"]
            == 0
        )
    metrics = speechkit.score({"a": "甚至出現。"}, {"a": "甚至 出现"})
    assert metrics["wer"] == metrics["cer"] == 25


def test_a_missing_hypothesis_counts_against_and_a_stray_one_is_an_error(tmp_path, capsys):
    (tmp_path / "ref").write_text("a x y\nb z w\n")
    (tmp_path / "hyp").write_text("a x y\n")
    assert main(["score", str(tmp_path / "hyp"), f"ref={tmp_path / 'ref'}"]) == 1
    assert "WER 50.00" in capsys.readouterr().out
    with pytest.raises(DataError, match="b has no reference"):
        speechkit.score(tmp_path / "ref", tmp_path / "hyp")


def test_speakers_rare_words_oracle_and_translation(tmp_path):
    rows = [
        {
            "id": 1,
            "speaker": "x",
            "reference": "we met in Oslo today",
            "text": "we met in a slow today",
            "nbest": [{"text": ""}, {"text": "we met on Oslo today"}],
        },
        {"id": 2, "speaker": "y", "reference": "we met there again", "text": "we met there again"},
    ]
    path = write_jsonl(tmp_path / "h.jsonl", rows)
    metrics = speechkit.score(path, rare_words=["oslo"], bleu=True)
    assert [own["wer"] for own in metrics["speakers"].values()] == [40, 0]
    assert (metrics["rare_wer"], metrics["other_wer"], metrics["oracle_wer"]) == (100, 12.5, 100 / 9)
    assert speechkit.score(path, common_words=["we met in today there again a slow"])["rare_wer"] == 100
    texts, references = [row["text"] for row in rows], [[row["reference"] for row in rows]]
    assert metrics["bleu"] == sacrebleu.corpus_bleu(texts, references).score
    assert metrics["chrf"] == sacrebleu.corpus_chrf(texts, references).score


def test_the_statistics_against_brute_force():
    rng = random.Random(0)
    differences = [rng.randint(-2, 4) for _ in range(12)]
    sums = [sum(it) for it in itertools.product(*((d, -d) for d in differences))]
    exact = sum(abs(total) >= abs(sum(differences)) for total in sums) / len(sums)
    assert paired_p_value(differences) == pytest.approx(exact, abs=0.015)
    pairs = [(rng.randrange(4), rng.randrange(5, 20)) for _ in range(80)]
    draws = (rng.choices(pairs, k=80) for _ in range(4000))
    rates = sorted(100 * sum(e for e, _ in draw) / sum(n for _, n in draw) for draw in draws)
    assert bootstrap_interval(*zip(*pairs, strict=True)) == pytest.approx([rates[100], rates[-101]], abs=0.25)


def test_comparing(tmp_path, capsys):
    said, heard = random_corpus(1)
    result = speechkit.compare(heard, said, said, normalizer="none")
    assert result["p_value"] < 0.001 and result["interval"][1] < 0 and not result["lost"]
    assert {it["id"] for it in result["won"]} == {key for key in said if said[key] != heard[key]}
    assert speechkit.compare(heard, heard, said)["p_value"] == 1
    a, b = (
        write_jsonl(tmp_path / f"{n}.jsonl", [{"id": "a", "text": "x", "reference": it}])
        for n, it in enumerate("xy")
    )
    assert main(["compare", str(a), str(a)]) == 0 and "no significant difference" in capsys.readouterr().out
    assert main(["compare", str(a), str(b)]) == 1 and "another reference" in capsys.readouterr().err
