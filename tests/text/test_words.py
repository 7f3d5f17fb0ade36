import random

import pytest

from speechkit import PieceVocabulary, TokenSpan
from speechkit.text.words import split_tokens, time_words


def group_words(spellings, *timing):
    return time_words(list(split_tokens(spellings)), *timing)


def words(pieces, spans, duration=100.0):
    found = group_words(
        PieceVocabulary(pieces).spellings[:-1], [TokenSpan(*span) for span in spans], 1, duration
    )
    return [(word.text, word.start, word.end, pytest.approx(word.confidence)) for word in found]


def test_punctuation_and_lone_markers_count_in_neither_times_nor_confidence():
    pieces = ["▁", "¿", "Qu", "é", "?", "<unk>", "▁", "1", "▁-"]
    spans = [(0, 1, 0.1), (1, 1, 0.1), (2, 1, 0.5), (3, 0, 0.8), (9, 1, 0.1), (10, 1, 0.1), (11, 1, 0.1)]
    assert words(pieces, [*spans, (12, 2, 0.9), (15, 4, 0.3)], duration=16) == [
        ("¿Qué?", 2, 4, 0.4),
        ("1", 12, 14, 0.9),
        ("-", 15, 16, 0.3),
    ]


def test_a_character_in_bytes_is_one_word_and_half_of_one_is_nothing():
    pieces = ["▁", "<0xE6>", "<0x97>", "<0xA5>", "▁a", "<0xE6>"]
    assert words(pieces, [(frame, 1, 0.5) for frame in range(6)]) == [("日", 1, 4, 0.125), ("a", 4, 5, 0.5)]


@pytest.mark.parametrize("seed", range(20))
def test_words_spell_the_text_and_never_overlap(seed):
    rng = random.Random(seed)
    vocabulary = PieceVocabulary(["▁a", "b", "▁", " ", ".", "<unk>", "<0xC3>", "<0xA9>", "c d"])
    tokens = rng.choices(range(vocabulary.end), k=30)
    spans = [
        TokenSpan(start, rng.randrange(4), rng.random()) for start in sorted(rng.choices(range(20), k=30))
    ]
    found = group_words([vocabulary.spellings[token] for token in tokens], spans, 1, 18.5)
    assert " ".join(word.text for word in found) == vocabulary.decode(tokens)
    times = [0, *(time for word in found for time in (word.start, word.end)), 18.5]
    assert times == sorted(times)


def test_plain_pieces_encode_by_longest_match_and_control_tokens_stay_text():
    pieces = PieceVocabulary(["<b>", "▁a", "▁ab", "b", "▁", "<", ">"])
    assert pieces.encode("ab  a<b>z") == [2, 1, 5, 3, 6]
    assert PieceVocabulary(["<pad>", " ", "A", "B"]).encode(" AB A ") == [2, 3, 1, 2]


@pytest.mark.parametrize("text", ["「東京」へ行きます。OKです", "naïve café, ¿qué? 🙂 x", "ไม่เป็นไร ครับ"])
def test_bytes_cut_anywhere_give_whole_characters(text):
    data = text.encode()
    for cut in range(len(data) + 1):
        for spellings in ([data[:cut], data[cut:]], [bytes([byte]) for byte in data[:cut]]):
            found = group_words(spellings, [TokenSpan(n, 1, 0.9) for n in range(len(spellings))], 1, 99)
            assert "".join(word.text for word in found) == "".join(
                b"".join(spellings).decode(errors="ignore").split()
            )


def test_a_script_without_spaces_has_a_word_a_token():
    pieces = ["「", "東京", "」", "へ", "スーパ", "ー", "。", "OK", "です"]
    assert [word[0] for word in words(pieces, [(n, 1, 1) for n in range(9)])] == [
        "「東京」",
        "へ",
        "スーパー。",
        "OK",
        "です",
    ]
