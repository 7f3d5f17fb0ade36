"""Loading through transformers, quietly and without running a checkpoint's code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from speechkit.errors import first_line
from speechkit.models.checkpoint import Checkpoint


def load_pretrained(checkpoint: Checkpoint, auto_class: str) -> Any:
    """The network, in fp32 on the CPU, for inference."""
    with using_transformers(checkpoint) as transformers:
        network, report = getattr(transformers, auto_class).from_pretrained(
            checkpoint.location, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    if missing := sorted(key for key in report["missing_keys"] if "masked_spec_embed" not in key):
        raise checkpoint.error(f"its weights lack {missing[0]}")
    return network.eval().requires_grad_(False)


@contextmanager
def using_transformers(checkpoint: Checkpoint) -> Iterator[Any]:
    """Gives the library, silenced, and turns its errors into ours."""
    import transformers

    logging = transformers.utils.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        yield transformers
    except Exception as error:  # transformers raises many kinds
        raise checkpoint.error(f"transformers cannot load it: {first_line(error)}") from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()  # type: ignore[no-untyped-call]
