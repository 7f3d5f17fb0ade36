"""Options from Hydra's `key=value` overrides and from a YAML file."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from speechkit.errors import OptionError, first_line
from speechkit.recognizer.options import TEXT_OPTIONS

_OVERRIDE = re.compile(r"\+{0,2}[A-Za-z_][\w.-]*=.*", re.DOTALL)


def read_arguments(
    parser: argparse.ArgumentParser, arguments: Sequence[str], file_help: str
) -> tuple[list[str], dict[str, Any]]:
    """The files and the options of `FILE... [key=value ...] [--config YAML]`."""
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("words", nargs="*", metavar="FILE", help=file_help)
    parser.add_argument("--config", type=Path, metavar="YAML", help="options from a Hydra config file")
    parsed, flags = parser.parse_known_intermixed_args(arguments)
    if flags:
        name = flags[0].lstrip("-").partition("=")[0].replace("-", "_")
        raise OptionError(f"unknown flag {flags[0]}: options are written key=value, as in {name}=...")
    files = [word for word in parsed.words if not is_override(word)]
    return files, read_options([word for word in parsed.words if is_override(word)], parsed.config)


def is_override(argument: str) -> bool:
    """A file that exists is a file, even with "=" in its name."""
    return bool(_OVERRIDE.fullmatch(argument)) and not os.path.lexists(argument)


def read_options(overrides: Sequence[str], config: Path | None) -> dict[str, Any]:
    """The options of `config`, with `overrides` on top. Their names and types are not checked yet."""
    merged = _compose(config) if config else OmegaConf.create()
    if not OmegaConf.is_dict(merged):
        raise OptionError(f"{config}: expected lines of `option: value`, not a list")
    OmegaConf.set_struct(merged, False)
    text = {}
    try:
        for override in overrides:
            key, _, value = override.lstrip("+").partition("=")
            is_list = value.startswith(("[", "{")) and not os.path.lexists(value)
            if (key in (*TEXT_OPTIONS, "out") or (key == "hotwords" and not is_list)) and value != "null":
                text[key] = _unquote(value)
            else:
                OmegaConf.update(merged, key, _parse_value(value))
        options = OmegaConf.to_container(merged, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise OptionError(f"{error.full_key}: {first_line(error)}") from error
    assert isinstance(options, dict)
    return {str(key): value for key, value in options.items()} | text


def _unquote(value: str) -> str:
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


def _compose(config: Path) -> Any:
    from hydra import compose, initialize_config_dir
    from hydra.errors import HydraException
    from yaml import YAMLError

    if not config.is_file():
        raise OptionError(f"{config}: no such config file")
    try:
        if config.suffix != ".yaml":  # Hydra composes no other name
            return OmegaConf.load(config)
        with initialize_config_dir(str(config.parent.resolve()), version_base="1.3"):
            return compose(config.name)
    except (HydraException, OmegaConfBaseException, YAMLError, OSError, ValueError) as error:
        raise OptionError(f"{config}: {' '.join(str(error).split())}") from error
