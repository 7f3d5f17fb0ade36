"""What the model families' pipelines share: each decodes batches of windows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

import psutil
import torch

from speechkit.audio.tape import Tape
from speechkit.audio.windows import Window, WindowSizes
from speechkit.recognizer.options import Options
from speechkit.recognizer.passages import Passage
from speechkit.transcript import Hypothesis, Seconds, Source

if TYPE_CHECKING:
    from speechkit.recognizer.fusion import Fusion

ProgressCallback = Callable[[float], None]
"""Called with how many items are done; a recording under way counts as its share."""


class Clip(NamedTuple):
    name: str
    tape: Tape
    hotwords: Mapping[str, float]
    language: str | None = None  # in place of the options'
    source: Source | None = None


@dataclass(eq=False)
class Recording:
    """What the windows of one clip have in common. A pipeline reads and updates it."""

    clip: Clip
    is_long: bool
    language: str | None
    language_scores: dict[str, float] = field(default_factory=dict)
    earlier_tokens: list[int] = field(default_factory=list)
    """The text so far, where it is the next window's prompt."""
    timings: dict[str, Seconds] = field(default_factory=lambda: {"encoder": 0.0, "search": 0.0})
    refusal: str | None = None
    """Why the scorers cannot serve this recording, which then has no more windows."""


class Piece(NamedTuple):
    recording: Recording
    window: Window
    retries: int = 0  # of this stretch, before this one


class Pipeline(Protocol):
    """A model under one set of options."""

    options: Options
    device: torch.device
    fusion: "Fusion"
    weights: dict[str, float]
    """Of every share."""
    length_penalty: float | None
    language: str | None
    batch_size: int
    sizes: WindowSizes
    in_turn: bool
    """Whether a window has to wait for the text of the one before."""
    follows_speech: bool
    """Whether words come in the order of the speech, which they do not in a translation."""
    invents: bool
    """Whether it may write words for a sound that is not speech."""

    def batches(self, pieces: Sequence[Piece]) -> Iterator[list[Piece]]: ...

    def decode(self, batch: Sequence[Piece]) -> list[Passage | None]:
        """None stands for no speech. A passage that stops before its window does leaves the rest unheard."""


def free_memory(device: torch.device) -> int:
    """In bytes."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def distinct_texts(nbest: Sequence[Hypothesis], size: int | None) -> list[Hypothesis]:
    """Token sequences that differ can spell one text."""
    by_text: dict[str, Hypothesis] = {}
    for hypothesis in nbest:
        by_text.setdefault(hypothesis.text, hypothesis)
    return list(by_text.values())[:size]


def share_time(batch: Sequence[Piece], shares: Sequence[float], **timings: Seconds) -> None:
    for piece, share in zip(batch, shares, strict=True):
        for name, seconds in timings.items():
            piece.recording.timings[name] += seconds * share / sum(shares)
