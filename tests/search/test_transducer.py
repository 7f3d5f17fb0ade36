import math
import zlib
from collections import defaultdict
from functools import cache

import pytest
import torch

from speechkit import TransducerSearch
from speechkit.errors import DecodingError
from speechkit.scorers.length import LengthBonus
from tests.scripts import Script, random_rule, sentence_score

BEAMS = [None, 1, 4]


class Networks:
    """A predictor and joint whose logits are `rule(utterance's length, frame, tokens so far)`."""

    row_axes = (1,)

    def __init__(self, rule, blank):
        self.rule, self.blank = rule, blank
        self.histories, self.fed = [None], []

    def init_state(self, rows):
        return (torch.zeros(1, rows, dtype=torch.long),)

    def step(self, tokens, state):
        first = len(self.histories)
        for token, place in zip(tokens.tolist(), state[0][0].tolist(), strict=True):
            assert (token == self.blank) == (place == 0)
            self.histories.append((*self.histories[place], token) if place else ())
            self.fed += [token] if place else []
        places = torch.arange(first, len(self.histories))
        return places, (places[None],)

    def project(self, output):
        return output

    def logits(self, frames, predictions):
        rows = zip(frames.tolist(), predictions.tolist(), strict=True)
        return torch.tensor([self.rule(*frame, self.histories[place]) for frame, place in rows])


def decode(rule, lengths, blank=0, **options):
    networks = options.pop("networks", None) or Networks(rule, blank)
    output = torch.tensor([[[length, frame] for frame in range(max(lengths))] for length in lengths])
    search = TransducerSearch(predictor=networks, joint=networks, blank=blank, **options)
    return search(output.view(len(lengths), max(lengths), 2), lengths)


def random_joint(width, seed, sharpness=2.0):
    @cache
    def rule(*place):
        generator = torch.Generator().manual_seed(zlib.crc32(repr((seed, place)).encode()))
        return (torch.randn(width, generator=generator) * sharpness).tolist()

    return rule


def certain(label, duration, labels=3, durations=5):
    return [8.0 * (i == label) for i in range(labels)] + [8.0 * (i == duration) for i in range(durations)]


def split(logits, durations):
    labels = torch.tensor(logits[: len(logits) - len(durations)]).log_softmax(0).tolist()
    timed = torch.tensor(logits[len(labels) :]).log_softmax(0).tolist()
    return labels, list(zip(durations, timed, strict=True)) or [(0, 0.0)]


def every_alignment(rule, length, blank, durations, max_symbols, blank_weight=0.0):
    """{tokens: the log of their summed probability}, by walking every path."""
    found = defaultdict(float)

    def walk(frame, symbols, tokens, score):
        if frame >= length:
            found[tokens] += math.exp(score)
            return
        labels, timed = split(rule(length, frame, tokens), durations)
        for label, log_prob in enumerate(labels):
            kind = labels[blank] if label == blank else math.log(1 - math.exp(labels[blank]))
            for duration, of_duration in timed:
                total = score + log_prob + of_duration + blank_weight * kind
                if label == blank:
                    walk(frame + max(duration, 1), 0, tokens, total)
                elif duration or symbols + 1 == max_symbols:
                    walk(frame + max(duration, 1), 0, (*tokens, label), total)
                else:
                    walk(frame, symbols + 1, (*tokens, label), total)

    walk(0, 0, (), 0.0)
    return {tokens: math.log(probability) for tokens, probability in found.items()}


def plain_greedy(rule, length, blank, durations, max_symbols):
    frame, emitted, score = 0, [], 0.0
    while frame < length:
        labels, timed = split(rule(length, frame, tuple(token for token, _ in emitted)), durations)
        label, (duration, of_duration) = labels.index(max(labels)), max(timed, key=lambda pair: pair[1])
        score += labels[label] + of_duration
        emitted += [] if label == blank else [(label, frame)]
        full = sum(at == frame for _, at in emitted) == max_symbols
        frame += max(duration, label == blank or full)
    return emitted, score


@pytest.mark.parametrize("durations", [(), (0, 1, 2), (1, 3)])
@pytest.mark.parametrize("blank", [0, 2])
@pytest.mark.parametrize("fusion", [None, "cheap", "costly"])
def test_an_exhaustive_beam_equals_brute_force(durations, blank, fusion):
    rule, lm = random_joint(3 + len(durations), 1), random_rule(4, 1)
    options = {"scorers": {"lm": Script(lm, fusion == "costly")}, "weights": {"lm": 0.5}} if fusion else {}
    settings = {"durations": durations, "max_symbols": 2, "alignment_margin": math.inf, "eos": 3}
    nbests = decode(rule, [3, 2], blank, beam_size=200, **settings, **options)
    for nbest, length in zip(nbests, [3, 2], strict=True):
        expected = every_alignment(rule, length, blank, durations, 2, 0.5 if fusion else 0)
        assert len(nbest) == len(expected)
        assert {tuple(h.tokens): h.scores["decoder"] for h in nbest} == pytest.approx(expected, abs=1e-4)
        for h in nbest if fusion else []:
            assert h.scores["lm"] == pytest.approx(sentence_score(lm, length, h.tokens, 3), abs=1e-4)
            assert h.score == pytest.approx(h.scores["decoder"] + 0.5 * h.scores["lm"])


@pytest.mark.parametrize("durations", [(), (0, 1, 2, 4)])
@pytest.mark.parametrize("seed", range(4))
def test_label_looping_equals_a_plain_loop_and_predicts_once_a_token(durations, seed):
    rule, lengths = random_joint(3 + len(durations), seed), [17, 0, 40, 1, 9]
    networks = Networks(rule, 2)
    nbests = decode(rule, lengths, 2, networks=networks, durations=durations, max_symbols=3)
    for (best,), length in zip(nbests, lengths, strict=True):
        emitted, score = plain_greedy(rule, length, 2, durations, 3)
        assert list(zip(best.tokens, [span.start for span in best.spans], strict=True)) == emitted
        assert best.score == pytest.approx(score, abs=1e-4)
    assert len(networks.fed) == sum(len(best.tokens) for (best,) in nbests)


@pytest.mark.parametrize("beam_size", BEAMS)
@pytest.mark.parametrize("costly", [False, True])
def test_a_batch_equals_its_utterances_alone(beam_size, costly):
    rule, lm, lengths = random_joint(9, 0), random_rule(7, 0), [12, 3, 0, 25]
    options = {"durations": (0, 1, 2), "beam_size": beam_size, "eos": 6, "pre_beam": 2}
    options |= {"scorers": {"lm": Script(lm, costly)}, "weights": {"lm": 0.3}}
    for nbest, length in zip(decode(rule, lengths, **options), lengths, strict=True):
        (alone,) = decode(rule, [length], **options)
        assert [(h.tokens, [s.start for s in h.spans]) for h in nbest] == [
            (h.tokens, [s.start for s in h.spans]) for h in alone
        ]
        assert [h.score for h in nbest] == pytest.approx([h.score for h in alone], abs=1e-4)
        assert nbest[0].scores["lm"] == pytest.approx(
            sentence_score(lm, length, nbest[0].tokens, 6), abs=1e-4
        )
        assert len({tuple(h.tokens) for h in nbest}) == len(nbest)


@pytest.mark.parametrize("beam_size", BEAMS)
@pytest.mark.parametrize("max_symbols", [1, 2, 10])
def test_scripts_that_never_move_on_still_end(beam_size, max_symbols):
    options = {"durations": range(5), "beam_size": beam_size, "max_symbols": max_symbols}
    assert decode(lambda *_: certain(0, 0), [6], **options)[0][0].tokens == []
    nbest = decode(lambda *_: certain(1, 0), [4], **options)[0]
    assert [span.start for span in nbest[0].spans] == sorted([0, 1, 2, 3] * max_symbols)
    assert all([s.start for s in h.spans].count(frame) <= max_symbols for h in nbest for frame in range(4))
    spans = decode(lambda *_: certain(1, 3), [11], **options)[0][0].spans
    assert [(span.start, span.duration) for span in spans] == [(0, 3), (3, 3), (6, 3), (9, 2)]


@pytest.mark.parametrize("beam_size", BEAMS)
def test_greedy_and_beam_agree_on_times_and_confidence_leaves_out_durations_and_scorers(beam_size):
    plan = {(0, 0): (0, 2), (2, 0): (1, 0), (2, 1): (2, 4), (6, 2): (0, 1), (7, 2): (1, 1)}

    def rule(_, frame, tokens):
        return certain(*plan.get((frame, len(tokens)), (0, 1)))

    fusion = {"scorers": {"lm": Script(random_rule(4, 0, 0.5))}, "weights": {"lm": 0.5}, "eos": 3}
    best = decode(rule, [8], durations=range(5), beam_size=beam_size, **fusion)[0][0]
    assert best.tokens == [1, 2, 1]
    assert [(span.start, span.duration) for span in best.spans] == [(2, 0), (2, 4), (7, 1)]
    assert [span.confidence for span in best.spans] == pytest.approx([1 / (1 + 2 * math.exp(-8))] * 3)


@pytest.mark.parametrize("beam_size", BEAMS)
def test_tdt_without_its_durations_is_rnnt(beam_size):
    rule = random_joint(6, 3)
    ignoring = decode(rule, [9], durations=(0, 1, 2), ignore_durations=True, beam_size=beam_size)
    assert ignoring == decode(lambda *place: rule(*place)[:3], [9], beam_size=beam_size)


def test_ties_go_to_the_first_label_and_the_first_duration():
    best = decode(lambda *_: [0.0] * 5, [4], blank=2, durations=(2, 1))[0][0]
    assert (best.tokens, [span.start for span in best.spans]) == ([0, 0], [0, 2])


def speak_once(_, frame, tokens):
    """One word, which the model hears at 0.8 against the blank's 0.2."""
    return [math.log(0.2), math.log(0.41), math.log(0.39)] if not frame and not tokens else [9.0, 0.0, 0.0]


def test_an_lm_picks_the_token_and_does_not_delete_it():
    lm = Script(lambda *_: [0, math.log(0.2), math.log(0.3), 0])
    options = {"scorers": {"lm": lm}, "weights": {"lm": 1.0}, "eos": 3}
    assert decode(speak_once, [3], beam_size=4, blank_weight=0, **options)[0][0].tokens == []
    assert decode(speak_once, [3], beam_size=4, **options)[0][0].tokens == [2]
    assert decode(speak_once, [3], **options)[0][0].tokens == [2]


def test_a_bonus_leaves_the_acoustic_scores_alone():
    bonus = {"scorers": {"length": LengthBonus()}, "weights": {"length": 0.1}, "eos": 3}
    plain, rewarded = (decode(speak_once, [3], beam_size=4, **options)[0][0] for options in ({}, bonus))
    assert rewarded.scores == pytest.approx({"decoder": plain.score, "length": 2}, abs=1e-3)


@pytest.mark.parametrize("beam_size", BEAMS)
def test_scorers_that_forbid_every_token_leave_blanks(beam_size):
    options = {"scorers": {"no": Script(lambda *_: [-math.inf] * 3 + [0])}, "weights": {"no": 1}, "eos": 3}
    assert decode(speak_once, [3], beam_size=beam_size, **options)[0][0].tokens == []


@pytest.mark.parametrize("beam_size", BEAMS)
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("column", [1, 4])
def test_logits_that_are_not_finite_are_an_error(beam_size, bad, column):
    def rule(length, frame, tokens):
        logits = certain(0, 1)
        logits[column] = bad if (length, frame) == (5, 2) else logits[column]
        return logits

    with pytest.raises(DecodingError, match="utterance 1 hold NaN or infinity"):
        decode(rule, [4, 5], durations=range(5), beam_size=beam_size)


@pytest.mark.parametrize("beam_size", BEAMS)
def test_a_scorer_that_gives_nan_is_named(beam_size):
    options = {"scorers": {"lm": Script(lambda *_: [0, 0, math.nan, 0])}, "weights": {"lm": 1}, "eos": 3}
    with pytest.raises(DecodingError, match="'lm' hold NaN"):
        decode(speak_once, [3], beam_size=beam_size, **options)
