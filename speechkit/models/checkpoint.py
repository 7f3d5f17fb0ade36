"""The files of a checkpoint in transformers' format, from a folder or the Hugging Face hub."""

import json
import pickle
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from speechkit.errors import ModelError, first_line


class Checkpoint:
    """Fetches each file when it is first asked for. Nothing in a checkpoint is ever run as code."""

    commit: str | None = None
    """Of the hub's files that were fetched."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._folder = Path(name).expanduser()
        if self._folder.is_file():
            raise self.error("not a folder, nor a .nemo archive")
        if not self._folder.is_dir() and (name.startswith(("/", ".", "~")) or name.endswith(".nemo")):
            raise self.error("not a folder, and no such file")

    @property
    def location(self) -> str:
        """The folder or the hub id, for another library to load."""
        return str(self._folder) if self._folder.is_dir() else self.name

    @cached_property
    def config(self) -> dict[str, Any]:
        if config := self.json("config.json"):
            return config
        raise self.error(
            "the folder has no config.json"
            if self._folder.is_dir()
            else "no such folder, and no such model on the hub or, when offline, in its cache"
        )

    def stored_settings(self, model_type: str, version: int, description: str) -> dict[str, Any]:
        """The config of a folder that speechkit itself wrote, once its kind and format are checked."""
        settings = dict(self.config)
        if settings.pop("model_type", None) != model_type:
            raise self.error(f"it is not {description} that speechkit saved")
        if (found := settings.pop("format_version", None)) != version:
            raise self.error(
                f"its format version is {found}, and this release reads {version}; upgrade speechkit"
            )
        return settings

    def error(self, cause: str) -> ModelError:
        return ModelError(f"model {self.name!r}: {cause}")

    def file(self, filename: str) -> Path | None:
        """Where the file lies on disk, or None if the checkpoint has none."""
        if self._folder.is_dir():
            return path if (path := self._folder / filename).is_file() else None

        from huggingface_hub import errors, hf_hub_download

        try:
            path = Path(hf_hub_download(self.name, filename, revision=self.commit))
        except errors.GatedRepoError as error:
            raise self.error("access is restricted; request it on the hub and run `hf auth login`") from error
        except (errors.EntryNotFoundError, errors.RepositoryNotFoundError, errors.HFValidationError):
            return None
        except OSError as error:
            raise self.error(f"cannot fetch {filename}: {first_line(error)}") from error
        # Later files come from the same commit, which also spares a request for each one that is cached.
        self.commit = self.commit or path.parent.name
        return path

    def read(self, filename: str) -> bytes | None:
        """The file's contents, or None if the checkpoint has no such file."""
        path = self.file(filename)
        try:
            return path.read_bytes() if path else None
        except OSError as error:
            raise self.error(f"cannot read {filename}: {error.strerror}") from error

    def json(self, filename: str) -> dict[str, Any]:
        """The file's contents, or nothing if the checkpoint has no such file."""
        contents = self.read(filename)
        try:
            return {} if contents is None else dict(json.loads(contents))
        except (ValueError, TypeError) as error:
            raise self.error(f"cannot read {filename} as a JSON object: {error}") from error

    def __contains__(self, key: str) -> bool:
        return key in self._readers

    def tensor(self, key: str) -> Tensor:
        """One weight, in fp32."""
        if key not in self:
            raise self.error(f"its weights lack {key}")
        return self._readers[key]().float()

    def audio_settings(self) -> dict[str, Any]:
        """Those of its feature extractor."""
        return self.json("processor_config.json").get("feature_extractor") or self.json(
            "preprocessor_config.json"
        )

    def overlay(self, *filenames: str) -> None:
        """The first of these files that it has gives weights in the place of its own."""
        path = next(filter(None, map(self.file, filenames)), None)
        if path is None:
            raise self.error(f"it lacks {filenames[0]}")
        self._readers |= self._readers_of(path)

    @cached_property
    def _readers(self) -> dict[str, Callable[[], Tensor]]:
        return {key: read for path in self._weight_files() for key, read in self._readers_of(path).items()}

    def _readers_of(self, path: Path) -> dict[str, Callable[[], Tensor]]:
        if path.suffix != ".safetensors":
            return {key: tensor.detach for key, tensor in self._unpickle(path, path.name).items()}
        try:
            with safe_open(path, "pt") as file:
                keys = file.keys()
        except (SafetensorError, OSError) as error:
            raise self.error(f"cannot read {path.name}: {first_line(error)}") from error
        return {key: partial(_read_tensor, path, key) for key in keys}

    def _unpickle(self, file: Path | IO[bytes], filename: str) -> dict[str, Tensor]:
        try:
            return dict(torch.load(file, map_location="cpu", weights_only=True))
        except pickle.UnpicklingError as error:
            raise self.error(f"{filename} is corrupt, or holds more than tensors") from error
        except (RuntimeError, EOFError, OSError) as error:
            raise self.error(f"cannot read {filename}: {first_line(error)}") from error

    def _weight_files(self) -> list[Path]:
        for whole in ("model.safetensors", "pytorch_model.bin"):
            if path := self.file(whole):
                return [path]
            if shards := self.json(f"{whole}.index.json").get("weight_map"):
                paths = {shard: self.file(shard) for shard in sorted(set(shards.values()))}
                if missing := [shard for shard, path in paths.items() if path is None]:
                    raise self.error(f"it lacks {missing[0]}")
                return [path for path in paths.values() if path]
        raise self.error("it has neither model.safetensors nor pytorch_model.bin")


def rename(key: str, patterns: Mapping[str, str]) -> str:
    """Another library's name for a weight, as ours."""
    for pattern, replacement in patterns.items():
        key = re.sub(pattern, replacement, key)
    return key


def _read_tensor(path: Path, key: str) -> Tensor:
    # Opened anew for each tensor, so that the pages already read leave the process's memory.
    with safe_open(path, "pt") as file:
        tensor: Tensor = file.get_tensor(key)
    return tensor
