"""What a CTC or transducer model heard, over the spectrogram."""

from typing import Any

import torch
from matplotlib.axes import Axes
from torch import Tensor

from speechkit.audio.features import mel_filters, power_spectrum
from speechkit.audio.reading import SAMPLE_RATE, Audio, read_audio
from speechkit.display.figures import Picture, token_label
from speechkit.errors import AudioError, OptionError
from speechkit.models.frames import CTCModel, HybridModel, TransducerModel
from speechkit.recognizer.recognizer import Recognizer

_SHORTEST, _LONGEST = 0.05, 40  # seconds
_VISIBLE = 0.1  # the probability from which a label is drawn


def plot_posteriors(asr: Recognizer, audio: Audio, sample_rate: int = SAMPLE_RATE) -> Picture:
    """Each label's probability at each frame of a CTC model, wherever it passes 0.1."""
    model = asr.model.ctc_alone() if isinstance(asr.model, HybridModel) else asr.model
    if not isinstance(model, CTCModel):
        raise OptionError(f"model {model.name!r} has no CTC posteriors")
    samples = _read(audio, sample_rate)
    probs, step = (
        model.encode([samples]).output[0].softmax(1, torch.float32).cpu(),
        model.encoder.frame_duration,
    )
    figure, axes = _over_spectrogram(samples)
    times = (torch.arange(len(probs)) + 0.5) * step
    axes.plot(times, probs[:, model.blank], color="#c8c8c8", linewidth=0.8, label="blank")
    around = torch.nn.functional.pad(probs, (0, 0, 1, 1))
    peaks = (probs > _VISIBLE) & (probs > around[:-2]) & (probs >= around[2:])
    peaks[:, model.blank] = False
    for number, label in enumerate(peaks.any(0).nonzero()[:, 0].tolist()):
        axes.plot(times, probs[:, label], color=f"C{number}", linewidth=1)
        for frame in peaks[:, label].nonzero()[:, 0].tolist():
            text, height = token_label(model.vocabulary, label), float(probs[frame, label]) + 0.02
            style: dict[str, Any] = {"rotation": 90 * (len(text) > 1), "color": f"C{number}", "size": 8}
            axes.text(float(times[frame]), height, text, ha="center", va="bottom", **style)
    axes.set(ylim=(0, 1.3), yticks=[0, 0.5, 1], ylabel="probability (grey: the blank)")
    return figure


def plot_path(asr: Recognizer, audio: Audio, sample_rate: int = SAMPLE_RATE, **options: Any) -> Picture:
    """The best path through a transducer's lattice: up at a token, on by its duration and by blanks."""
    if not isinstance(asr.model, TransducerModel | CTCModel):
        raise OptionError(f"model {asr.model.name!r} has no path over frames")
    samples = _read(audio, sample_rate)
    best = asr.transcribe(samples, **options).nbest[0]
    figure, axes = _over_spectrogram(samples, height=max(2.5, 0.13 * len(best.tokens)))
    starts = [span.start for span in best.spans]
    axes.step(
        [0, *starts, len(samples) / SAMPLE_RATE],
        [*range(len(starts) + 1), len(starts)],
        where="post",
        color="#999",
    )
    for count, (token, span) in enumerate(zip(best.tokens, best.spans, strict=True), 1):
        axes.plot([span.start, span.start + span.duration], [count] * 2, color="C0", linewidth=3)
        label = f"{token_label(asr.vocabulary, token)} "
        axes.text(
            span.start, count, label, ha="right", va="center", size=8, alpha=0.4 + 0.6 * span.confidence
        )
    axes.set(ylabel="tokens (blue: their durations)")
    return figure


def _read(audio: Audio, sample_rate: int) -> Tensor:
    samples = read_audio(audio, sample_rate)
    if not _SHORTEST <= len(samples) / SAMPLE_RATE <= _LONGEST:
        raise AudioError(f"a plot takes {_SHORTEST} to {_LONGEST} s, not {len(samples) / SAMPLE_RATE:.2f}")
    return samples


def _over_spectrogram(samples: Tensor, height: float = 2.5) -> tuple[Picture, Axes]:
    duration = len(samples) / SAMPLE_RATE
    figure = Picture(max(8, 2.2 * duration), height + 2)
    above, below = figure.subplots(2, sharex=True, height_ratios=(height, 1.6))
    decibels = (power_spectrum(samples) @ mel_filters(80)).clamp(min=1e-10).log10() * 10
    extent = (0, duration, 0, 80)
    below.imshow(
        decibels.T, "magma", vmin=float(decibels.max()) - 70, origin="lower", aspect="auto", extent=extent
    )
    below.set(xlabel="seconds", ylabel="mel band")
    return figure, above
