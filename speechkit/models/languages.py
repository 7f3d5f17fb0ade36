"""The languages that a checkpoint was made for."""

from collections.abc import Sequence

from speechkit.models.checkpoint import Checkpoint
from speechkit.text.languages import LANGUAGE_CODES, short_code
from speechkit.text.vocabulary import Vocabulary


def known_languages(checkpoint: Checkpoint, vocabulary: Vocabulary) -> Sequence[str]:
    """Those of its model card. Without one, English if it has no letters but a to z. Empty means unknown."""
    import yaml

    before, *header = (checkpoint.read("README.md") or b"").decode("utf-8-sig", "replace").split("---", 2)
    try:
        # The base loader reads nothing but strings, so Norwegian's "no" stays one.
        card = yaml.load(header[0], yaml.BaseLoader) if header and not before.strip() else None
    except yaml.YAMLError:
        card = None
    listed = card.get("language") if isinstance(card, dict) else None
    if listed:
        codes = [short_code(str(name)) for name in (listed if isinstance(listed, list) else [listed])]
        return [] if "multilingual" in codes else [code for code in codes if code in LANGUAGE_CODES]
    text = b"".join(vocabulary.spellings)
    return ["en"] if text.isascii() and set(text.lower()) >= set(b"abcdefghijklmnopqrstuvwxyz") else []
