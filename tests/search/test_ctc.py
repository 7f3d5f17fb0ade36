import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from speechkit import CTCSearch, Encoded
from speechkit.errors import DecodingError, OptionError
from tests.oracles import ctc_likelihood
from tests.scripts import Script, random_rule, sentence_score


def posteriors(frames, labels, seed, sharpness=1.5):
    return (
        torch.randn(frames, labels, generator=torch.Generator().manual_seed(seed)) * sharpness
    ).log_softmax(1)


def peaked(labels, size=4, peak=0.9995):
    return F.one_hot(torch.tensor(labels), size) * (peak - (1 - peak) / (size - 1)) + (1 - peak) / (size - 1)


@pytest.mark.parametrize(("blank", "eos"), [(0, 3), (2, 3), (2, 2), (0, 0)])
@pytest.mark.parametrize("costly", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_an_exhaustive_beam_equals_ctc_loss_plus_the_lm(blank, eos, costly, seed):
    log_probs, rule = posteriors(6, 3, seed), random_rule(max(3, eos + 1), seed)
    labels = [label for label in range(3) if label != blank]
    every = (tokens for length in range(7) for tokens in itertools.product(labels, repeat=length))
    expected = {tokens: ctc_likelihood(log_probs, tokens, blank) for tokens in every}
    weights = {"ctc": 0.7, "lm": 0.4}
    search = CTCSearch(
        blank=blank, eos=eos, beam_size=200, scorers={"lm": Script(rule, costly)}, weights=weights
    )
    (nbest,) = search(log_probs[None])

    assert sorted(tuple(h.tokens) for h in nbest) == sorted(t for t in expected if expected[t] > -math.inf)
    for hypothesis in nbest:
        tokens = tuple(hypothesis.tokens)
        lm = sentence_score(rule, 6, tokens, eos)
        assert hypothesis.scores == pytest.approx({"ctc": expected[tokens], "lm": lm}, abs=1e-4)
        assert hypothesis.score == pytest.approx(0.7 * expected[tokens] + 0.4 * lm, abs=1e-4)
        assert [len(shares) for shares in hypothesis.token_scores.values()] == [len(tokens) + 1] * 2
    assert [h.score for h in nbest] == sorted((h.score for h in nbest), reverse=True)


def plain_prefix_beam(log_probs, beam_size, rule):
    """Hannun et al. (2014), with blank 0 and a dictionary of prefixes."""
    beam = {(): [1.0, 0.0]}
    for frame in log_probs.double().exp().tolist():
        following = {}
        for prefix, (blank, token) in beam.items():
            own = following.setdefault(prefix, [0.0, 0.0])
            own[0] += (blank + token) * frame[0]
            own[1] += token * frame[prefix[-1]] if prefix else 0
            for label in range(1, len(frame)):
                source = blank if prefix[-1:] == (label,) else blank + token
                gain = math.exp(0.5 * rule(len(log_probs), prefix)[label])
                following.setdefault((*prefix, label), [0.0, 0.0])[1] += source * frame[label] * gain
        beam = dict(sorted(following.items(), key=lambda item: -sum(item[1]))[:beam_size])
    return {p: math.log(sum(m)) + 0.5 * rule(len(log_probs), p)[-1] for p, m in beam.items() if sum(m)}


@pytest.mark.parametrize("beam_size", [1, 3, 8])
def test_a_batch_equals_a_plain_search_of_each_utterance_whatever_the_padding_holds(beam_size):
    lengths, rule = [9, 0, 25, 1, 14], random_rule(6, 0)
    batch = torch.stack([posteriors(25, 5, seed) for seed in range(5)])
    for row, length in zip(batch, lengths, strict=True):
        row[length:] = torch.nan if length % 2 else peaked([2], 5).log()
    search = CTCSearch(blank=0, eos=5, beam_size=beam_size, scorers={"lm": Script(rule)}, weights={"lm": 0.5})
    for nbest, row, length in zip(search(batch, lengths), batch, lengths, strict=True):
        expected = plain_prefix_beam(row[:length], beam_size, rule)
        assert {tuple(h.tokens): h.score for h in nbest} == pytest.approx(expected, abs=1e-4)
        assert [h.spans for h in nbest] == [h.spans for h in search(row[None, :length])[0]]


@pytest.mark.parametrize("skip_threshold", [0.999, 1])
def test_alignments_add_up_and_a_blank_keeps_a_double_apart(skip_threshold):
    search = CTCSearch(blank=0, beam_size=4, skip_threshold=skip_threshold)
    weak = torch.tensor([[[0.65, 0.35]] * 2])
    best = search(weak)[0][0]
    assert (best.tokens, math.exp(best.score)) == ([1], pytest.approx(0.5775))
    assert CTCSearch(blank=0)(weak)[0][0].tokens == []
    assert search(peaked([1, 0, 1], 2)[None])[0][0].tokens == [1, 1]
    assert search(peaked([1, 1, 1], 2)[None])[0][0].tokens == [1]


@pytest.mark.parametrize("seed", range(5))
def test_skipping_takes_fewer_steps_and_keeps_the_result(seed):
    torch.manual_seed(seed)
    log_probs = peaked(torch.randint(0, 4, (20,)).repeat_interleave(3).tolist(), peak=0.99999).log()
    log_probs[::7] = posteriors(9, 4, seed)
    found, steps = [], []
    for threshold in (0.999, 1):
        counter = Script(lambda *_: [0.0] * 5)
        options = {"scorers": {"count": counter}, "weights": {"count": 1}, "skip_threshold": threshold}
        found.append(CTCSearch(blank=0, eos=4, beam_size=16, **options)(log_probs[None])[0][0])
        steps.append(len(counter.rows_seen))
    assert found[0].tokens == found[1].tokens
    assert found[0].score == pytest.approx(found[1].score, abs=0.01)
    assert steps[0] < steps[1] / 1.8


@pytest.mark.parametrize("beam_size", [None, 1, 5, 100])
@pytest.mark.parametrize("peak", [0.9, 0.9995])
def test_best_path_and_beam_give_the_same_times_and_unbiased_confidences(beam_size, peak):
    output = peaked([0, 1, 1, 0, 0, 1, 2, 2, 2, 0, 3], peak=peak)[None].log()
    fusion = {"scorers": {"lm": Script(lambda *_: [0.1] * 5)}, "weights": {"lm": 1}} if beam_size else {}
    search = CTCSearch(blank=0, eos=4, beam_size=beam_size, **fusion)
    best = search(Encoded(output, torch.tensor([11]), frame_duration=0.5))[0][0]
    assert best.tokens == [1, 1, 2, 3]
    assert [(span.start, span.duration) for span in best.spans] == [(0.5, 1), (2.5, 0.5), (3, 1.5), (5, 0.5)]
    assert [span.confidence for span in best.spans] == pytest.approx([peak] * 4)


def test_logits_probabilities_and_their_logs_decode_alike():
    log_probs = posteriors(12, 5, 0)[None]
    found = [
        CTCSearch(blank=4, beam_size=3)(x)[0][0] for x in (log_probs, log_probs.exp().numpy(), log_probs + 9)
    ]
    assert [h.score for h in found] == pytest.approx([found[0].score] * 3, abs=1e-4)


def test_ties_go_to_the_first_label_and_nothing_impossible_is_listed():
    assert CTCSearch(blank=2)(torch.zeros(1, 3, 3))[0][0].tokens == [0]
    nbest = CTCSearch(blank=0, beam_size=100)(torch.tensor([[[0.5, 0.5, 0], [0, 1, 0]]]))[0]
    assert [(h.tokens, h.score) for h in nbest] == [([1], pytest.approx(0, abs=1e-6))]


def test_a_forbidden_end_is_reported_as_cut_off():
    never_ends = Script(lambda *_: [0, 0, 0, -math.inf])
    search = CTCSearch(blank=0, eos=3, beam_size=2, scorers={"lm": never_ends}, weights={"lm": 1})
    best = search(peaked([1, 2], 3)[None])[0][0]
    assert (best.tokens, best.cut_off, math.isfinite(best.score)) == ([1, 2], True, True)


@pytest.mark.parametrize("beam_size", [None, 4])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_broken_scores_are_an_error_that_names_their_source(beam_size, bad):
    log_probs = posteriors(5, 3, 0).repeat(2, 1, 1)
    fused = CTCSearch(
        blank=0,
        eos=3,
        beam_size=beam_size,
        scorers={"lm": Script(lambda *_: [0, 0, bad, 0])},
        weights={"lm": 1},
    )
    with pytest.raises(DecodingError, match="'lm' hold NaN"):
        fused(log_probs)
    log_probs[1, 3, 2] = bad
    with pytest.raises(DecodingError, match=r"utterance 1 hold NaN or \+inf at frame 3"):
        CTCSearch(blank=0, beam_size=beam_size)(log_probs)


def test_wrong_arguments_are_named():
    batch = torch.zeros(1, 4, 3)
    with pytest.raises(OptionError, match="labels 0 to 2"):
        CTCSearch(blank=3)(batch)
    with pytest.raises(DecodingError, match="do not fit"):
        CTCSearch(blank=0)(batch, [5])
    with pytest.raises(DecodingError, match="utterances, frames"):
        CTCSearch(blank=0)(batch[0])
    with pytest.raises(OptionError, match="give eos"):
        CTCSearch(blank=0, scorers={"lm": Script(None)}, weights={"lm": 1})(batch)
    assert CTCSearch(blank=0, beam_size=2)(batch[:0]) == []
