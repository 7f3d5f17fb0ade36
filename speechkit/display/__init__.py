"""Views for notebooks. Each plot returns a matplotlib figure, which shows itself and can be saved."""

from speechkit.display.beams import plot_beam, plot_trace
from speechkit.display.frames import plot_path, plot_posteriors
from speechkit.display.scores import plot_shares, plot_speed, plot_weights
from speechkit.display.tables import to_pandas

__all__ = [
    "plot_beam",
    "plot_path",
    "plot_posteriors",
    "plot_shares",
    "plot_speed",
    "plot_trace",
    "plot_weights",
    "to_pandas",
]
