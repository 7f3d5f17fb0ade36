"""Options from Hydra's `key=value` overrides and from a YAML file."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from speechkit.errors import OptionError, did_you_mean, first_line
from speechkit.recognizer.options import TEXT_OPTIONS

_OVERRIDE = re.compile(r"\+{0,2}[A-Za-z_][\w.-]*=.*|\+?hydra/[\w/]+=.*", re.DOTALL)
_PATH_OPTIONS = ("data", "out", "ref", "hotword_lists", "rare_words", "common_words", "cache", "scheduler")


def parse_arguments(
    parser: argparse.ArgumentParser, arguments: Sequence[str], file_help: str | None = None
) -> argparse.Namespace:
    """With `files`, `overrides` and `config`. Without `file_help`, the command takes no files."""
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("words", nargs="*", metavar="FILE", help=file_help or argparse.SUPPRESS)
    parser.add_argument("--config", type=Path, metavar="YAML", help="options from a Hydra config file")
    parsed, flags = parser.parse_known_intermixed_args(arguments)
    if flags:
        name = flags[0].lstrip("-").partition("=")[0].replace("-", "_")
        raise OptionError(f"unknown flag {flags[0]}: options are written key=value, as in {name}=...")
    parsed.files = [word for word in parsed.words if not is_override(word)]
    parsed.overrides = [word for word in parsed.words if is_override(word)]
    if parsed.files and not file_help:
        raise OptionError(f"unexpected {parsed.files[0]!r}: options are written key=value, as in data=PATH")
    return parsed


def read_arguments(
    parser: argparse.ArgumentParser, arguments: Sequence[str], file_help: str
) -> tuple[list[str], dict[str, Any]]:
    """The files and the options of `FILE... [key=value ...] [--config YAML]`."""
    parsed = parse_arguments(parser, arguments, file_help)
    return parsed.files, read_options(parsed.overrides, parsed.config)


def read_command(
    parser: argparse.ArgumentParser,
    arguments: Sequence[str],
    counts: Sequence[int],
    known: Sequence[str],
    file_help: str = "a run's folder, or a file of hypotheses",
) -> tuple[list[str], dict[str, Any]]:
    """The same, for a command on one of `counts` runs, with just the `known` options."""
    files, options = read_arguments(parser, arguments, file_help)
    for name in options.keys() - known:
        raise OptionError(f"unknown option {name!r}{did_you_mean(name, known)}")
    if len(files) not in counts:
        raise OptionError(parser.format_usage().strip())
    if options.get("format", "text") not in ("text", "json"):
        raise OptionError(f"format must be text or json, not {options['format']!r}")
    return files, options


def take_data_and_out(options: dict[str, Any], command: str) -> tuple[str, str]:
    data, out = options.pop("data", None), options.pop("out", None)
    if not data or not out:
        raise OptionError(f"give a dataset and a folder: speechkit {command} data=PATH out=DIR")
    return str(data), str(out)


def is_text(key: str, value: str) -> bool:
    """Whether `value` is taken as typed."""
    if value == "null" or (key == "cache" and value.lower() in ("true", "false")):
        return False
    is_list = value.startswith(("[", "{")) and not os.path.lexists(value)
    return key in (*TEXT_OPTIONS, *_PATH_OPTIONS, "text", "audio") or (key == "hotwords" and not is_list)


def is_group(key: str, config: Path | None) -> bool:
    """Whether `key` is a Hydra config group: a folder of configs beside `config`, named in its defaults."""
    if not (config and config.suffix == ".yaml" and any((config.parent / key).glob("*.yaml"))):
        return False
    return bool(
        re.search(rf"(?m)^\s*-\s*(optional\s+)?{re.escape(key)}\s*:", config.read_text(errors="replace"))
    )


def is_override(argument: str) -> bool:
    """A file that exists is a file, even with "=" in its name."""
    return bool(_OVERRIDE.fullmatch(argument)) and not os.path.lexists(argument)


def read_options(overrides: Sequence[str], config: Path | None) -> dict[str, Any]:
    """The options of `config`, with `overrides` on top. Their names and types are not checked yet."""
    groups = [
        it for it in overrides if config and config.is_file() and is_group(it.partition("=")[0], config)
    ]
    merged = _compose(config, groups) if config else OmegaConf.create()
    if not OmegaConf.is_dict(merged):
        raise OptionError(f"{config}: expected lines of `option: value`, not a list")
    OmegaConf.set_struct(merged, False)
    text = {}
    try:
        for override in (it for it in overrides if it not in groups):
            key, _, value = override.lstrip("+").partition("=")
            if is_text(key, value):
                text[key] = unquote(value)
                merged.pop(key, None)  # which may be a mandatory value, "???"
            else:
                OmegaConf.update(merged, key, _parse_value(value))
        options = OmegaConf.to_container(merged, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise OptionError(f"{error.full_key}: {first_line(error)}") from error
    assert isinstance(options, dict)
    return {str(key): value for key, value in options.items()} | text


def unquote(value: str) -> str:
    """Hydra's users quote twice, as in prompt="'a, b'"."""
    quoted = len(value) > 1 and value[0] == value[-1] in "'\"" and value[0] not in value[1:-1]
    return value[1:-1] if quoted else value


def _parse_value(value: str) -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        override = OverridesParser.create().parse_override(f"value={value}")
    except HydraException:
        return value  # text outside Hydra's grammar, such as a path with "=" or CJK
    return value if override.is_sweep_override() else override.value()


def _compose(config: Path, groups: list[str]) -> Any:
    from hydra import compose, initialize_config_dir
    from hydra.errors import HydraException
    from yaml import YAMLError

    if not config.is_file():
        raise OptionError(f"{config}: no such config file")
    try:
        if config.suffix != ".yaml":  # Hydra composes no other name
            return OmegaConf.load(config)
        with initialize_config_dir(str(config.parent.resolve()), version_base="1.3"):
            return compose(config.name, groups)
    except (HydraException, OmegaConfBaseException, YAMLError, OSError, ValueError) as error:
        raise OptionError(f"{config}: {' '.join(str(error).split())}") from error
