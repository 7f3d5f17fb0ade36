"""Audio and plots as data URLs."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import av
from torch import Tensor

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.experiments.summaries import show

LONGEST_AUDIO = 60  # seconds
_BIT_RATE = 32_000
_MOST_LINES = 10


def audio_url(samples: Tensor) -> str:
    """MP3, which every browser plays."""
    frame = av.AudioFrame.from_ndarray(samples[None, : LONGEST_AUDIO * SAMPLE_RATE].numpy(), "flt", "mono")
    frame.sample_rate, file = SAMPLE_RATE, io.BytesIO()
    with av.open(file, "w", format="mp3") as container:
        stream = container.add_stream("mp3", SAMPLE_RATE, layout="mono", bit_rate=_BIT_RATE)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return _url("audio/mpeg", file)


def plot_url(rows: Sequence[Mapping[str, Any]], name: str, others: Sequence[str]) -> str:
    """WER against the option `name`: a line for each setting of the `others`, or dots if they are many."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.8, 3.2), layout="constrained")
    axes = figure.subplots()
    is_number = all(type(row[name]) in (int, float) for row in rows)
    lines: dict[str, list[tuple[Any, float]]] = {}
    for row in rows:
        label = ", ".join(f"{other}={_short(row[other])}" for other in others)
        lines.setdefault(label, []).append((row[name] if is_number else _short(row[name]), row["wer"]))
    is_grid = len(lines) <= _MOST_LINES and len(lines) < len(rows)
    for label, points in lines.items():
        style: dict[str, Any] = (
            {"label": plain(label), "linestyle": "-" if is_number else ""} if is_grid else {"color": "C0"}
        )
        axes.plot(*zip(*sorted(points), strict=True), marker="o", **style)
    axes.set(xlabel=plain(name), ylabel="WER (%)")
    axes.grid(alpha=0.3)
    if others and is_grid:
        axes.legend(fontsize="small")
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return _url("image/svg+xml", file)


def plain(text: str) -> str:
    """For matplotlib, where a dollar sign would start a formula."""
    return text.replace("\\$", "$").replace("$", r"\$")


def _short(value: Any) -> str:
    return plain(show("", value).rpartition("/")[2][-30:] or "none")


def _url(kind: str, file: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
