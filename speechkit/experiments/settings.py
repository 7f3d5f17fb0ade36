"""The options of a dataset run, and how they are written down."""

import hashlib
import os
import pickle
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import yaml

from speechkit.errors import OptionError, did_you_mean
from speechkit.experiments.scoring.normalizers import check_normalizer
from speechkit.recognizer.espnet_names import ESPNET_NAMES
from speechkit.recognizer.options import MODEL_OPTIONS, OPTION_NAMES, Options

RESOURCE_OPTIONS = ("device", "threads", "cuda_graphs", "batch_size", "cache", "cache_gb")
"""They change how fast a run goes, so it may resume with others."""


@dataclass(frozen=True)
class Settings:
    """docs/experiments.md explains each."""

    options: Options = field(default_factory=Options)
    limit: int | None = None
    hotword_lists: str | None = None
    normalizer: str = "auto"
    workers: int | None = None
    devices: list[str] | None = None
    scheduler: Any = None

    @classmethod
    def checked(cls, given: Mapping[str, Any], base: Options | None = None) -> Self:
        for name in given.keys() - {*RUN_OPTIONS, *OPTION_NAMES, *ESPNET_NAMES}:
            raise OptionError(
                f"unknown option {name!r}{did_you_mean(name, [*RUN_OPTIONS, *OPTION_NAMES, 'data', 'out'])}"
            )
        own = {name: value for name, value in given.items() if name in RUN_OPTIONS and value is not None}
        if isinstance(devices := own.get("devices"), str):
            own["devices"] = devices.strip("[]").split(",")
        if "hotword_lists" in own:
            own["hotword_lists"] = _absolute(os.fspath(own["hotword_lists"]))
        options = (base or Options()).updated(
            {name: given[name] for name in given if name not in RUN_OPTIONS}
        )
        paths: dict[str, Any] = {
            name: _absolute(getattr(options, name))
            for name in (*MODEL_OPTIONS, "calibration")
            if getattr(options, name)
        }
        settings = cls(replace(options, **paths), **own)
        settings._check()
        return settings

    def _check(self) -> None:
        for name in ("limit", "workers"):
            if (value := getattr(self, name)) is not None and (type(value) is not int or value < 1):
                raise OptionError(f"{name} must be a whole number of at least 1, not {value!r}")
        if self.scheduler is not None and (self.workers or self.devices):
            raise OptionError("a scheduler has its own workers: give it without workers and devices")
        if self.workers and self.devices and self.workers != len(self.devices):
            raise OptionError(f"workers={self.workers}, but devices names {len(self.devices)}, one for each")
        check_normalizer(str(self.normalizer))


RUN_OPTIONS = [option.name for option in fields(Settings) if option.name != "options"]


def stored_options(options: Options) -> dict[str, Any]:
    """As plain data. A scorer or filter given as an object leaves its class and a digest."""
    plain = {name: getattr(options, name) for name in OPTION_NAMES}
    for name in ("scorers", "filters"):
        plain[name] = {key: _plain(item) for key, item in plain[name].items()}
    return plain


def changed_options(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The model, and what else bears on the results and is not at its default."""
    defaults = stored_options(Options()) | {"model": None}
    return {
        name: value
        for name, value in stored.items()
        if value != defaults.get(name) and name not in RESOURCE_OPTIONS
    }


def as_yaml(config: Mapping[str, Any]) -> str:
    """A Hydra config in which text stays text."""
    return yaml.safe_dump(_escape(config), sort_keys=False, allow_unicode=True)


def _absolute(name: str) -> str:
    path = Path(name).expanduser()
    return str(path.absolute()) if os.path.exists(path) else name  # noqa: PTH110 (Path raises on a long name)


def _plain(item: Any) -> Any:
    if isinstance(item, Mapping):
        return {str(key): _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return list(map(_plain, item))
    if item is None or isinstance(item, str | int | float):
        return item
    try:
        digest = hashlib.sha256(pickle.dumps(item)).hexdigest()[:16]
    except Exception:  # nothing can then show that another object is the same
        digest = uuid4().hex
    return {"_object_": f"{type(item).__module__}.{type(item).__qualname__}", "digest": digest}


def _escape(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _escape(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_escape, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
