"""The steps of scorers and of the beam, and the tables of those that have no network."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from speechkit.exporting.parts import Part, divide
from speechkit.runtime.scorers import ADVANCE_PORTS, IMPOSSIBLE, LM_PORTS, SCORE_PORTS
from speechkit.scorers.ctc_prefix import PrefixSteps
from speechkit.scorers.hotwords.scorer import HotwordScorer
from speechkit.scorers.interface import Encoded
from speechkit.scorers.rnnlm import RecurrentLM
from speechkit.search.pruning import best_columns

_ROWS, _CANDIDATES = 16, 8


def _log_probs(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).log_softmax(-1)


def lm_part(network: RecurrentLM) -> Part:
    examples = (torch.zeros(_ROWS, dtype=torch.int32), network.init_state(_ROWS))
    return Part("LanguageModel", network.step, dict(zip(LM_PORTS[0], examples, strict=True)), LM_PORTS[1])


def prefix_parts(encoders: Sequence[Part]) -> list[Part]:
    """For each window of a CTC model."""
    steps, parts = PrefixSteps(IMPOSSIBLE), []
    for encoder in encoders:
        frames = encoder.run()["encoder"].shape[2]
        scored = dict(
            zip(
                SCORE_PORTS[0],
                (_log_probs(_ROWS, _CANDIDATES, frames), _log_probs(_ROWS, frames)),
                strict=True,
            )
        )
        advanced = {name: _log_probs(_ROWS, frames) for name in ADVANCE_PORTS[0]}
        parts += [
            Part(
                "CtcPrefixScore",
                lambda *it: [steps.score(*it)],
                scored,
                SCORE_PORTS[1],
                True,
                encoder.function,
            ),
            Part("CtcPrefixAdvance", steps.advance, advanced, ADVANCE_PORTS[1], True, encoder.function),
        ]
    return parts


def prune_part(beam_size: int, labels: int) -> Part:
    """Twice `beam_size` extensions, so that as many go on even if each row's best is the end."""

    def prune(scores: Tensor, token_scores: Tensor) -> list[Tensor]:
        extended = (scores[:, None] + token_scores).view(1, -1)
        best = best_columns(extended, 2 * beam_size)
        parents = divide(best[0], labels)
        return [extended.gather(1, best)[0], parents, best[0].int() - parents * labels]

    inputs = {"scores": _log_probs(beam_size), "token_scores": _log_probs(beam_size, labels)}
    return Part("BeamPrune", prune, inputs, ("next_scores", "parents", "tokens"), is_exact=True)


def hotword_tables(scorer: HotwordScorer, phrases: Mapping[str, float]) -> dict[str, Tensor]:
    state = scorer.init_state(Encoded(torch.zeros(1, 0, 1), torch.zeros(1), hotwords=[phrases]))
    tokens = {name: getattr(state.batch, name) for name in ("token_strings", "token_gaps")}
    return state.batch.tables._asdict() | tokens | {"start": state.states}
