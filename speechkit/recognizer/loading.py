"""The way in."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from speechkit.errors import OptionError
from speechkit.recognizer.options import Options

if TYPE_CHECKING:
    from os import PathLike

    from speechkit.models.frames import FrameModel
    from speechkit.recognizer.recognizer import Recognizer


def load(model: "str | PathLike[str] | FrameModel" = Options.model, **options: Any) -> "Recognizer":
    """Loads a hub id, a folder or a .nemo file, or wraps a `CTCModel` or `TransducerModel` of your own.

    `options` are the fields of `speechkit.Options`.

    asr = speechkit.load("openai/whisper-base", beam_size=5, language="en")
    asr.transcribe("talk.mp3").text
    """
    is_built = hasattr(model, "encoder")
    checked = Options().updated({"model": getattr(model, "name", "") if is_built else model, **options})

    # After the checks, which need not wait for torch.
    from speechkit.models.frames import FrameModel
    from speechkit.recognizer.recognizer import Recognizer

    if not is_built:
        return Recognizer(checked)
    if not isinstance(model, FrameModel):
        raise OptionError(
            f"model must be a name, a CTCModel or a TransducerModel, not {type(model).__name__}"
        )
    checked.refuse(("device", "precision", "head", "predictor"), "model that you built")
    return Recognizer(
        checked, replace(model, identity=None)
    )  # its parts may be others than it was loaded with
