"""The keys of ESPnet's decode YAML, as our options."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from speechkit.errors import OptionError

ESPNET_NAMES = ("ctc_weight", "lm_weight", "penalty", "maxlenratio", "minlenratio")


def translate(changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes` without ESPnet's names. Where both are given, our own win."""
    theirs = {name: changes[name] for name in ESPNET_NAMES if name in changes}
    for name, value in theirs.items():
        if not isinstance(value, Real):
            raise OptionError(f"{name}={value!r} is not valid: it must be a number")
    weights = {
        ours: theirs[name] for name, ours in [("lm_weight", "lm"), ("penalty", "length")] if name in theirs
    }
    if "ctc_weight" in theirs:
        weights |= {"ctc": theirs["ctc_weight"], "decoder": 1 - theirs["ctc_weight"]}
    # A negative ratio is a count of tokens, and a maximum of 0 is none.
    limits: dict[str, Any] = {}
    if (longest := theirs.get("maxlenratio")) is not None:
        limits |= {
            "max_len_ratio": longest if longest > 0 else None,
            "sample_len": -int(longest) if longest < 0 else None,
        }
    if (shortest := theirs.get("minlenratio")) is not None:
        limits |= {"min_len_ratio": max(shortest, 0), "min_len": -int(min(shortest, 0))}
    ours = limits | {name: value for name, value in changes.items() if name not in theirs}
    if weights and isinstance(given := ours.get("weights", {}), Mapping):
        ours["weights"] = weights | dict(given)
    return ours
