"""Length normalisation."""


def rank_score(score: float, steps: int, length_penalty: float | None) -> float:
    """The mean score a step or, given a penalty, that of Wu et al. (2016); 0 gives the raw score."""
    if length_penalty is None:
        return score / max(1, steps)
    return float(score / ((5 + steps) / 6) ** length_penalty)
