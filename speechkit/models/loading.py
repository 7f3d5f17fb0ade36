"""From a model's name to the model, whatever its family."""

from dataclasses import replace
from pathlib import Path

from speechkit.errors import OptionError
from speechkit.models import seamless
from speechkit.models.checkpoint import Checkpoint
from speechkit.models.ctc import load_ctc_model
from speechkit.models.espnet.files import EspnetCheckpoint
from speechkit.models.espnet.model import load_hybrid, read_espnet_vocabulary
from speechkit.models.frames import FrameModel
from speechkit.models.parakeet import model as parakeet
from speechkit.models.parakeet.nemo import NemoArchive
from speechkit.models.revision import identity
from speechkit.models.tokenizer import read_vocabulary
from speechkit.models.whisper.model import read_whisper_vocabulary
from speechkit.nn.backend import Backend
from speechkit.text.vocabulary import Vocabulary


def open_checkpoint(name: str) -> Checkpoint:
    """A .nemo file; or a folder or hub repository that holds transformers' files, one .nemo file or
    an ESPnet model."""
    path = Path(name).expanduser()
    if path.suffix.lower() == ".nemo" and path.is_file():
        return NemoArchive(name, path)
    if path.suffix == ".pth" and (espnet := EspnetCheckpoint.find(name, "asr")):
        return espnet
    checkpoint = Checkpoint(name)
    if "model_type" not in checkpoint.json("config.json"):
        archives = list(path.glob("*.nemo")) if path.is_dir() else [checkpoint.file(f"{path.name}.nemo")]
        if len(archives) == 1 and archives[0]:
            return NemoArchive(name, archives[0])
        return EspnetCheckpoint.find(name, "asr") or checkpoint
    return checkpoint


def load_vocabulary(name: str) -> Vocabulary:
    """A model's vocabulary, without its weights."""
    checkpoint = open_checkpoint(name)
    config = checkpoint.config
    if isinstance(checkpoint, EspnetCheckpoint):
        return read_espnet_vocabulary(checkpoint)
    if config.get("model_type") == "whisper":
        return read_whisper_vocabulary(checkpoint)
    if "vocab_size" not in config:
        raise checkpoint.error("its config lacks 'vocab_size'")
    labels = config["vocab_size"]
    return read_vocabulary(
        checkpoint, labels, config.get("blank_token_id", config.get("pad_token_id", labels - 1))
    )


def load_frame_model(
    checkpoint: Checkpoint, backend: Backend, head: str | None = None, language: str | None = None
) -> FrameModel:
    """Any model but Whisper. `head`, "ctc" or "transducer", picks one of a FastConformer's."""
    model = _load_frame_model(checkpoint, backend, head, language)
    return replace(model, identity=identity(checkpoint, backend, type(model).__name__, model.language))


def _load_frame_model(
    checkpoint: Checkpoint, backend: Backend, head: str | None, language: str | None
) -> FrameModel:
    if isinstance(checkpoint, EspnetCheckpoint):
        return load_hybrid(checkpoint, backend.cautious)
    kind = checkpoint.config.get("model_type")
    if kind in seamless.MODEL_TYPES:
        return seamless.load_seamless(checkpoint, backend.cautious)
    classes = checkpoint.config.get("architectures") or []
    if kind not in parakeet.MODEL_TYPES and not any(name.endswith("ForCTC") for name in classes):
        raise checkpoint.error(
            f"its architecture is {kind!r}{''.join(f' ({name})' for name in classes[:1])}; "
            "only Whisper, FastConformer, ESPnet2, SeamlessM4T and transformers' CTC models are supported"
        )
    has_transducer = kind in ("parakeet_rnnt", "parakeet_tdt")
    if head == "ctc" and has_transducer and "ctc_head.weight" not in checkpoint:
        raise OptionError(f"head=ctc: model {checkpoint.name!r} has no CTC head")
    if head == "transducer" and not has_transducer:
        raise OptionError(f"head=transducer: model {checkpoint.name!r} is a CTC model")
    try:
        if kind not in parakeet.MODEL_TYPES:
            return load_ctc_model(checkpoint, backend, language)
        load = parakeet.load_transducer if has_transducer and head != "ctc" else parakeet.load_ctc
        return load(checkpoint, backend)
    except KeyError as error:
        raise checkpoint.error(f"its config lacks {error}") from error
