"""The options of `speechkit train-lm`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from speechkit.errors import OptionError, did_you_mean, first_line

_LIMITS = {
    "vocab_size": 200_000,
    "layers": 16,
    "size": 8192,
    "epochs": math.inf,
    "minutes": math.inf,
    "batch_characters": 10**7,
    "learning_rate": 1,
    "threads": 1024,
}


@dataclass
class LMOptions:
    """docs/language-models.md explains each."""

    model: str | None = None
    vocab_size: int | None = None
    cell: str = "lstm"
    layers: int = 1
    size: int = 512
    dropout: float = 0.0
    epochs: float = 10.0
    minutes: float = 30.0
    batch_characters: int = 6000
    learning_rate: float = 3e-3
    seed: int = 0
    device: str = "auto"
    threads: int | None = None

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        names = [option.name for option in fields(cls)]
        for name in given.keys() - names:
            raise OptionError(f"unknown option {name!r}{did_you_mean(name, [*names, 'out'])}")
        try:
            typed = {name: value for name, value in given.items() if name != "model"}
            options = cast(Self, OmegaConf.to_object(OmegaConf.merge(cls, typed)))
        except OmegaConfBaseException as error:
            raise OptionError(f"{error.full_key} is not valid: {first_line(error)}") from error
        options.model = str(given["model"]) if given.get("model") else None
        if (options.model is None) == (options.vocab_size is None):
            raise OptionError(
                "give either model=NAME, to use its vocabulary, or vocab_size=N, to train a new one"
            )
        if options.cell not in ("lstm", "gru"):
            raise OptionError(f"cell must be lstm or gru, not {options.cell!r}")
        if not 0 <= options.dropout < 1:
            raise OptionError(f"dropout must be at least 0 and under 1, not {options.dropout}")
        for name, limit in _LIMITS.items():
            if (value := getattr(options, name)) is not None and not 0 < value <= limit:
                at_most = f" and at most {limit}" if limit < math.inf else ""
                raise OptionError(f"{name} must be above 0{at_most}, not {value}")
        return options
