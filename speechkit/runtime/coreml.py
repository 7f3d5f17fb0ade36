"""The way to coremltools, which is an extra and is loud on import."""

import logging
from functools import cache
from typing import Any

from speechkit.errors import import_extra


@cache
def coremltools() -> Any:
    logging.getLogger("coremltools").setLevel(logging.ERROR)
    return import_extra("coremltools", "coreml")
