import math
import random

import pytest
import torch
import torch.nn.functional as F

from speechkit import BeamSearch, CTCPrefixScorer, CTCSearch, Encoded, PieceVocabulary, VocabularyBridge
from speechkit.scorers.bridge.spelling import UNSPELLED_COST
from speechkit.testing import check_scorer
from tests.scripts import Script, batch, logs, random_rule, sentence_score, shares

LETTERS = PieceVocabulary(["<blank>", " ", "A", "B", "C", "'"])
PIECES = PieceVocabulary(["<blank>", "▁", "a", "b", "c", "'", "▁a", "▁ab", "bc", "▁cab", "ca", "abc"])
RICH = PieceVocabulary(
    [" ", "a", "b", "c", "A", "B", "C", " a", " Ab", "ca", ",", ".", " c", ". B", "-", "<|0.00|>"]
)
ALPHABET = PieceVocabulary(["<blank>", " ", *"abcdefghijklmnopqrstuvwxyz'"])
WRITTEN = PieceVocabulary([chr(code) for code in range(32, 127)] + ["é", "東", "€"])


def random_rows(vocabulary, seed):
    rng = random.Random(seed)
    return [rng.choices(range(vocabulary.end), k=rng.randrange(12)) for _ in range(25)]


def plain_text(text, vocabulary):
    if vocabulary is RICH:
        return text
    words = "".join(it if it.isalpha() or it == "'" else " " for it in text).split()
    text = " ".join(filter(None, (word.strip("'") for word in words)))
    return text.upper() if vocabulary is LETTERS else text.lower()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("lazy", "costly", "ragged"), [(0, 0, 0), (0, 1, 0), (1, 0, 1), (0, 1, 1)])
@pytest.mark.parametrize(
    ("search", "own"), [(RICH, LETTERS), (RICH, PIECES), (LETTERS, PIECES), (PIECES, LETTERS), (RICH, RICH)]
)
def test_a_sentences_shares_add_up_to_the_wrapped_scorers_own_score(search, own, lazy, costly, ragged, seed):
    rule = random_rule(own.size, seed)
    script = Script(rule, costly=costly)
    script.ragged = ragged
    rows = random_rows(search, seed)
    if own is RICH:  # whose own tokenizer joins ". B" across the space
        rows = [row for row in rows if ". B" not in search.decode(row)]
    found = shares(VocabularyBridge(script, own, search, lazy=lazy), rows, search.end)
    for row, per_token in zip(rows, found, strict=True):
        tokens = own.encode(plain_text(search.decode(row), own))
        assert sum(per_token) == pytest.approx(sentence_score(rule, 1, tokens, own.end), abs=1e-3)


@pytest.mark.parametrize("own", [LETTERS, PIECES])
def test_a_bridged_ctc_score_is_minus_ctc_loss(own):
    torch.manual_seed(0)
    logits, rows = torch.randn(1, 60, own.end), random_rows(RICH, 0)
    bridge = VocabularyBridge(CTCPrefixScorer(lambda x: x, 0, own.end), own, RICH)
    found = shares(bridge, rows, RICH.end, Encoded(logits, torch.tensor([60])))
    for row, per_token in zip(rows, found, strict=True):
        target = torch.tensor([own.encode(plain_text(RICH.decode(row), own))], dtype=torch.long)
        loss = F.ctc_loss(
            logits.log_softmax(2).transpose(0, 1), target, [60], [target.shape[1]], reduction="sum"
        )
        assert sum(per_token) == pytest.approx(-float(loss), abs=1e-2)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("own", [LETTERS, PIECES])
def test_it_conforms_and_keeps_an_ordinary_scorers_rows_in_equal_blocks(own, lazy):
    script = Script(random_rule(own.size, 0))
    check_scorer(
        VocabularyBridge(script, own, RICH, lazy=lazy),
        batch(3, 5, 4),
        eos=RICH.end,
        solo=lambda i: batch((3, 5, 4)[i]),
    )
    for rows in script.rows_seen:
        utterances = [length for length, _ in rows]
        kinds = list(dict.fromkeys(utterances))
        assert utterances == [kind for kind in kinds for _ in range(len(rows) // len(kinds))]


def test_characters_are_scored_at_once_and_marks_are_free():
    rule = random_rule(LETTERS.size, 1)
    row = [RICH.spellings.index(piece) for piece in (b" Ab", b",", b"", b" c")]
    [found] = shares(VocabularyBridge(Script(rule), LETTERS, RICH), [row], RICH.end)
    spelled = LETTERS.encode("AB C")
    each = [rule(1, tuple(spelled[:at]))[token] for at, token in enumerate(spelled)]
    assert found[:4] == pytest.approx([each[0] + each[1], 0, 0, each[2] + each[3]], abs=1e-5)


@pytest.mark.parametrize("lazy", [False, True])
def test_half_a_word_is_worth_the_best_that_it_can_become(lazy):
    def likes_cab(_, tokens):
        return [0.0 if token == (PIECES.end if tokens else 9) else -20.0 for token in range(PIECES.size)]

    bridge = VocabularyBridge(Script(likes_cab), PIECES, LETTERS, lazy=lazy)
    right, wrong = shares(bridge, [LETTERS.encode("CAB"), LETTERS.encode("BAB")], LETTERS.end)
    assert right == [0, 0, 0, 0] and wrong[0] <= -20

    heard = torch.tensor([logs(0, 0, 0, 0.6, 0.4, 0), logs(0, 0, 1, 0, 0, 0), logs(0, 0, 0, 1, 0, 0)])
    search = CTCSearch(blank=0, beam_size=1, scorers={"lm": bridge}, weights={"lm": 1})
    assert search(Encoded(heard[None], torch.tensor([3]), vocabulary=LETTERS))[0][0].text == "CAB"


def spoken(text, language="en"):
    """A function that gives the bridged CTC score of a written text, where `text` was clearly said."""
    frames = [label for token in ALPHABET.encode(text) for label in (token, 0)]
    encoded = Encoded(
        F.one_hot(torch.tensor([frames]), ALPHABET.end) * 15.0,
        torch.tensor([len(frames)]),
        languages=[language],
    )
    bridge = VocabularyBridge(CTCPrefixScorer(lambda x: x, 0, ALPHABET.end), ALPHABET, WRITTEN)
    return lambda written: sum(shares(bridge, [WRITTEN.encode(written)], WRITTEN.end, encoded)[0])


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("In 1984, yes.", "in nineteen eighty four yes"),
        ("1,984", "one thousand nine hundred and eighty four"),
        ("$5 each", "five dollars each"),
        ("$2.50", "two dollars and fifty cents"),
        ("$0.99", "ninety nine cents"),
        ("$3.5 million more", "three point five million dollars more"),
        ("100%", "a hundred percent"),
        ("at 7:05 or 10:00", "at seven oh five or ten o'clock"),
        ("the 21st of the 1990s", "the twenty first of the nineteen nineties"),
        ("555-0192", "five five five oh one nine two"),
        ("COVID-19 & -8", "covid nineteen and minus eight"),
        ("Mr. Li's café, 'tis 5km", "mister li's cafe tis five kilometers"),
    ],
)
def test_what_is_written_otherwise_is_scored_as_it_was_said(written, said):
    assert spoken(said)(written) == pytest.approx(0, abs=0.01)


def test_numbers_are_read_in_the_utterances_language():
    assert spoken("il a vingt et un ans", "fr")("Il a 21 ans.") == pytest.approx(0, abs=0.01)
    assert spoken("il a vingt et un ans", "en")("Il a 21 ans.") < -50


def test_digits_are_no_way_around_and_the_unspellable_has_its_price():
    score = spoken("we saw fifteen ships")
    assert score("We saw 50 ships") < -30 and score("We saw 15") < -50 and score("We 7") < -100
    assert score("We saw 15 東 ships") == pytest.approx(-UNSPELLED_COST, abs=0.01)
    assert score("We saw " + "9" * 200) == -math.inf  # more letters than frames, and quickly so


def test_recombining_keeps_a_beam_from_dawdling_on_free_marks():
    words = PieceVocabulary([" a", " A", " b", ",", "."])

    def decoder(_, tokens):
        if tokens and tokens[-1] > 2:  # as Whisper does, once it has written a stray mark
            return logs(0.01, 0.01, 0.01, 0.5, 0.47, 0)
        return logs(0.7, 0.2, 0.06, 0.02, 0.02, 0) if len(tokens) < 3 else logs(0, 0, 0, 0, 0.1, 0.9)

    bridge = VocabularyBridge(Script(lambda *_: [-2.0] * LETTERS.size), LETTERS, words)
    encoded = Encoded(torch.zeros(1, 30, 1), torch.tensor([30]), vocabulary=words)
    options = {"scorers": {"decoder": Script(decoder), "lm": bridge}, "weights": {"decoder": 1, "lm": 1}}
    options |= {"sos": 0, "eos": words.end, "beam_size": 3, "length_penalty": 0}
    assert BeamSearch(**options)(encoded)[0][0].cut_off
    assert BeamSearch(recombine=True, **options)(encoded)[0][0].text == "a a a"
