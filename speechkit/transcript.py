"""What searches and recognisers return."""

from dataclasses import dataclass, field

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


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """The result for one recording."""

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
