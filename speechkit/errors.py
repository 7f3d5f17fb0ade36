"""Errors whose message is one line meant for the user."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class SpeechkitError(Exception):
    """Base of every error that names an item and a cause."""


class OptionError(SpeechkitError, ValueError):
    """An option is unknown, out of range, or at odds with another."""


class AudioError(SpeechkitError, ValueError):
    """A file or array cannot be read as audio."""


class ModelError(SpeechkitError):
    """A checkpoint cannot be found, read or run."""


class DataError(SpeechkitError):
    """A text file cannot be read or used, or results cannot be written."""


class DecodingError(SpeechkitError):
    """A scorer gave scores that no search can use."""


class Cancelled(SpeechkitError):
    """Another thread stopped the call."""


class BatchError(AudioError):
    """Some items of a list were unreadable. `results` has each item's transcript or error, in order."""

    def __init__(self, message: str, results: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.results = results


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A clause to end a message with, or nothing where no known word is near."""
    near = get_close_matches(word.lower(), list(known), n=1)
    return f"; did you mean {near[0]!r}?" if near else ""


def first_line(error: BaseException) -> str:
    """The gist of a library's error, which may run to many lines."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise SpeechkitError(
            f'this needs {module}; in speechkit\'s folder, run: pip install ".[{extra}]"'
        ) from error
