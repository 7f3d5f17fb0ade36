import pytest

from speechkit.errors import OptionError
from speechkit.text.phrases import MAX_PHRASES, read_phrases

CLEAN = {"Avonlea": 1.0, "New York": 2.5, "Apollo 11": 1.0, "10:30": 1.0}


@pytest.mark.parametrize(
    "text",
    [
        "Avonlea\nNew York\t2.5\nApollo 11\n10:30\n",
        "\ufeff# names\r\n\r\n Avonlea \r\nNew  York: 2.5\r\nApollo 11\r\n10:30",
        "My list\nphrase,weight\nAvonlea,\nNew York,2.5\n,\nApollo 11,1\n10:30,\n",
        '"Phrase";"Weight"\r"Avonlea";"1"\r"New York";"2,5"\r"Apollo 11";1\r"10:30";""\r',
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "a=b, [c].csv").write_bytes(text.encode())
    assert read_phrases(str(tmp_path / "a=b, [c].csv")) == CLEAN


def test_a_comma_is_part_of_a_phrase_in_quotes_or_before_another_separator(tmp_path):
    (tmp_path / "list").write_text('"Paris, Texas"\nRome, Ohio\t2E+00\n1,000 Islands\n')
    assert read_phrases(tmp_path / "list") == {"Paris, Texas": 1, "Rome, Ohio": 2, "1,000 Islands": 1}


def test_lists_mappings_and_typed_text():
    assert read_phrases(["a", " ", 747]) == read_phrases("a, 747,") == read_phrases({"a": 1, "747": 1})


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("missing.txt", "No such file"),
        ({"a": "much"}, "weight of 'a' must be a number"),
        ([None], "must be text"),
        (3, "must be a file"),
        (["a" * 300], "over 200 characters"),
        (map(str, range(10**9)), f"up to {MAX_PHRASES} phrases"),
        (b"Paris, Rome\n", "line 1: 'Paris, Rome' has several fields"),
        (b"caf\xe9\n", "not UTF-8"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, source, cause):
    if isinstance(source, bytes):
        (tmp_path / "list").write_bytes(source)
        source = tmp_path / "list"
    with pytest.raises(OptionError, match=cause):
        read_phrases(source)
