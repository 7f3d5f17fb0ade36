"""Telling one version of a model's files from another."""

import hashlib
from pathlib import Path

from speechkit.models.checkpoint import Checkpoint
from speechkit.nn.backend import Backend

_MODEL_FILES = (
    "*.safetensors",
    "*.bin",
    "*.nemo",
    "*.model",
    "*config.json",
    "vocab*.json",
    "tokenizer.json",
    "speechkit.json",
)
_NESTED_FILES = ("*.pth", "*/*/*.pth")  # as ESPnet packs them


def revision(name: str) -> str:
    """The commit of a hub model. For a file or a folder, a digest of the sizes and times of its files."""
    path = Path(name).expanduser()
    if not path.exists():
        checkpoint = Checkpoint(name)
        found = filter(None, map(checkpoint.file, ("config.json", f"{path.name}.nemo", "meta.yaml")))
        return next((file.parent.name for file in found), "unknown")
    files = {file for pattern in (*_MODEL_FILES, *_NESTED_FILES) for file in path.glob(pattern)}
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files) or [path]]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]


def identity(checkpoint: Checkpoint, backend: Backend, *settings: object) -> str:
    """All that an encoder's output depends on, besides the audio."""
    name, path = checkpoint.name, Path(checkpoint.name).expanduser()
    files = str(path.resolve()) if path.exists() else name, checkpoint.commit or revision(name)
    return repr((*files, backend.device.type, backend.precision, backend.cautious.precision, *settings))
