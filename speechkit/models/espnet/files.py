"""An ESPnet2 experiment's config and weights, as a checkpoint."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from torch import Tensor

from speechkit.errors import first_line
from speechkit.models.checkpoint import Checkpoint, rename


class EspnetCheckpoint(Checkpoint):
    """`task` is "asr" or "lm". `config` is the training config, with a `model_type` added."""

    def __init__(self, source: Checkpoint, task: str, config: Path, weights: Path) -> None:
        self.name, self._source, self._config, self._weights = source.name, source, config, weights
        self.config = _read_yaml(source, config) | {"model_type": f"espnet_{task}"}
        if not isinstance(self.config.get("token_list"), list) or ("lm" in self.config) != (task == "lm"):
            raise self.error(
                f"{config.name} is not the config that ESPnet saves with an {task.upper()} model"
            )
        self.renames: Mapping[str, str] = {}
        """Patterns that give the weights our names; set them before the first is read."""

    @classmethod
    def find(cls, name: str, task: str) -> "EspnetCheckpoint | None":
        """A .pth file beside its config.yaml; the folder of both; or a packed model, with its meta.yaml."""
        path = Path(name).expanduser()
        is_weights = path.suffix == ".pth" and path.is_file()
        source = Checkpoint(str(path.parent) if is_weights else name)
        if not is_weights and (meta := source.file("meta.yaml")):
            listed = _read_yaml(source, meta)
            names = [
                (listed.get("yaml_files") or {}).get(f"{task}_train_config"),
                (listed.get("files") or {}).get(f"{task}_model_file" if task == "asr" else "lm_file"),
            ]
            config, weights = (source.file(it) if isinstance(it, str) else None for it in names)
            if not config or not weights:
                raise source.error(f"its meta.yaml names no {task.upper()} model that it holds")
            return cls(source, task, config, weights)
        if not is_weights and not (path / "config.yaml").is_file():
            return None
        if not (config := source.file("config.yaml")):
            raise source.error(f"{path.name} needs ESPnet's config.yaml beside it")
        averaged = {it.resolve() for it in path.glob("valid.*.ave.pth")} or set(path.glob("*.pth"))
        if not is_weights and len(averaged) != 1:
            raise source.error(f"it holds {len(averaged)} .pth files to choose from; name the file itself")
        return cls(source, task, config, path if is_weights else averaged.pop())

    def file(self, filename: str) -> Path | None:
        return self._source.file(filename)

    def locate(self, filename: str) -> Path | None:
        """A file that the config names. ESPnet writes paths from the recipe's folder, which lies above."""
        nearby = (folder / filename for folder in self._config.absolute().parents)
        return next((path for path in nearby if path.is_file()), None) or self._source.file(filename)

    @cached_property
    def state(self) -> dict[str, Tensor]:
        """The weights under ESPnet's own names."""
        return self._unpickle(self._weights, self._weights.name)

    @cached_property
    def _readers(self) -> dict[str, Callable[[], Tensor]]:
        return {
            rename(key, self.renames): tensor.detach
            for key, tensor in self.state.items()
            if isinstance(tensor, Tensor)
        }


def _read_yaml(source: Checkpoint, path: Path) -> dict[str, Any]:
    try:
        return dict(yaml.safe_load(path.read_bytes()))
    except (yaml.YAMLError, OSError, TypeError, ValueError) as error:
        raise source.error(f"cannot read {path.name}: {first_line(error)}") from error
