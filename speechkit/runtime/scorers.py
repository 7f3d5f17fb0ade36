"""The steps of a bundle's second CTC model and RNNLM, which take a fixed number of rows.

Axes: N rows, C candidates a row, T frames.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.models.checkpoint import Checkpoint
from speechkit.models.frames import CTCModel
from speechkit.models.lm.loading import LanguageModel, recurrent_scorers
from speechkit.models.lm.rnn import load_rnnlm
from speechkit.models.second_ctc import SecondCTC, as_second
from speechkit.runtime.manifest import SOURCE_FILES
from speechkit.runtime.models import load_model
from speechkit.runtime.package import Bundle, Function
from speechkit.scorers.ctc_prefix import PrefixSteps
from speechkit.text.vocabulary import Vocabulary

IMPOSSIBLE = -1e30
"""Stands for a log-probability of minus infinity."""
SCORE_PORTS = (("emissions", "forward"), ("scores",))
ADVANCE_PORTS = (("token", "blank", "entering"), ("prefix", "in_blank", "in_any"))
LM_PORTS = (("tokens", "hidden"), ("logits", "next_hidden"))


def load_ctc(bundle: Bundle, vocabulary: Vocabulary) -> SecondCTC:
    model = load_model(bundle)
    if not isinstance(model, CTCModel):
        raise bundle.error("it has no CTC head")
    steps = _PrefixSteps(bundle) if "CtcPrefixScore" in bundle.packages else PrefixSteps()
    return as_second(model, Checkpoint(str(bundle.folder / SOURCE_FILES)), vocabulary, steps)


def load_lm(bundle: Bundle, vocabulary: Vocabulary) -> LanguageModel:
    files = Checkpoint(str(bundle.folder / SOURCE_FILES))
    network = _RecurrentLM(bundle.functions("LanguageModel")[0].expect(*LM_PORTS))
    return recurrent_scorers(load_rnnlm(files.name, network=network), files, vocabulary)


def _by_rows(function: Function, outputs: Sequence[str], **inputs: Tensor) -> list[Tensor]:
    """`function` of any number of rows."""
    name, first = next(iter(inputs.items()))
    size, count = function.inputs[name].shape[0], len(first)
    rows = torch.arange(count + -count % size).clamp_(max=count - 1)
    outs = [function(**{name: values[part] for name, values in inputs.items()}) for part in rows.split(size)]
    return [torch.cat([out[name] for out in outs])[:count] for name in outputs]


class _RecurrentLM:
    def __init__(self, function: Function) -> None:
        self._function = function

    def init_state(self, rows: int) -> Tensor:
        return torch.zeros(rows, *self._function.inputs["hidden"].shape[1:])

    def step(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        logits, state = _by_rows(self._function, LM_PORTS[1], tokens=tokens, hidden=state)
        return logits, state


class _PrefixSteps(PrefixSteps):
    def __init__(self, bundle: Bundle) -> None:
        self._scores = [function.expect(*SCORE_PORTS) for function in bundle.functions("CtcPrefixScore")]
        self._advances = [
            function.expect(*ADVANCE_PORTS) for function in bundle.functions("CtcPrefixAdvance")
        ]

    def score(self, emissions: Tensor, forward: Tensor) -> Tensor:
        function, frames = _fitting(self._scores, "forward", forward.shape[1])
        width, count = function.inputs["emissions"].shape[1], emissions.shape[1]
        parts = F.pad(_finite(emissions, frames), (0, 0, 0, -count % width)).split(width, dim=1)
        scores = [
            _by_rows(function, SCORE_PORTS[1], emissions=it, forward=_finite(forward, frames))[0]
            for it in parts
        ]
        return _infinite(torch.cat(scores, dim=1)[:, :count])

    def advance(self, token: Tensor, blank: Tensor, entering: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        function, frames = _fitting(self._advances, "token", token.shape[1])
        inputs = {
            name: _finite(it, frames)
            for name, it in zip(ADVANCE_PORTS[0], (token, blank, entering), strict=True)
        }
        prefix, in_blank, in_any = (
            _infinite(it[:, : token.shape[1] + 1]) for it in _by_rows(function, ADVANCE_PORTS[1], **inputs)
        )
        return prefix, in_blank, in_any


def _fitting(functions: Sequence[Function], port: str, frames: int) -> tuple[Function, int]:
    function = next((it for it in functions if it.inputs[port].shape[1] >= frames), functions[-1])
    return function, function.inputs[port].shape[1]


def _finite(log_probs: Tensor, frames: int) -> Tensor:
    return F.pad(log_probs.clamp(min=IMPOSSIBLE), (0, frames - log_probs.shape[-1]), value=IMPOSSIBLE)


def _infinite(log_probs: Tensor) -> Tensor:
    return log_probs.masked_fill(log_probs < IMPOSSIBLE / 2, -torch.inf)
