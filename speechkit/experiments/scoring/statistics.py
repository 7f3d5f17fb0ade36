"""Resampling over utterances. It is seeded, so that a result is always the same."""

from collections.abc import Sequence

import numpy as np

_RESAMPLES = 2000


def bootstrap_interval(errors: Sequence[int], lengths: Sequence[int]) -> list[float] | None:
    """The 95% interval of the pooled rate, in percent."""
    if not sum(lengths):
        return None
    # Utterances with equal counts are drawn as one kind, so the time hardly grows with their number.
    kinds, counts = np.unique(np.array([errors, lengths]).T, axis=0, return_counts=True)
    rng, chances = np.random.default_rng(0), counts / len(errors)
    sums = np.array([rng.multinomial(len(errors), chances) @ kinds for _ in range(_RESAMPLES)])
    rates = 100 * sums[:, 0] / sums[:, 1].clip(min=1)
    return [float(rate) for rate in np.percentile(rates, [2.5, 97.5])]


def paired_p_value(differences: Sequence[int]) -> float:
    """The chance of so large a sum, either way, if each difference could as well have the other sign."""
    sizes, counts = np.unique(np.abs(differences), return_counts=True)
    positive = np.random.default_rng(0).binomial(counts, 0.5, (5 * _RESAMPLES, len(counts)))
    sums = (2 * positive - counts) @ sizes
    return float((1 + (np.abs(sums) >= abs(sum(differences))).sum()) / (1 + len(sums)))
