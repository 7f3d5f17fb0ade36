"""What searches and recognisers return."""

import os
import weakref
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar

Seconds = float


@dataclass(frozen=True, slots=True)
class TokenSpan:
    """When a token was heard, and how surely."""

    start: Seconds
    duration: Seconds
    """0 for an RNN-T token, and for a TDT token that leaves the search on its frame."""
    confidence: float
    """The model's own probability of the token; scorers have no part in it."""


@dataclass(frozen=True, kw_only=True)
class Word:
    text: str
    """With the punctuation that touches it."""
    start: Seconds
    end: Seconds
    confidence: float


@dataclass(frozen=True, kw_only=True)
class Hypothesis:
    """One entry of an n-best list."""

    text: str = ""
    """Empty where the search was given no vocabulary."""
    tokens: list[int]
    """Without the prompt and the end token."""
    score: float
    """The sum of `scores`, each times its weight."""
    rank_score: float
    """`score` after length normalisation; n-best lists are sorted by it."""
    scores: dict[str, float]
    """Each scorer's unweighted share."""
    token_scores: dict[str, list[float]]
    """Each scorer's share per token, and then of the end unless the hypothesis was cut off."""
    cut_off: bool = False
    """The search stopped it before it chose to end."""
    spans: list[TokenSpan] = field(default_factory=list)
    """One a token. Of an attention decoder's hypotheses, only a transcript's best has them."""


@dataclass(frozen=True, kw_only=True)
class Segment:
    """A stretch of a recording and its text."""

    start: Seconds
    end: Seconds
    text: str
    temperature: float = 0.0
    """The temperature at which its window was decoded."""
    looped: bool = False
    """Its window repeated itself at every temperature, so the text is suspect."""


class Source:
    """Where a transcript's audio is, for a notebook's player. It keeps no array alive."""

    def __init__(self, audio: Any, sample_rate: int) -> None:
        is_path = isinstance(audio, str | os.PathLike)
        self._path = os.path.abspath(os.path.expanduser(audio)) if is_path else None  # noqa: PTH100, PTH111
        self._array = weakref.ref(audio) if hasattr(audio, "dtype") else None
        self.sample_rate = sample_rate

    @property
    def audio(self) -> Any:
        """None once an array has gone, and for a pipe."""
        return self._array() if self._array else self._path if os.path.isfile(self._path or "") else None  # noqa: PTH113

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self._path, self.sample_rate)


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """The result for one recording."""

    source: ClassVar[Source | None] = None  # not a field, so that `asdict` gives plain data

    nbest: list[Hypothesis]
    """Best first, and never empty. Audio decoded in several windows has one entry."""
    words: list[Word]
    """Of the best hypothesis, in order and without overlap."""
    segments: list[Segment]
    duration: Seconds
    language: str | None
    """None where it was left to detection and there was no speech."""
    language_scores: dict[str, float]
    """Whisper's probability of each spoken language, or Seamless's of each to write; most likely first."""
    timings: dict[str, Seconds]
    """This recording's share of its batches' time in the "encoder" and the "search"."""

    @property
    def text(self) -> str:
        return self.nbest[0].text

    @property
    def tokens(self) -> list[int]:
        return self.nbest[0].tokens

    @property
    def cut_off(self) -> bool:
        """A length limit was reached, so words may be missing."""
        return self.nbest[0].cut_off

    def __str__(self) -> str:
        return self.text

    def to_pandas(self) -> Any:
        """The n-best list, a row a hypothesis."""
        return import_module("speechkit.display").to_pandas(self)

    def _repr_html_(self) -> str:
        return str(import_module("speechkit.display.transcripts").as_html(self))

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(f"Transcript({self.text!r})")


@dataclass(frozen=True, kw_only=True)
class Update:
    """What a stream has heard of the utterance under way."""

    text: str
    words: list[Word]
    """All that are committed. The utterance's later updates start with the same words."""
    tentative: str
    """What seems to follow them, which may yet change."""
    is_final: bool
    """The utterance has ended, and the next update is of another."""
