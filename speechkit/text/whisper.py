"""Whisper's byte-level vocabulary and its control tokens."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from speechkit.text.languages import LANGUAGE_CODES
from speechkit.text.pieces import byte_level_spelling
from speechkit.transcript import Seconds

TIMESTAMP_STEP: Seconds = 0.02
TIMESTAMPS = 1501


class WhisperVocabulary:
    """Text tokens come first, then the end, then control tokens, then timestamps."""

    def __init__(self, pieces: models.BPE, added: Mapping[str, int], size: int) -> None:
        # The tokenizer never learns the control tokens, so "<|endoftext|>" in a prompt stays text.
        self._tokenizer = Tokenizer(pieces)
        self._tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        self._tokenizer.decoder = decoders.ByteLevel()
        self.size = size
        self.start = added["<|startoftranscript|>"]
        self.end = self.start - 1
        self.start_of_previous = added["<|startofprev|>"]
        self.no_timestamps = added["<|notimestamps|>"]
        self.no_speech = self.no_timestamps - 1  # its name differs between releases
        self.first_timestamp = self.no_timestamps + 1
        self.tasks = {task: added[f"<|{task}|>"] for task in ("transcribe", "translate")}
        self.languages = {code: added[f"<|{code}|>"] for code in LANGUAGE_CODES if f"<|{code}|>" in added}

    @cached_property
    def spellings(self) -> tuple[bytes, ...]:
        pieces = (self._tokenizer.id_to_token(token) or "" for token in range(self.end))
        return (*map(byte_level_spelling, pieces), *[b""] * (self.size - self.end))

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        text: str = self._tokenizer.decode([token for token in tokens if token < self.end])
        return text.replace("\N{REPLACEMENT CHARACTER}", "").strip()  # the bytes of half a character

    def seconds(self, timestamp: int) -> Seconds:
        return (timestamp - self.first_timestamp) * TIMESTAMP_STEP
