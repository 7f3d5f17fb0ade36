"""The way into both transducer searches."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import ClassVar, Self

import torch
from torch import Tensor

from speechkit.errors import OptionError
from speechkit.scorers.interface import Encoded
from speechkit.search.frames import FrameSearch, Path, as_encoded
from speechkit.search.live import LiveSearch, TokenTest
from speechkit.search.transducer.beam import TransducerBeam
from speechkit.search.transducer.greedy import LabelLoop
from speechkit.search.transducer.lattice import Rules
from speechkit.search.transducer.networks import Joint, Networks, Predictor
from speechkit.transcript import Hypothesis


@dataclass(kw_only=True)
class TransducerSearch(FrameSearch):
    """Decodes a batch of encoder output with RNN-T or TDT: greedily or, given a `beam_size`, by beam search.

        search = TransducerSearch(predictor=predictor, joint=joint, blank=1024, durations=[0, 1, 2, 3, 4])
        nbests = search(encoder_output, lengths)

    A blank moves on by its duration and at least one frame, a token by its duration.
    `FrameSearch` has the other options.
    """

    acoustic_name: ClassVar[str] = "decoder"

    predictor: Predictor
    joint: Joint
    durations: Sequence[int] = ()
    """The frames that each of the joint's last columns stands for. RNN-T has none."""
    ignore_durations: bool = False
    """Decodes a TDT model as an RNN-T."""
    max_symbols: int = 10
    """The last of this many tokens on one frame moves on as a blank would."""
    blank_weight: float | None = None
    """Extra weight of the choice between blank and token in a beam, which offsets what scorers charge for
    tokens alone. By default, the sum of the weights of the scorers that are not bonuses."""
    alignment_margin: float = 3.0
    """A beam drops the alignments this far below its best, except each hypothesis's own best."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_symbols < 1:
            raise OptionError(f"max_symbols must be at least 1, not {self.max_symbols}")
        if min(self.durations, default=0) < 0:
            raise OptionError(f"durations must be at least 0, not {list(self.durations)}")
        if self.blank_weight is not None and not 0 <= self.blank_weight < math.inf:
            raise OptionError(f"blank_weight must be at least 0, not {self.blank_weight}")
        if not self.alignment_margin >= 0:
            raise OptionError(f"alignment_margin must be at least 0, not {self.alignment_margin}")

    @torch.inference_mode()
    def __call__(
        self, output: Encoded | Tensor, lengths: Tensor | Sequence[int] | None = None
    ) -> list[list[Hypothesis]]:
        """One n-best list an utterance, from encoder output [B, T, D]."""
        encoded = as_encoded(output, lengths)
        if not len(encoded):
            return []
        counts = encoded.lengths.tolist()
        frames = self.joint.project(
            torch.cat([own[:n] for own, n in zip(encoded.output, counts, strict=True)])
        )
        networks = self._networks(frames, list(accumulate(counts, initial=0)))
        return [self.rank(paths, encoded) for paths in self._start(networks, encoded).run(networks)]

    def listen(self, encoded: Encoded, earlier_tokens: Sequence[int] = ()) -> LiveSearch:
        """The search of one utterance that is yet to come. Its predictor has read `earlier_tokens`."""
        networks = self._networks(encoded.output.new_zeros(0), [0])
        loop = self._start(networks, encoded)
        for token in earlier_tokens:
            loop.prediction = networks.advance(
                loop.prediction, torch.tensor([token], device=encoded.device), [0]
            )
        return _LiveTransducer(self, encoded, networks, loop)

    def _networks(self, frames: Tensor, offsets: Sequence[int]) -> Networks:
        durations = (0,) if self.ignore_durations or not self.durations else self.durations
        return Networks(
            self.predictor, self.joint, frames, offsets, self.blank, len(self.durations), durations
        )

    def _start(self, networks: Networks, encoded: Encoded) -> LabelLoop | TransducerBeam:
        if not self.beam_size:
            return LabelLoop(self, networks, encoded, self.max_symbols)
        rules = Rules(networks.durations, self.beam_size, self.max_symbols, math.exp(-self.alignment_margin))
        return TransducerBeam(self, networks, encoded, rules, self._blank_weight())

    def _blank_weight(self) -> float:
        if self.blank_weight is not None:
            return self.blank_weight / self._acoustic_weight
        charging = (name for name, scorer in self.ensemble.scorers.items() if not scorer.bonus)
        return max(0.0, sum(self.ensemble.weights[name] for name in charging))


class _LiveTransducer(LiveSearch):
    remembers = True

    def __init__(
        self, search: TransducerSearch, encoded: Encoded, networks: Networks, loop: LabelLoop | TransducerBeam
    ) -> None:
        super().__init__(search, encoded)
        self._networks, self._loop = networks, loop
        self._found: list[Path] = []

    def advance(self, output: Tensor) -> None:
        if len(output):
            earlier, new = self._networks.frames, self._networks.joint.project(output)
            self._networks = replace(
                self._networks, frames=torch.cat([earlier, new]) if len(earlier) else new
            )
        self._loop.extend(len(self._networks.frames))
        (self._found,) = self._loop.run(self._networks)

    def copy(self) -> Self:
        other = copy(self)
        other._loop = self._loop.copy()
        return other

    def afresh(self) -> Self:
        other = self.copy()
        other._loop.prediction = self._networks.start(len(self._loop.prediction.output))
        return other

    def keep(self, test: TokenTest) -> None:
        self._loop.keep(test)
        self._found = [path for path in self._found if test(path.tokens)]

    def _paths(self) -> list[Path]:
        return self._found
