import gzip
import json
import math
import random

import pytest
import torch

from speechkit import CTCSearch, Encoded, PieceVocabulary, load_lm
from speechkit.errors import ModelError
from speechkit.models.lm import arpa
from speechkit.testing import check_scorer
from tests.conftest import ROOT
from tests.scripts import shares

WORDS = ["a", "ab", "abc", "b", "cab", "c'a", "bb"]
CHARACTERS = PieceVocabulary(["", " ", *"abc'"])
PIECES = PieceVocabulary(["", "▁", "▁A", "▁ab", "▁c", "a", "B", "bc", "b", "c", "'", ",", ".'", "<unk>"])


def random_model(words, order=3, seed=0):
    """{n-gram: (log10 probability, back-off or None)}"""
    rng = random.Random(seed)
    grams = {(word,) for word in [*words, "<s>", "</s>", "<unk>"]}
    for size in range(2, order + 1):
        shorter = sorted(gram for gram in grams if len(gram) == size - 1 and gram[-1] != "</s>")
        grams |= {(*rng.choice(shorter), rng.choice([*words, "</s>"])) for _ in range(25)}
    draw = lambda: round(-3 * rng.random(), 4)  # noqa: E731
    return {
        gram: (draw(), draw() if len(gram) < order and rng.random() < 0.7 else None) for gram in sorted(grams)
    }


def as_arpa(model):
    orders = sorted({len(gram) for gram in model})
    lines = ["\\data\\", *(f"ngram {n}={sum(len(gram) == n for gram in model)}" for n in orders)]
    for n in orders:
        lines += ["", f"\\{n}-grams:"]
        lines += [
            f"{p}\t{' '.join(g)}" + (f"\t{b}" if b is not None else "")
            for g, (p, b) in model.items()
            if len(g) == n
        ]
    return "\n".join([*lines, "", "\\end\\", ""])


def plain_score(model, words):
    def conditional(gram):
        return (
            model[gram][0]
            if gram in model
            else (model.get(gram[:-1], (0, 0))[1] or 0) + conditional(gram[1:])
        )

    known = ["<s>", *(word if (word,) in model else "<unk>" for word in words), "</s>"]
    return math.log(10) * sum(conditional(tuple(known[:stop])) for stop in range(2, len(known) + 1))


@pytest.fixture
def write(tmp_path):
    def write(contents):
        (tmp_path / "lm.arpa").write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return tmp_path / "lm.arpa"

    return write


def random_rows(vocabulary):
    rng = random.Random(1)
    return [rng.choices(range(1, vocabulary.end), k=rng.randint(0, 14)) for _ in range(200)]


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize("vocabulary", [CHARACTERS, PIECES], ids=["characters", "cased pieces"])
def test_any_tokens_get_the_score_of_their_words(write, order, vocabulary):
    model, rows = random_model(WORDS, order), random_rows(vocabulary)
    lm = load_lm(write(as_arpa(model)), vocabulary)
    sentences = [vocabulary.decode(row).lower().replace(".'", " ").replace(",", " ").split() for row in rows]
    scores, penalties = ([sum(own) for own in shares(scorer, rows, vocabulary.end)] for scorer in lm[:2])
    assert scores == pytest.approx([plain_score(model, words) for words in sentences], abs=1e-3)
    assert penalties == [-sum(len(word) for word in words if word not in WORDS) for words in sentences]
    for scorer in lm[:2]:
        check_scorer(scorer, Encoded(torch.zeros(3, 2, 1), torch.tensor([2, 1, 2]), vocabulary=vocabulary))


@pytest.mark.parametrize("unit", ["piece", "nemo"])
def test_a_model_over_tokens_is_recognised(write, unit):
    pieces = ["", "▁a", "▁b", "c", *(f"x{n}" for n in range(70))]
    names = (
        pieces if unit == "piece" else [chr(100 + token) for token in range(len(pieces))]
    )  # with U+0085 and U+00A0
    model, vocabulary = random_model(names[1:-1]), PieceVocabulary(pieces)
    lm, rows = load_lm(write(as_arpa(model)), vocabulary), random_rows(vocabulary)
    expected = [plain_score(model, [names[token] for token in row]) for row in rows]
    assert [sum(own) for own in shares(lm.scorer, rows, vocabulary.end)] == pytest.approx(expected, abs=1e-3)
    check_scorer(lm.scorer, Encoded(torch.zeros(2, 2, 1), torch.tensor([2, 1]), vocabulary=vocabulary))


def without_unknown(text):
    return as_arpa({gram: values for gram, values in random_model(WORDS).items() if "<unk>" not in gram})


@pytest.mark.parametrize(
    "vary",
    [
        lambda text: text.replace("\t", "  "),
        lambda text: "\ufeffMade by a tool\r\n\r\n" + text.replace("\n", " \r\n\r\n"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.upper(),
        lambda text: text.rstrip(),
        without_unknown,
    ],
)
def test_files_as_tools_write_them_score_alike(write, vary, monkeypatch):
    monkeypatch.setattr(arpa, "_BLOCK_BYTES", 64)
    monkeypatch.setattr(arpa, "_LONGEST_PREAMBLE", 130)
    model = random_model(WORDS)
    lm = load_lm(write(vary(as_arpa(model))), CHARACTERS)
    known, unknown = (CHARACTERS.encode(text) for text in ("ab cab b a", "ab ccc"))
    scores = [sum(own) for own in shares(lm.scorer, [known, unknown], CHARACTERS.end)]
    assert scores[0] == pytest.approx(plain_score(model, ["ab", "cab", "b", "a"]), abs=1e-4)
    assert scores[1] > -40


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-1.0\ta", "line 21: expected a log-probability, 2 words"),
        ("-1,5\ta b", "line 21: expected logs of probabilities, not -1,5"),
        ("nan\ta b", "line 21: expected logs"),
        ("-1\ta b c", "line 21: expected logs of probabilities, not -1 and c"),
        ("-1\ta zebra", "line 21: 'zebra' is not among the unigrams"),
        ("", r"it has \d+ 2-grams, but its header says"),
    ],
)
def test_a_broken_line_is_named(write, line, cause):
    lines = as_arpa(random_model(WORDS)).split("\n")
    lines[20] = line
    with pytest.raises(ModelError, match=cause):
        load_lm(write("\n".join(lines)), CHARACTERS)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (
            b"mmap lm http://kheafield.com/code format version 5\n\0",
            "KenLM binary is not supported; give its ARPA",
        ),
        (b"", "not an ARPA file"),
        (as_arpa(random_model(WORDS)).replace("\\end\\", ""), "truncated"),
        (gzip.compress(as_arpa(random_model(WORDS)).encode())[:-40], "ended before"),
        (as_arpa(random_model(["да", "нет"])), "can spell only 0%"),
    ],
    ids=["binary", "empty", "truncated", "truncated gzip", "another script"],
)
def test_what_is_no_use_is_refused(write, contents, cause):
    with pytest.raises(ModelError, match=cause):
        load_lm(write(contents), CHARACTERS)


@pytest.mark.parametrize(("weight", "text"), [(1, "a b"), (-1, "a a")])
def test_the_end_symbol_decides_the_last_word_and_a_negative_weight_turns_it_round(write, weight, text):
    model = {(word,): (-1, 0) for word in ["a", "b", "<s>", "</s>", "<unk>"]} | {("b", "</s>"): (-0.1, None)}
    scorers = {"lm": load_lm(write(as_arpa(model)), CHARACTERS).scorer}
    frames = torch.tensor([[[0, 0, 1, 0, 0, 0], [0, 1, 0, 0, 0, 0], [0, 0, 0.5, 0.5, 0, 0]]])
    search = CTCSearch(blank=0, beam_size=4, scorers=scorers, weights={"lm": weight})
    best = search(Encoded(frames, torch.tensor([3]), vocabulary=CHARACTERS))[0][0]
    assert (best.text, best.scores["lm"]) == (text, pytest.approx(plain_score(model, text.split())))


def test_the_shared_4gram_scores_as_kenlm_does(data, wav2vec2, exact):
    expected = json.loads((ROOT / "tests/data/kenlm_scores.json").read_text())["log10"]
    for vocabulary, style in [
        (wav2vec2.vocabulary, str),
        (exact.vocabulary, lambda text: f" {text.title()}."),
    ]:
        rows = [vocabulary.encode(style(text)) for text in expected]
        found = shares(load_lm(data / "lm/4gram.arpa.gz", vocabulary).scorer, rows, vocabulary.end)
        assert [sum(own) / math.log(10) for own in found] == pytest.approx(list(expected.values()), abs=1e-3)
