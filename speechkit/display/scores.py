"""Each scorer's share of a hypothesis, and the error rates of runs."""

from collections.abc import Mapping

import numpy as np

from speechkit.display.figures import Picture, token_label
from speechkit.display.tables import Runs, read_runs
from speechkit.errors import DataError, OptionError, did_you_mean
from speechkit.experiments.report.media import plain
from speechkit.experiments.summaries import METRICS, show, summarise
from speechkit.text.vocabulary import Vocabulary
from speechkit.transcript import Hypothesis

_MOST_TOKENS, _MOST_LABELS = 200, 20


def plot_shares(
    hypothesis: Hypothesis, vocabulary: Vocabulary | None = None, weights: Mapping[str, float] | None = None
) -> Picture:
    """A stack a token, of each scorer's share: unweighted, or times its weight in `weights`."""
    shares = {name: np.array(own[:_MOST_TOKENS]) for name, own in hypothesis.token_scores.items()}
    labels = [*(token_label(vocabulary, token) for token in hypothesis.tokens), "<end>"][:_MOST_TOKENS]
    figure = Picture(max(6, 0.17 * len(labels) + 2), 3.4)
    axes, below, above = figure.subplots(), np.zeros(len(labels)), np.zeros(len(labels))
    for name, own in shares.items():
        heights = np.pad(own, (0, len(labels) - len(own))) * (weights or {}).get(name, 1.0)
        axes.bar(range(len(labels)), heights, bottom=np.where(heights < 0, below, above), label=plain(name))
        below, above = below + heights.clip(max=0), above + heights.clip(min=0)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_xticks(
        range(len(labels)), labels, rotation=90 * (max(map(len, labels[:-1]), default=0) > 1), size=8
    )
    axes.set(ylabel="weighted score" if weights else "score", xlim=(-1, len(labels)))
    figure.legend(loc="outside right upper", fontsize="small")
    return figure


def plot_weights(runs: Runs, x: str, y: str) -> Picture:
    """WER over two options of a sweep or a tuning, such as "weights.lm" and "weights.length"."""
    rows = [row for row in summarise(read_runs(runs)) if row.get("wer") is not None]
    for name in (x, y):
        if not rows or not all(isinstance(row.get(name), int | float) for row in rows):
            raise OptionError(
                f"{name} is no number that the scored runs vary{did_you_mean(name, rows[0] if rows else ())}"
            )
    xs, ys, wers = (np.array([row[name] for row in rows], float) for name in (x, y, "wer"))
    figure = Picture(6, 4.2)
    axes = figure.subplots()
    dots = axes.scatter(xs, ys, c=wers, s=620 if len(rows) <= 60 else 80, marker="s", cmap="viridis_r")
    for place in range(len(rows)) if len(rows) <= 60 else ():
        colour = "white" if wers[place] - wers.min() > 0.45 * np.ptp(wers) else "black"
        weight = "bold" if wers[place] == wers.min() else "normal"
        axes.text(
            xs[place],
            ys[place],
            f"{wers[place]:.1f}",
            ha="center",
            va="center",
            size=8,
            color=colour,
            weight=weight,
        )
    axes.margins(0.12)
    axes.set(xlabel=plain(x), ylabel=plain(y))
    figure.colorbar(dots, label="WER (%)")
    return figure


def plot_speed(runs: Runs) -> Picture:
    """WER against speed. A line joins the runs that no other beats on both."""
    rows = [row for row in summarise(read_runs(runs)) if row.get("wer") is not None and row.get("rtfx")]
    if not rows:
        raise DataError("none of the runs has both a WER and a speed")
    figure, best = Picture(6.5, 4), list[tuple[float, float]]()
    axes = figure.subplots()
    for row in sorted(rows, key=lambda row: -row["rtfx"]):
        point = (row["rtfx"], row["wer"])
        best += [point] if not best or point[1] < best[-1][1] else []
        axes.plot(*point, "o", color="C0")
        if len(rows) <= _MOST_LABELS or point in best:
            own = (
                f"{name}={show(name, it).rpartition('/')[2]}"
                for name, it in row.items()
                if name not in (*METRICS, "run") and it is not None
            )
            axes.annotate(
                plain("\n".join(it[:30] for it in own) or row["run"]),
                point,
                (0, 6),
                textcoords="offset points",
                size=8,
                ha="center",
            )
    axes.plot(*zip(*best, strict=True), color="C0", linewidth=1, alpha=0.5)
    axes.margins(0.2)
    axes.set_xlim(0, 1.25 * max(row["rtfx"] for row in rows))
    axes.set(xlabel="speed (x real time)", ylabel="WER (%)")
    axes.grid(alpha=0.3)
    return figure
