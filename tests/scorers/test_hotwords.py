import random

import pytest
import torch

from speechkit import CTCSearch, Encoded, HotwordScorer, PieceVocabulary
from speechkit.scorers.hotwords.automaton import AT_GAP, Automaton, patterns
from speechkit.testing import check_scorer
from tests.scripts import shares

PIECES = ["", "a", "b", "A", "ab", "ba", "bab", "▁", "▁a", "▁B", "▁ab", "▁Aba", ",", "'s", "<unk>"]
PIECES += ["北", "京", "北京", "京北京", "<0xE4>", "<0xBA>", "<0xAC>"]


def reward(vocabulary, phrases, text):
    return sum(shares(HotwordScorer(vocabulary, phrases), [vocabulary.encode(text)], vocabulary.end)[0])


def plain_reward(phrases, text):
    """Counts each phrase in the text. A phrase's own reward is that of a list with nothing else to match."""
    words = f" {' '.join(text.lower().replace(',', ' ').split())} "
    total = 0
    for phrase, weight in phrases.items():
        alone = Automaton({phrase: weight} | {"z" * size: 1 for size in range(1, len(phrases))})
        own = alone.read(AT_GAP, patterns(phrase)[0].lstrip().encode())[1]
        total += own * sum(
            words.startswith(form, at) for form in patterns(phrase) for at in range(len(words))
        )
    return total


@pytest.mark.parametrize("seed", range(30))
def test_any_tokens_earn_exactly_the_phrases_that_they_finish(seed):
    rng, vocabulary = random.Random(seed), PieceVocabulary(PIECES)
    pool = ["a", "ab", "aba", "b", "a b", "a b a", "b a", "ab ab", "bab", "北京", "京", "京北", "a 北"]
    phrases = {phrase: rng.choice([1, 2.5, -1]) for phrase in rng.sample(pool, rng.randint(1, 6))}
    units = [[token] for token in range(1, len(PIECES) - 3)] + [[19, 20, 21]]
    rows = [sum(rng.choices(units, k=rng.randint(0, 12)), []) for _ in range(30)]  # noqa: RUF017
    found = shares(HotwordScorer(vocabulary, phrases), rows, vocabulary.end)
    expected = [plain_reward(phrases, vocabulary.decode(row)) for row in rows]
    assert [sum(own) for own in found] == pytest.approx(expected, abs=1e-4)


def test_it_conforms_with_a_list_an_utterance():
    vocabulary, lists = PieceVocabulary(PIECES), [["a b", "bab"], [], {"ab": 2, "北京": 1}]
    encoded = Encoded(torch.zeros(3, 4, 1), torch.tensor([4, 3, 2]), hotwords=lists, vocabulary=vocabulary)
    for seed in range(3):
        check_scorer(HotwordScorer(vocabulary, ["aba"]), encoded, seed=seed)


def test_an_unfinished_match_earns_nothing():
    vocabulary = PieceVocabulary(["", "▁knew", "▁new", "▁york", "er"])
    scorers = {"hotwords": HotwordScorer(vocabulary, ["New Yorker"])}
    search = CTCSearch(blank=0, beam_size=4, scorers=scorers, weights={"hotwords": 3})
    frames = torch.tensor([[[0, 0.55, 0.45, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1]]])
    found = [
        search(Encoded(frames, torch.tensor([length]), vocabulary=vocabulary))[0] for length in (1, 2, 3)
    ]
    assert [nbest[0].text for nbest in found] == ["knew", "knew york", "new yorker"]
    assert [h.scores["hotwords"] for nbest in found[:2] for h in nbest] == [0] * 4


@pytest.mark.parametrize(("letters", "text"), [("paris", "paris"), ("PARIS", "PARIS"), ("Ppari,s", "Paris,")])
def test_case_is_mapped_and_only_whole_words_match(letters, text):
    vocabulary = PieceVocabulary(["", " ", *letters])
    assert reward(vocabulary, ["Paris"], text) > 0
    assert reward(vocabulary, ["Paris"], f"{text[1]}{text} {text[:5]}{text[1]}") == pytest.approx(0, abs=1e-5)


def test_whisper_matches_inside_chinese_and_an_unspellable_entry_is_named(exact, caplog):
    assert reward(exact.vocabulary, ["北京"], "我爱北京天安门") > 0
    assert reward(exact.vocabulary, ["Zoë"], " Is zoë's here?") > 0
    assert not caplog.text
    assert reward(PieceVocabulary(["", " ", *"abc"]), ["北京", "cab", "..."], "cab") > 0
    assert "cannot spell '北京', '...'" in caplog.text


@pytest.mark.parametrize(("phrase", "repeated"), [("ab", "ab a ab, ab"), ("北京", "北京北京a北京")])
def test_once_pays_nothing_for_a_repeat(phrase, repeated):
    vocabulary = PieceVocabulary(PIECES[:17])
    scorer = HotwordScorer(vocabulary, [phrase, "b"], once=True)
    rows = [vocabulary.encode(text) for text in (phrase, repeated)]
    single, several = map(sum, shares(scorer, rows, vocabulary.end))
    assert several == pytest.approx(single) and single > 0
    check_scorer(scorer, Encoded(torch.zeros(2, 1, 1), torch.ones(2).long(), vocabulary=vocabulary))
