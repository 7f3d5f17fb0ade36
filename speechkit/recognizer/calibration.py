"""A map from a model's word confidence to the probability that the word is right."""

import json
import logging
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from speechkit.errors import DataError
from speechkit.files import json_line, naming_errors, write_whole
from speechkit.recognizer.options import Options
from speechkit.runtime.manifest import is_bundle
from speechkit.transcript import Word

FORMAT_VERSION = 1
_LARGEST_FILE = 2**16
_LEAST_DOUBT = 1e-7


def sureness(confidence: float) -> float:
    """Minus the log of minus the log, in which the odds of being right are close to a line."""
    return -math.log(max(-math.log(max(confidence, 1e-30)), _LEAST_DOUBT))


@dataclass(frozen=True)
class Calibration:
    """sigmoid(slope * sureness + offset). It keeps the order of confidences."""

    model: str
    slope: float
    offset: float

    @classmethod
    def named(cls, options: Options) -> Self | None:
        """The one that `options` name."""
        calibration = cls.load(options.calibration) if options.calibration else None
        if (
            calibration
            and Path(calibration.model).name != Path(options.model).name
            and not is_bundle(options.model)
        ):
            logging.getLogger("speechkit").warning(
                "%s was fitted for the model %r, not %r",
                options.calibration,
                calibration.model,
                options.model,
            )
        return calibration

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        with naming_errors(path := Path(path).expanduser()), path.open("rb") as file:
            contents = file.read(_LARGEST_FILE)
        try:
            stored = json.loads(contents)
            if (found := stored["format_version"]) != FORMAT_VERSION:
                raise DataError(
                    f"{path}: its format version is {found}, and this release reads {FORMAT_VERSION}; "
                    "upgrade speechkit"
                )
            calibration = cls(str(stored["model"]), float(stored["slope"]), float(stored["offset"]))
            if not math.isfinite(calibration.slope + calibration.offset):
                raise ValueError
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise DataError(f"{path}: not a calibration; `speechkit calibrate` makes one") from error
        return calibration

    def save(self, path: str | os.PathLike[str]) -> None:
        write_whole(
            Path(path).expanduser(), json_line({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2)
        )

    def __call__(self, confidence: float) -> float:
        return (1 + math.tanh((self.slope * sureness(confidence) + self.offset) / 2)) / 2

    def apply(self, words: Sequence[Word]) -> list[Word]:
        return [replace(word, confidence=self(word.confidence)) for word in words]
