import itertools

import pytest
import torch

from speechkit import BeamSearch, CTCPrefixScorer, Encoded
from speechkit.testing import check_scorer
from tests.oracles import ctc_likelihood
from tests.scripts import shares


def identity(logits):
    return logits


@pytest.mark.parametrize(("blank", "eos"), [(0, 3), (2, 3), (2, 2), (0, 0)])
def test_an_exhaustive_beam_equals_ctc_loss_whatever_the_padding_holds(blank, eos):
    torch.manual_seed(0)
    logits, lengths = torch.randn(2, 6, 3), [6, 4]
    logits[1, 4:] = torch.nan
    scorers = {"ctc": CTCPrefixScorer(identity, blank, eos)}
    search = BeamSearch(scorers=scorers, weights={"ctc": 1}, sos=eos, eos=eos, beam_size=200, max_len=8)
    labels = [label for label in range(3) if label != blank]
    for nbest, own, length in zip(
        search(Encoded(logits, torch.tensor(lengths))), logits, lengths, strict=True
    ):
        every = (tokens for size in range(7) for tokens in itertools.product(labels, repeat=size))
        expected = {tokens: ctc_likelihood(own[:length].log_softmax(1), tokens, blank) for tokens in every}
        possible = {tokens: score for tokens, score in expected.items() if score > -torch.inf}
        assert {tuple(h.tokens): h.score for h in nbest} == pytest.approx(possible, abs=1e-4)


@pytest.mark.parametrize("matches", [True, False], ids=["the spoken text", "another text"])
def test_fp32_is_accurate_at_1500_frames(matches):
    torch.manual_seed(0)
    path = torch.randint(1, 30, (1500,)) * (torch.rand(1500) < 0.15)
    logits = torch.randn(1500, 30) + 14 * torch.eye(30)[path]
    tokens = [token for token in path.unique_consecutive().tolist() if token]
    tokens = tokens if matches else tokens[::-1]
    found = shares(
        CTCPrefixScorer(identity, 0, 30), [tokens], 30, Encoded(logits[None], torch.tensor([1500]))
    )
    assert sum(found[0]) == pytest.approx(
        ctc_likelihood(logits.double().log_softmax(1), tokens, 0), rel=1e-5, abs=1e-3
    )


def test_it_conforms():
    torch.manual_seed(0)
    check_scorer(
        CTCPrefixScorer(identity, 0, 5), Encoded(torch.randn(3, 20, 6), torch.tensor([20, 9, 14])), eos=5
    )
