"""The tokenizer files of a checkpoint, as a vocabulary."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from speechkit.errors import ModelError, OptionError, did_you_mean, first_line
from speechkit.models.checkpoint import Checkpoint
from speechkit.models.pretrained import using_transformers
from speechkit.text.pieces import PieceVocabulary, byte_level_spelling

Pieces = tuple[Mapping[int, str | bytes], Callable[[str], list[int]] | None]


def check_language(checkpoint: Checkpoint, language: str | None) -> None:
    """Refuses a language that a model with one vocabulary a language, as MMS has, does not know."""
    languages = checkpoint.json("vocab.json")
    if language not in languages:
        hint = did_you_mean(str(language), languages) or "; its codes are ISO 639-3, such as 'eng'"
        raise OptionError(f"model {checkpoint.name!r} has no adapter for language={language}{hint}")


def read_vocabulary(
    checkpoint: Checkpoint, labels: int, blank: int, language: str | None = None
) -> PieceVocabulary:
    """The vocabulary of a model that gives `labels` scores. `language` picks among an MMS model's."""
    pieces, tokenize = read_pieces(checkpoint, language)
    spelled = PieceVocabulary(pieces.values()).spellings
    known = [token for token, spelling in zip(pieces, spelled, strict=False) if spelling]
    # Some heads have a few spare rows, for control tokens that the tokenizer's files leave out.
    if max(known, default=labels) >= labels or len(pieces) < labels - 4:
        raise checkpoint.error(
            f"it has {labels} labels, but its tokenizer has {len(pieces)}: it is another's"
        )
    return PieceVocabulary(
        [pieces.get(token, "") if token != blank else "" for token in range(labels)], tokenize
    )


def read_pieces(checkpoint: Checkpoint, language: str | None = None) -> Pieces:
    """Each token's piece, and the model's own tokenizer if it has one."""
    try:
        return _read_pieces(checkpoint, language)
    except ModelError:
        raise
    except Exception as error:  # the tokenizer libraries raise nothing narrower
        raise checkpoint.error(f"cannot read its tokenizer: {first_line(error)}") from error


def _read_pieces(checkpoint: Checkpoint, language: str | None) -> Pieces:
    if tokenizer := checkpoint.json("tokenizer.json"):
        return _from_tokenizers(tokenizer)
    if checkpoint.read("merges.txt"):  # GPT-2's files from before tokenizer.json
        with using_transformers(checkpoint) as transformers:
            old = transformers.AutoTokenizer.from_pretrained(checkpoint.location, trust_remote_code=False)
        return _from_tokenizers(json.loads(old.backend_tokenizer.to_str()))
    if vocab := checkpoint.json("vocab.json"):
        vocab = vocab[language] if language else vocab
        if wrong := [piece for piece, token in vocab.items() if type(token) is not int or token < 0]:
            raise checkpoint.error(f"vocab.json gives {wrong[0]!r} no token number")
        return _from_characters(vocab, checkpoint.json("tokenizer_config.json")), None
    if serialised := checkpoint.read("tokenizer.model"):
        from sentencepiece import SentencePieceProcessor

        model = SentencePieceProcessor(model_proto=serialised)
        return {token: model.id_to_piece(token) for token in range(len(model))}, model.encode
    raise checkpoint.error("it has no tokenizer; copy the tokenizer's files from the model it was tuned from")


def _from_tokenizers(spec: dict[str, Any]) -> tuple[dict[int, str | bytes], Callable[[str], list[int]]]:
    from tokenizers import Tokenizer

    # Without the added tokens, "<pad>" in a user's text stays text.
    tokenizer = Tokenizer.from_str(
        json.dumps(spec | {"added_tokens": [], "padding": None, "truncation": None})
    )
    spell = byte_level_spelling if "ByteLevel" in json.dumps(spec.get("decoder")) else str
    pieces: dict[int, str | bytes] = {token: spell(piece) for piece, token in tokenizer.get_vocab().items()}
    pieces |= {added["id"]: "" if added["special"] else added["content"] for added in spec["added_tokens"]}
    return pieces, lambda text: list(tokenizer.encode(text, add_special_tokens=False).ids)


def _from_characters(vocab: dict[str, int], settings: dict[str, Any]) -> dict[int, str]:
    def named(role: str, default: str | None) -> str | None:
        token = settings.get(role, default)
        return token["content"] if isinstance(token, dict) else token

    pieces = {
        token: piece.lower() if settings.get("do_lower_case") else piece for piece, token in vocab.items()
    }
    if "Phoneme" in (settings.get("tokenizer_class") or ""):
        pieces = {token: piece if piece.startswith("<") else f" {piece}" for token, piece in pieces.items()}
    overrides = {named("unk_token", None): "", named("word_delimiter_token", "|"): " "}
    return pieces | {vocab[piece]: text for piece, text in overrides.items() if piece in vocab}
