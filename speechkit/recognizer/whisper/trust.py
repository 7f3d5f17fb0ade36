"""How far to trust a CTC or language model over Whisper, window by window.

No fixed weight serves: such models mend Whisper on the kind of speech they know, and spoil names and noisy
speech that it had right. So they count by how unsure Whisper is, and by how sure the CTC model is.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from speechkit.models.frames import CTCModel
from speechkit.scorers.interface import Encoded, ScorerInterface, Selection
from speechkit.search.ctc import CTCSearch
from speechkit.transcript import Hypothesis

DISCOUNT = "discount"
"""The share that takes back what is not trusted. Its weight is 1."""
DISCOUNTED = ("ctc", "lm", "unknown")

# Doubt is minus the log-probability of a model's own best guess, a character.
_USUAL_CTC_DOUBT = 0.125
_FULL_TRUST = 0.55  # Whisper's doubt over the CTC model's
_STEEPNESS = 3
_LEAST_TRUST = 0.005


def measure_trust(guesses: Sequence[Hypothesis], encoded: Encoded, ctc: CTCModel | None) -> list[float]:
    """Up to 1 for each window, from Whisper's greedy `guesses`."""
    assert encoded.vocabulary
    spellings, rivals = encoded.vocabulary.spellings, [_USUAL_CTC_DOUBT] * len(guesses)
    if ctc and encoded.second:
        rivals = [
            -path.score / (len(path.text) + 1) for (path,) in CTCSearch(blank=ctc.blank)(encoded.second)
        ]
    trusts = []
    for guess, rival in zip(guesses, rivals, strict=True):
        written = zip(guess.tokens, guess.token_scores["decoder"], strict=False)
        doubt = -sum(score for token, score in written if spellings[token]) / (len(guess.text) + 1)
        ratio = doubt / max(rival, 1e-6) / _FULL_TRUST
        trusts.append(1.0 if guess.cut_off else min(max(ratio**_STEEPNESS, _LEAST_TRUST), 1.0))
    return trusts


class Discounted(ScorerInterface[tuple[Any, Tensor]]):
    """`scorer` times each utterance's trust."""

    def __init__(self, scorer: ScorerInterface[Any], trusts: Sequence[float]) -> None:
        self.scorer, self.trusts, self.costly = scorer, trusts, scorer.costly

    def init_state(self, encoded: Encoded) -> tuple[Any, Tensor]:
        return self.scorer.init_state(encoded), torch.tensor(self.trusts, device=encoded.device)[:, None]

    def score(self, state: tuple[Any, Tensor], candidates: Tensor | None) -> Tensor:
        return self.scorer.score(state[0], candidates) * state[1]

    def select_state(self, state: tuple[Any, Tensor], selection: Selection) -> tuple[Any, Tensor]:
        return self.scorer.select_state(state[0], selection), state[1][selection.parents]


def show_discount(hypothesis: Hypothesis, trust: float, weights: Mapping[str, float]) -> Hypothesis:
    """With the shares that `weights` names whole again, and the difference as a share of its own."""
    shares = dict(hypothesis.token_scores)
    discounts = [0.0] * len(shares["decoder"])
    for name in weights:
        shares[name] = [share / trust for share in shares[name]]
        lost = (trust - 1) * weights[name]
        discounts = [
            total + lost * share if lost else total
            for total, share in zip(discounts, shares[name], strict=True)
        ]
    shares[DISCOUNT] = discounts
    return replace(
        hypothesis, token_scores=shares, scores={name: sum(own, 0.0) for name, own in shares.items()}
    )
