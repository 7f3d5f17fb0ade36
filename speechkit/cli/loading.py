"""The recogniser that a command's options ask for."""

import gc
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speechkit.errors import OptionError, did_you_mean
from speechkit.recognizer.espnet_names import ESPNET_NAMES
from speechkit.recognizer.loading import load
from speechkit.recognizer.options import OPTION_NAMES, Options

if TYPE_CHECKING:
    from speechkit.recognizer.recognizer import Recognizer


def check_options(changes: dict[str, Any], own: Iterable[str]) -> Options:
    """`own` are the command's options, already taken out, which a misspelt one may have meant."""
    for name in changes.keys() - {*OPTION_NAMES, *ESPNET_NAMES}:
        raise OptionError(f"unknown option {name!r}{did_you_mean(name, [*OPTION_NAMES, *own])}")
    options = Options().updated(changes)
    changes["hotwords"] = options.hotwords  # read once
    return options


def load_recognizer(changes: dict[str, Any]) -> "Recognizer":
    sys.path.append(str(Path.cwd()))  # where a `_target_` in the user's own module is found
    gc.disable()  # importing torch makes a million objects that stay, and the collector would walk them often
    try:
        return load(**changes)
    finally:
        gc.enable()
