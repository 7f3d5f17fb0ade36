"""What CTC and transducer searches share: options, inputs, and the making of hypotheses.

Axes: B utterances, T frames, D features, S scorers.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from speechkit.errors import DecodingError, OptionError
from speechkit.scorers.interface import Encoded, ScorerInterface
from speechkit.search.ensemble import Ensemble, States, end_column
from speechkit.search.ranking import rank_score
from speechkit.transcript import Hypothesis, TokenSpan

MARK_SIZE = 3
"""A token's mark is its first frame, its frames and its acoustic log-probability; S shares follow."""


class Path(NamedTuple):
    """A token sequence that reached the last frame."""

    tokens: list[int]
    marks: Sequence[Sequence[float]]  # [MARK_SIZE + S][tokens], or nothing without tokens
    acoustic: float  # of all its alignments that the search kept
    ending: Sequence[float]  # the S scorers' shares of the end


@dataclass(kw_only=True)
class FrameSearch:
    """Options of `CTCSearch` and `TransducerSearch`."""

    acoustic_name: ClassVar[str]
    """The model's own name among weights and shares. Its weight is 1 unless given."""

    blank: int
    beam_size: int | None = None
    """None is the greedy form."""
    scorers: Mapping[str, ScorerInterface[Any]] = field(default_factory=dict)
    weights: Mapping[str, float] = field(default_factory=dict)
    eos: int | None = None
    """The scorers' column for the end, by default the vocabulary's. It may be the blank's."""
    sos: int | None = None
    """The scorers' prompt, by default `eos`."""
    nbest: int | None = None
    length_penalty: float | None = 0.0
    """Ranks the n-best list as in `BeamSearch`; 0 is the raw score."""
    pre_beam: int | None = 8
    """Candidates a row that costly scorers see; None shows them all."""
    pre_beam_margin: float | None = None
    """Of those that trail their row's best by this much, they see one."""

    def __post_init__(self) -> None:
        for name in ("beam_size", "nbest", "pre_beam"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise OptionError(f"{name} must be at least 1, not {value}")
        if self.acoustic_name in self.scorers:
            raise OptionError(f"the scorer name {self.acoustic_name!r} belongs to the model itself")
        others = dict(self.weights)
        self._acoustic_weight = others.pop(self.acoustic_name, 1.0)
        if not 0 < self._acoustic_weight < math.inf:
            raise OptionError(f"the weight of {self.acoustic_name!r} must be above 0")
        # Alignments add up as probabilities, so the search runs with an acoustic weight of 1.
        self.ensemble = Ensemble(
            self.scorers,
            {name: weight / self._acoustic_weight for name, weight in others.items()},
            self.pre_beam_margin,
        )

    def start_scorers(self, encoded: Encoded) -> tuple[States, int]:
        """The scorers' first states, and their column for the end."""
        if not self.ensemble.scorers:
            return {}, self.blank
        end = end_column(encoded, self.eos)
        prompts = encoded.prompts or [[end if self.sos is None else self.sos]] * len(encoded)
        return self.ensemble.init_state(replace(encoded, prompts=prompts)), end

    def _check_blank(self, labels: int) -> None:
        if not 0 <= self.blank < labels:
            raise OptionError(f"blank={self.blank}, but the model has labels 0 to {labels - 1}")

    def rank(self, paths: Sequence[Path], encoded: Encoded) -> list[Hypothesis]:
        """One utterance's n-best list."""

        @cache  # an utterance's hypotheses share most of theirs
        def span(start: float, frames: float, log_prob: float) -> TokenSpan:
            step = encoded.frame_duration
            return TokenSpan(start * step, frames * step, math.exp(log_prob))

        hypotheses = [self._hypothesis(path, encoded, span) for path in paths]
        ended = [hypothesis for hypothesis in hypotheses if not hypothesis.cut_off]
        return sorted(ended or hypotheses, key=lambda hypothesis: -hypothesis.rank_score)[: self.nbest]

    def _hypothesis(self, path: Path, encoded: Encoded, span: Callable[..., TokenSpan]) -> Hypothesis:
        names = list(self.ensemble.scorers)
        starts, frames, log_probs, *shares = map(list, path.marks or [()] * (MARK_SIZE + len(names)))
        cut_off = -math.inf in path.ending
        token_scores = {self.acoustic_name: [*log_probs, path.acoustic - sum(log_probs)]}
        for name, per_token, of_end in zip(names, shares, path.ending, strict=True):
            token_scores[name] = per_token if cut_off else [*per_token, of_end]
        scores = {name: sum(per_token, 0.0) for name, per_token in token_scores.items()}
        weighted = {name: share * self.weights.get(name, 1.0) for name, share in scores.items()}
        if broken := [repr(name) for name, share in weighted.items() if not share < math.inf]:
            raise DecodingError(f"the weighted scores of {' and '.join(broken)} hold NaN or +inf")
        score = sum(weighted.values())
        return Hypothesis(
            text=encoded.vocabulary.decode(path.tokens) if encoded.vocabulary else "",
            tokens=path.tokens,
            score=score,
            rank_score=rank_score(score, len(path.tokens) + 1, self.length_penalty),
            scores=scores,
            token_scores=token_scores,
            cut_off=cut_off,
            spans=list(map(span, starts, frames, log_probs)),
        )


def as_encoded(batch: Encoded | Tensor, lengths: Tensor | Sequence[int] | None) -> Encoded:
    """`batch` itself, or a bare [B, T, D] with its `lengths`, which by default are all T."""
    if not isinstance(batch, Encoded):
        output = torch.as_tensor(batch)
        if output.dim() != 3:
            raise DecodingError(f"expected [utterances, frames, features], not shape {list(output.shape)}")
        lengths = [output.shape[1]] * len(output) if lengths is None else lengths
        batch = Encoded(output, torch.as_tensor(lengths, dtype=torch.long, device=output.device))
    counts = batch.lengths.tolist()
    if len(counts) != len(batch.output) or not all(0 <= count <= batch.output.shape[1] for count in counts):
        raise DecodingError(f"the lengths {counts} do not fit a batch of shape {list(batch.output.shape)}")
    return batch
