"""A sweep through Hydra, with its grammar, launchers and sweepers."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

from hydra import initialize, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from speechkit.cli.overrides import is_group, is_text, read_options, take_data_and_out, unquote
from speechkit.errors import OptionError

Task = Callable[[dict[str, Any], Mapping[str, Any]], Any]
"""Takes a point's options, and those among them that are swept."""

_GIVEN = "command_line"  # under their own names, Hydra takes options such as data for folders of configs
_PART = re.compile(r"""'[^']*'|"[^"]*"|[^,]+""")


class Multirun:
    def __init__(self, overrides: Sequence[str], config: Path | None) -> None:
        self._config, self._texts, self._swept = config, dict[str, str](), list[str]()
        self._overrides = list(map(self._translate, overrides))
        fixed = [
            it for it in overrides if _key(it) not in self._swept and not re.match(r"hydra[./]", _key(it))
        ]
        options = read_options([it for it in fixed if _key(it) == "out" or "${" not in it], config)
        if "out" in self._swept:
            raise OptionError("out cannot be swept: each point gets a folder in it")
        self.out = Path(take_data_and_out({"data": "later"} | options, "decode -m")[1]).expanduser()

    def launch(self, task: Task) -> None:
        home = str(self.out.absolute() / ".hydra")
        quiet = ["hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null"]
        config = self._config
        if config and config.suffix != ".yaml":
            raise OptionError(f"{config}: Hydra sweeps only over a config whose name ends in .yaml")
        with (
            initialize_config_dir(str(config.parent.resolve()), "decode", "1.3")
            if config
            else initialize(None, "decode", version_base="1.3")
        ):
            hydra = GlobalHydra.instance().hydra
            assert hydra
            try:
                hydra.multirun(
                    config.name if config else None,
                    partial(_run_point, task, self._texts, self._swept),
                    [*quiet, f"hydra.sweep.dir={_quote(home)}", *self._overrides],
                )
            except (HydraException, OmegaConfBaseException) as error:
                raise OptionError(" ".join(str(error).split())[:300]) from error

    def _translate(self, override: str) -> str:
        """Text, which Hydra's grammar would refuse or interpolate, passes through it as a stand-in."""
        key, value = _key(override), override.partition("=")[2]
        if re.match(r"hydra[./]", key):
            return override
        if is_text(key, value) and not is_group(key, self._config):
            is_whole = os.path.lexists(value) or key == "out"
            value = ",".join(map(self._stand_in, [value] if is_whole else _PART.findall(value) or [""]))
        try:
            self._swept += [key] * OverridesParser.create().parse_override(
                f"value={value}"
            ).is_sweep_override()
        except HydraException:
            value = self._stand_in(value)
        return override if is_group(key, self._config) else f"++{_GIVEN}.{key}={value}"

    def _stand_in(self, text: str) -> str:
        if text in ("null", "true", "false"):
            return text
        self._texts[name := f"text_{len(self._texts)}_"] = unquote(text)
        return name


def _run_point(task: Task, texts: Mapping[str, str], swept: Sequence[str], config: DictConfig) -> Any:
    def restore(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: restore(item) for key, item in value.items()}
        return texts.get(value, value) if isinstance(value, str) else value

    hydra = HydraConfig.get()
    merged = DictConfig(dict(cast(Any, OmegaConf.to_container(config))))
    merged.merge_with(merged.pop(_GIVEN, {}))
    options = restore(OmegaConf.to_container(merged, resolve=True, throw_on_missing=True))
    names = {*swept, *(name.lstrip("+") for name in hydra.sweeper.get("params") or ())}
    overrides = OverridesParser.create().parse_overrides(list(hydra.overrides.task))
    chosen = {it.key_or_group.removeprefix(f"{_GIVEN}."): restore(it.value()) for it in overrides}
    return task(options, {name: value for name, value in chosen.items() if name in names})


def _key(override: str) -> str:
    return override.lstrip("+").partition("=")[0]


def _quote(text: str) -> str:
    return QuotedString(text.replace("${", "\\${"), Quote.single).with_quotes()
