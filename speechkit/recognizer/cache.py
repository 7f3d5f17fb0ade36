"""Encoder output on disk, so that decoding the same audio again pays for the search alone."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from speechkit.files import write_whole
from speechkit.models.frames import FrameModel, Part
from speechkit.models.whisper.model import Whisper
from speechkit.scorers.interface import Encoded

_SUFFIX = ".encoded"
_AFTER_EVICTION = 0.9  # of the limit, so that the folder is seldom listed


class EncoderCache:
    """A safetensors file a window, named by the model and the samples. Processes can share it."""

    def __init__(self, folder: str, gigabytes: float) -> None:
        self._folder, self._limit = Path(folder).expanduser(), gigabytes * 1e9
        self._salt = version("speechkit")
        self._room = 0.0  # that this process may fill before it looks at the folder again

    @torch.inference_mode()
    def encode(self, model: Whisper | FrameModel, waveforms: Sequence[Tensor]) -> Encoded:
        if model.identity is None:
            return model.encode(waveforms)
        paths = [self._path(model.identity, waveform) for waveform in waveforms]
        parts = {path: part for path in paths if (part := _read(path))}
        if missing := {
            path: waveform for path, waveform in zip(paths, waveforms, strict=True) if path not in parts
        }:
            for path, part in zip(missing, model.encode_apart(list(missing.values())), strict=True):
                parts[path] = part
                self._write(path, save({name: tensor.contiguous() for name, tensor in part.items()}))
        return model.assemble([parts[path] for path in paths], waveforms)

    def _path(self, identity: str, waveform: Tensor) -> Path:
        digest = hashlib.sha256(f"{self._salt} {identity}\0".encode())
        digest.update(waveform.contiguous().numpy(force=True).data)
        return self._folder / f"{digest.hexdigest()[:40]}{_SUFFIX}"

    def _write(self, path: Path, contents: bytes) -> None:
        if len(contents) > self._limit:
            return
        self._room -= len(contents)
        if self._room < 0:
            self._room = self._evict(self._limit - len(contents))
        write_whole(path, contents)

    def _evict(self, limit: float) -> float:
        """Deletes the entries that were used longest ago, and returns a share of the room that is left."""
        entries = []
        for path in self._folder.glob(f"*{_SUFFIX}"):
            with suppress(FileNotFoundError):  # another process was faster
                entries.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
        held = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries) if held > limit else ():
            if held <= limit * _AFTER_EVICTION:
                break
            path.unlink(missing_ok=True)
            held -= size
        return (limit - held) / 8


def _read(path: Path) -> Part | None:
    try:
        part = load(path.read_bytes())
        os.utime(path)
    except (OSError, SafetensorError):
        return None
    return part
