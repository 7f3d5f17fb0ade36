"""Beam search over labels.

Axes: B utterances, K hypotheses an utterance, N = B * K rows, C candidates a row, E extensions an utterance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

from torch import Tensor

from speechkit.errors import OptionError
from speechkit.scorers.interface import Encoded
from speechkit.search.ensemble import Proposal
from speechkit.search.label import LabelSearch, Progress
from speechkit.search.pruning import best_columns
from speechkit.search.wording import Recombiner
from speechkit.transcript import Hypothesis

# ESPnet's end detection looks at the hypotheses that ended this many steps ago.
_END_DETECTION_AGES = (2, 3, 4)


@dataclass(kw_only=True)
class BeamSearch(LabelSearch):
    """Finds the label sequences with the best weighted sum of scores, for a batch of utterances.

        search = BeamSearch(scorers={"decoder": decoder, "lm": lm}, weights={"decoder": 1.0, "lm": 0.5},
                            sos=1, eos=2, beam_size=10)
        nbests = search(encoded)

    `LabelSearch` has the options for length limits and ranking.
    """

    _is_traced: ClassVar[bool] = True

    beam_size: int
    finish: Literal["refill", "shrink"] = "refill"
    """What becomes of an ended hypothesis's place: Whisper refills it, ESPnet leaves it empty for a step."""
    patience: float = 1.0
    """With "refill", search until `beam_size * patience` have ended and no live one ranks above all."""
    end_margin: float | None = 10.0
    """With "shrink", stop when three steps running end only hypotheses this far below the best."""
    pre_beam_ratio: float | None = 1.5
    """Costly scorers see this many times `beam_size` candidates a row, and the end; None shows them all."""
    recombine: bool = False
    """Keeps only the best way to write the same words, and prunes by the score a letter."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.beam_size < 1:
            raise OptionError(f"beam_size must be at least 1, not {self.beam_size}")
        if self.finish not in ("refill", "shrink"):
            raise OptionError(f"finish must be 'refill' or 'shrink', not {self.finish!r}")
        if not self.patience > 0:
            raise OptionError(f"patience must be above 0, not {self.patience}")
        if self.pre_beam_ratio is not None and not self.pre_beam_ratio >= 1:
            raise OptionError(f"pre_beam_ratio must be at least 1, not {self.pre_beam_ratio}")

    def __call__(self, encoded: Encoded) -> list[list[Hypothesis]]:
        """One n-best list an utterance, best first."""
        pre_beam = None if self.pre_beam_ratio is None else int(self.pre_beam_ratio * self.beam_size)
        if not self.recombine:
            return self._search(encoded, self.beam_size, pre_beam, self._prune)
        if encoded.vocabulary is None:
            raise OptionError("recombine needs a vocabulary, to tell which hypotheses have the same words")
        recombiner = Recombiner(encoded.vocabulary, len(encoded), encoded.device)
        prune = partial(self._prune, recombiner=recombiner)
        return self._search(encoded, self.beam_size, pre_beam, prune, recombiner.keep)

    def _prune(
        self, proposal: Proposal, scores: Tensor, _: Sequence[Progress], recombiner: Recombiner | None = None
    ) -> tuple[Tensor, Tensor]:
        """Keeps the best tokens of each row, then the best of those in each utterance."""
        # Refilling needs `beam_size` extensions that continue, and each row offers one that ends.
        spare = self.finish == "refill"
        columns = best_columns(proposal.total, self.beam_size + spare + 2 * self.recombine)  # [N, C]
        extended = (scores.reshape(-1, 1) + proposal.total.gather(1, columns)).view(len(scores), -1)
        count = self.beam_size * (1 + spare)
        if recombiner:
            best, outdone = recombiner.choose(proposal.tokens.gather(1, columns), extended, count)
            proposal.total.scatter_add_(1, columns, outdone)
        else:
            best = best_columns(extended, count)  # [B, E]
        return best // columns.shape[1], columns.reshape(len(scores), -1).gather(1, best)

    def _is_settled(self, utterance: Progress) -> bool:
        ended, leader = utterance.results, max(utterance.live)
        if not ended:
            return False
        if self.finish == "refill":
            # A wide beam can collect its quota from truncations of a sentence that is still under way.
            has_quota = len(ended) >= round(self.beam_size * self.patience)
            if self.recombine and self.end_margin is not None:  # few wordings may ever end
                has_quota |= leader.score < max(ended).score - self.end_margin
            return has_quota and self._rank_score(leader) <= max(map(self._rank_score, ended))
        if self.end_margin is None:
            return False
        floor = max(tip.score for tip in ended) - self.end_margin
        recent = (
            [tip.score for tip in ended if tip.length == leader.length - age] for age in _END_DETECTION_AGES
        )
        return all(scores and max(scores) < floor for scores in recent)
