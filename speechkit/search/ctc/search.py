"""CTC's best path and prefix beam search.

Axes: B utterances, T frames, V labels with the blank.
"""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from itertools import count, pairwise
from typing import ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.errors import DecodingError, OptionError
from speechkit.scorers.interface import Encoded
from speechkit.search.ctc.prefixes import PrefixBeam
from speechkit.search.frames import FrameSearch, Path, as_encoded
from speechkit.search.live import LiveSearch, TokenTest
from speechkit.transcript import Hypothesis


@dataclass(kw_only=True)
class CTCSearch(FrameSearch):
    """Decodes a batch of CTC posteriors: by their best path or, given a `beam_size`, by prefix beam search.

        nbests = CTCSearch(blank=0, beam_size=16)(log_probs, lengths)

    With scorers and no `beam_size`, it follows the one best prefix. `FrameSearch` has the other options.
    """

    acoustic_name: ClassVar[str] = "ctc"

    skip_threshold: float = 0.999
    """A blank or a repeat more probable than this is taken as certain, and costs no step; 1 skips none."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0.5 <= self.skip_threshold <= 1:
            raise OptionError(f"skip_threshold must be between 0.5 and 1, not {self.skip_threshold}")

    @torch.inference_mode()
    def __call__(
        self, posteriors: Encoded | Tensor, lengths: Tensor | Sequence[int] | None = None
    ) -> list[list[Hypothesis]]:
        """One n-best list an utterance, from logits, probabilities or their logs [B, T, V]."""
        encoded = as_encoded(posteriors, lengths)
        self._check_blank(encoded.output.shape[2])
        real = encoded.real_frames
        log_probs = _normalise(encoded.output.float(), real)
        peaks, labels = log_probs.max(2)  # [B, T]
        by_frame = [
            (row_labels[:length], row_peaks[:length])
            for row_labels, row_peaks, length in zip(
                labels.tolist(), peaks.tolist(), encoded.lengths.tolist(), strict=True
            )
        ]
        if self.beam_size or self.ensemble.scorers:
            found = self._prefix_beam(encoded, log_probs, labels, peaks, real)
        else:
            found = [[_best_path(self.blank, *frames)] for frames in by_frame]
        return [
            self.rank([_stretch(path, *frames) for path in paths], encoded)
            for paths, frames in zip(found, by_frame, strict=True)
        ]

    def listen(self, encoded: Encoded, earlier_tokens: Sequence[int] = ()) -> LiveSearch:
        """The search of one utterance whose frames are yet to come. CTC has no use for `earlier_tokens`."""
        return _LiveCTC(self, encoded)

    def _prefix_beam(
        self, encoded: Encoded, log_probs: Tensor, labels: Tensor, peaks: Tensor, real: Tensor
    ) -> list[list[Path]]:
        certain = (peaks > math.log(self.skip_threshold)) & real
        silent = certain & (labels == self.blank)
        repeats = F.pad(certain[:, 1:] & certain[:, :-1] & (labels[:, 1:] == labels[:, :-1]), (1, 0))
        stepped = real & ~silent & ~repeats[:, : real.shape[1]]
        steps = stepped.sum(1).tolist()
        frames = (~stepped).byte().argsort(dim=1, stable=True)  # [B, T], those that take a step first
        # Whether a skipped blank comes between each frame and the next that takes a step.
        blanks_so_far = silent.cumsum(1).gather(1, frames)
        blank_follows = blanks_so_far.roll(-1, 1) > blanks_so_far

        beam = PrefixBeam(self, encoded, peaks.masked_fill(stepped | ~real, 0).sum(1))
        live = torch.arange(len(encoded), device=encoded.device)
        for step in count():
            if any(done := [steps[utterance] == step for utterance in beam.utterances]):
                live = live[beam.finish(done)]
            if not beam.utterances:
                break
            at = frames[live, step]
            beam.step(log_probs[live, at], at, blank_follows[live, step])
        return [beam.paths(utterance) for utterance in range(len(encoded))]


class _LiveCTC(LiveSearch):
    """Skips no frames, since that takes knowing the next."""

    def __init__(self, search: CTCSearch, encoded: Encoded) -> None:
        super().__init__(search, encoded)
        has_beam = search.beam_size or search.ensemble.scorers
        self._beam = PrefixBeam(search, encoded, torch.zeros(1, device=encoded.device)) if has_beam else None
        self._labels: list[int] = []
        self._peaks: list[float] = []

    def advance(self, output: Tensor) -> None:
        real = torch.ones(1, len(output), dtype=torch.bool, device=output.device)
        log_probs = _normalise(output[None].float(), real)[0]
        if self._beam and len(output):
            frames = torch.arange(len(output), device=output.device) + len(self._labels)
            for own, frame in zip(log_probs.split(1), frames.split(1), strict=True):
                self._beam.step(own, frame, ~real[:, 0])
        peaks, labels = log_probs.max(1)
        self._labels, self._peaks = self._labels + labels.tolist(), self._peaks + peaks.tolist()

    def copy(self) -> Self:
        other = copy(self)
        other._beam = self._beam and self._beam.copy()
        return other

    def keep(self, test: TokenTest) -> None:
        if self._beam:
            self._beam.keep(test)

    def _paths(self) -> list[Path]:
        if self._beam:
            self._beam.record([True])
        paths = (
            self._beam.paths(0, every=True)
            if self._beam
            else [_best_path(self._search.blank, self._labels, self._peaks)]
        )
        return [_stretch(path, self._labels, self._peaks) for path in paths]


def _best_path(blank: int, labels: list[int], peaks: list[float]) -> Path:
    starts = [
        frame
        for frame, label in enumerate(labels)
        if label != blank and (not frame or label != labels[frame - 1])
    ]
    marks: list[Sequence[float]] = [starts, [1] * len(starts), [peaks[at] for at in starts]]
    return Path([labels[at] for at in starts], marks, sum(peaks), ())


def _normalise(posteriors: Tensor, real: Tensor) -> Tensor:
    """Log-probabilities [B, T, V]. Frames outside `real` [B, T] may hold anything."""
    sums_to_one = (posteriors.amin(2) >= 0) & ((posteriors.sum(2) - 1).abs() < 0.01)
    log_probs = (posteriors.log() if (sums_to_one | ~real).all() else posteriors).log_softmax(2)
    if (broken := log_probs[:, :, 0].isnan() & real).any():
        utterance, frame = broken.nonzero()[0].tolist()
        raise DecodingError(f"the CTC scores of utterance {utterance} hold NaN or +inf at frame {frame}")
    return log_probs


def _stretch(path: Path, labels: list[int], peaks: list[float]) -> Path:
    """Lets each token last while it stays the best label, and marks it with its highest probability."""
    starts, _, heard, *shares = path.marks
    frames, log_probs = [1] * len(starts), list(heard)
    for place, (start, limit) in enumerate(pairwise([*map(int, starts), len(labels)])):
        while (stop := start + frames[place]) < limit and labels[stop] == path.tokens[place]:
            log_probs[place] = max(log_probs[place], peaks[stop])
            frames[place] += 1
    return path._replace(marks=[starts, frames, log_probs, *shares])
