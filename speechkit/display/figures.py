"""What the plots share."""

import io

from matplotlib.figure import Figure

from speechkit.experiments.report.media import plain
from speechkit.text.vocabulary import Vocabulary


class Picture(Figure):
    """Shows itself in a notebook without pyplot, which would also keep it alive."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png", dpi=100)
        return file.getvalue()


def token_label(vocabulary: Vocabulary | None, token: int) -> str:
    if vocabulary is None:
        return str(token)
    text = vocabulary.spellings[token].decode(errors="backslashreplace")
    return plain(text.replace(" ", "\N{MIDDLE DOT}")) or (
        "<end>" if token == vocabulary.end else f"<{token}>"
    )
