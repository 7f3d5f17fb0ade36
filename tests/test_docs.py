import re

import pytest

import speechkit
from speechkit.recognizer.options import OPTION_NAMES
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name
)
def test_the_examples_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    exec("\n".join(EXAMPLE.findall(page.read_text())), names)
    assert "captain" in names["t"].text.lower()


def test_every_option_is_documented():
    page = (ROOT / "docs/options.md").read_text()
    assert [name for name in OPTION_NAMES if f"`{name}`" not in page] == []


def test_every_public_name_imports():
    assert all(getattr(speechkit, name).__name__ == name for name in speechkit.__all__)
