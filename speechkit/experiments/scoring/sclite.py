"""The files that NIST's sclite reads: trn for texts, and CTM against STM for times."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from speechkit.experiments.runs import Row
from speechkit.experiments.scoring.edits import align
from speechkit.experiments.scoring.normalizers import basic, normalizer_named
from speechkit.experiments.scoring.utterances import Scorable
from speechkit.files import replacing
from speechkit.text.subtitles import ctm_escape

_FILES = ("ref.trn", "hyp.trn", "ref.stm", "hyp.ctm")
_SHORTEST = 0.01


def write_sclite(rows: Scorable, folder: Path) -> None:
    """Texts are normalised. In the CTM and the STM, each utterance is a recording of its own."""
    normalize = normalizer_named(rows.normalizer)
    with ExitStack() as stack:
        files = [stack.enter_context(replacing(folder / name)) for name in _FILES]
        for row in rows:
            if row.get("reference") is None:
                continue
            key, speaker = (
                ctm_escape(row["id"]),
                re.sub("[-_]", ".", ctm_escape(str(row.get("speaker") or "all"))),
            )
            said, heard = (normalize(str(row[name])).split() for name in ("reference", "text"))
            duration = max(row.get("duration") or 0, _SHORTEST * (len(heard) + 1))
            reference, hypothesis = (" ".join(map(ctm_escape, words)) for words in (said, heard))
            times = _times(row, heard, duration)
            parts = (
                f"{reference} ({speaker}-{key})\n",
                f"{hypothesis} ({speaker}-{key})\n",
                f"{key} 1 {speaker} 0.000 {duration + _SHORTEST:.3f} {reference}\n",
                "".join(
                    f"{key} 1 {start:.3f} {end - start:.3f} {ctm_escape(word)}\n"
                    for word, start, end in times
                ),
            )
            for file, part in zip(files, parts, strict=True):
                file.write(part.encode(errors="replace"))


def _times(row: Row, heard: list[str], duration: float) -> Iterator[tuple[str, float, float]]:
    """Those of the model's words that each normalised word aligns with; without any, equal shares."""
    timed = [
        (part, word["start"], word["end"])
        for word in row.get("words", [])
        for part in basic(word["text"]).split()
    ]
    if not timed:
        step = duration / max(1, len(heard))
        yield from ((word, place * step, (place + 1) * step) for place, word in enumerate(heard))
        return
    place = -1
    for own, word in align([part for part, _, _ in timed], heard):
        place += own is not None
        if word is not None:
            yield word, *timed[max(0, place)][1:]
