"""Scorers with fixed outputs and no weights, and slow searches to compare with."""

import itertools
import math
import zlib

import torch

from speechkit import Encoded, ScorerInterface
from speechkit.search.ensemble import Ensemble
from speechkit.search.rescoring import force

EOS = 0


def batch(*lengths):
    """Utterance i is known to scripts by its length."""
    return Encoded(torch.zeros(len(lengths), max(lengths), 1), torch.tensor(lengths))


class Script(ScorerInterface):
    """Scores are `rule(utterance's length, tokens so far)`."""

    def __init__(self, rule, costly=False):
        self.rule, self.costly = rule, costly
        self.rows_seen, self.candidates_seen = [], []

    def init_state(self, encoded):
        return [(length, ()) for length in encoded.lengths.tolist()]

    def score(self, state, candidates):
        self.rows_seen.append(state)
        self.candidates_seen.append(candidates)
        scores = torch.tensor([self.rule(*row) for row in state], dtype=torch.float32)
        return scores if candidates is None else scores.gather(1, candidates)

    def select_state(self, state, selection):
        steps = zip(
            selection.parents.tolist(), selection.tokens.tolist(), selection.advanced.tolist(), strict=True
        )
        return [
            (state[parent][0], state[parent][1] + (token,) * advanced) for parent, token, advanced in steps
        ]


def logs(*probabilities):
    return [math.log(p) if p else -math.inf for p in probabilities]


def random_rule(size, seed, sharpness=2.0):
    """A distribution that depends on the whole history."""

    def rule(utterance, tokens):
        generator = torch.Generator().manual_seed(zlib.crc32(repr((seed, utterance, tokens)).encode()))
        return (torch.randn(size, generator=generator) * sharpness).log_softmax(0).tolist()

    return rule


def weighted(rules, weights):
    def rule(utterance, tokens):
        columns = zip(*(rules[name](utterance, tokens) for name in weights), strict=True)
        return [sum(w * s for w, s in zip(weights.values(), column, strict=True)) for column in columns]

    return rule


def brute_force(rule, utterance, size, max_len):
    """{tokens: (score, steps)} of every hypothesis: ended below `max_len` tokens, or cut off at it."""
    found = {}
    for length in range(max_len + 1):
        for tokens in itertools.product(range(1, size), repeat=length):
            steps = tokens if length == max_len else (*tokens, EOS)
            found[tokens] = (
                sum(rule(utterance, steps[:i])[token] for i, token in enumerate(steps)),
                len(steps),
            )
    return found


def _extensions(rule, utterance, live):
    every = [
        (score + s, (*tokens, t)) for score, tokens in live for t, s in enumerate(rule(utterance, tokens))
    ]
    return sorted(every, key=lambda extension: -extension[0])


def plain_refill(rule, utterance, beam, patience, max_len):
    """(score, tokens with their end), one hypothesis at a time."""
    live, ended = [(0.0, ())], []
    for _ in range(max_len):
        extensions, live = _extensions(rule, utterance, live), []
        for extension in extensions:
            (ended if extension[1][-1] == EOS else live).append(extension)
            if len(live) == beam:
                break
        if len(ended) >= round(beam * patience) and mean(live[0]) <= max(map(mean, ended)):
            return ended
    return ended + live


def plain_shrink(rule, utterance, beam, margin, max_len):
    live, ended = [(0.0, ())], []
    for step in range(max_len):
        best = _extensions(rule, utterance, live)[:beam]
        ended += [extension for extension in best if extension[1][-1] == EOS]
        live = [extension for extension in best if extension[1][-1] != EOS]
        # Watanabe et al. (2017), equation 50, with lengths that count the start token too.
        recent = [[score for score, tokens in ended if len(tokens) + 1 == step - m] for m in range(3)]
        if not live or all(scores and max(scores) - max(ended)[0] < -margin for scores in recent):
            return ended
    return ended + live


def mean(hypothesis):
    return hypothesis[0] / len(hypothesis[1])


def sentence_score(rule, utterance, tokens, eos):
    steps = (*tokens, eos)
    return sum(rule(utterance, steps[:i])[token] for i, token in enumerate(steps))


def shares(scorer, rows, eos, encoded=None):
    """The scorer's share of each token of each row, and of its end, as hypotheses of one utterance."""
    with torch.inference_mode():
        found = force(Ensemble({"it": scorer}, {"it": 1}), encoded or batch(1), rows, eos)[:, 0].tolist()
    return [own[: len(row) + 1] for own, row in zip(found, rows, strict=True)]
