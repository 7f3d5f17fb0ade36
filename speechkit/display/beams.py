"""A label search's beam as a tree."""

from collections.abc import Sequence
from typing import Any

from speechkit.audio.reading import Audio
from speechkit.display.figures import Picture, token_label
from speechkit.errors import OptionError
from speechkit.experiments.report.media import plain
from speechkit.experiments.scoring.normalizers import basic
from speechkit.recognizer.recognizer import Recognizer
from speechkit.search.tracing import Branch, Trace, trace_beams

_BEST, _REFERENCE, _OTHER = "#1f6fb4", "#d1341c", "#b8b8b8"
_MOST_ROWS, _MOST_STEPS = 16, 60


def plot_beam(asr: Recognizer, audio: Audio, reference: str | None = None, **options: Any) -> Picture:
    """Decodes a short clip with an attention decoder, and draws its beam. `options` are `transcribe`'s."""
    with trace_beams() as traces:
        asr.transcribe(audio, **options)
    if not traces:
        raise OptionError("no beam over labels ran: that takes speech, an attention decoder and a beam_size")
    return plot_trace(traces[0], reference)


def plot_trace(trace: Trace, reference: str | Sequence[int] | None = None) -> Picture:
    """A column a step, best first. `reference` is tokens, or text whose case and marks do not count."""
    steps = trace.steps[:_MOST_STEPS]
    rows = min(_MOST_ROWS, max(map(len, steps)))
    figure = Picture(max(6, 0.85 * len(steps) + 1), 0.42 * rows + 1.5)
    axes = figure.subplots()
    spots: dict[tuple[int, ...], tuple[int, int]] = {(): (0, 0)}
    for step, branches in enumerate(steps, 1):
        for rank, branch in enumerate(branches[:rows]):
            spots[branch.tokens] = (step, rank)
            is_best = branch.tokens == trace.best[: len(branch.tokens)]
            is_right = reference is not None and _follows(trace, branch, reference)
            if parent := spots.get(branch.tokens[:-1]):
                colour = _BEST if is_best else _OTHER
                axes.plot(
                    *zip(parent, (step, rank), strict=True),
                    color=colour,
                    linewidth=1 + is_best,
                    zorder=1 + is_best,
                )
            box = {
                "boxstyle": "square,pad=0.2" if branch.has_ended else "round,pad=0.2",
                "facecolor": "#dcecf9" if is_best else "white",
                "edgecolor": _REFERENCE if is_right else _OTHER,
            }
            label = "<end>" if branch.has_ended else token_label(trace.vocabulary, branch.tokens[-1])
            axes.text(
                step,
                rank,
                f"{label}\n{branch.score:.1f}",
                ha="center",
                va="center",
                size=7,
                bbox=box,
                zorder=3,
            )
    title = "Blue: the best hypothesis."
    if reference is not None:
        lost = pruned_at(trace, reference)
        title += " Red outline: the reference, " + (
            "which was never pruned." if lost is None else f"pruned at step {lost}."
        )
        if lost is not None and lost <= len(steps):
            axes.axvline(lost - 0.5, color=_REFERENCE, linestyle="--")
    title += f" The first {len(steps)} steps of {len(trace.steps)}." * (len(steps) < len(trace.steps))
    axes.set(xlim=(0, len(steps) + 0.6), ylim=(rows - 0.4, -0.6), xlabel="step", ylabel="rank")
    axes.set_xticks(range(1, len(steps) + 1))
    axes.set_yticks(range(rows), [str(rank + 1) for rank in range(rows)])
    axes.set_title(plain(title), loc="left", size=10)
    return figure


def pruned_at(trace: Trace, reference: str | Sequence[int]) -> int | None:
    """The first step that kept no way to write `reference`."""
    for step, branches in enumerate(trace.steps, 1):
        right = [branch for branch in branches if _follows(trace, branch, reference)]
        if not right or any(branch.has_ended for branch in right):
            return None if right else step
    return None


def _follows(trace: Trace, branch: Branch, reference: str | Sequence[int]) -> bool:
    tokens = branch.tokens[: len(branch.tokens) - branch.has_ended]
    if not isinstance(reference, str):
        return tokens == tuple(reference if branch.has_ended else reference[: len(tokens)])
    if trace.vocabulary is None:
        raise OptionError("a search without a vocabulary needs the reference as tokens")
    own, whole = basic(trace.vocabulary.decode(tokens)), basic(reference)
    return own == whole if branch.has_ended else whole.startswith(own)
