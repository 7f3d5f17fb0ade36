"""The `speechkit` command. Nothing here imports torch before the arguments are checked."""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence

from speechkit.cli import (
    align,
    calibrate,
    check,
    compare,
    decode,
    diagnose,
    export,
    report,
    score,
    stream,
    train_lm,
    transcribe,
    tune,
)
from speechkit.errors import OptionError, SpeechkitError

_COMMANDS = {
    "transcribe": transcribe,
    "stream": stream,
    "align": align,
    "decode": decode,
    "score": score,
    "compare": compare,
    "tune": tune,
    "calibrate": calibrate,
    "diagnose": diagnose,
    "report": report,
    "train-lm": train_lm,
    "export": export,
    "check": check,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 if a file or model failed, or 2 for a wrong option."""
    if arguments is None:  # the process is ours, so it need not collect its garbage before it ends
        arguments = sys.argv[1:]
        atexit.register(gc.freeze)
    parser = argparse.ArgumentParser(
        prog="speechkit",
        description="Research on speech decoding. `speechkit COMMAND --help` describes a command.",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        commands.add_parser(name, help=module.__doc__, add_help=False)
    command = _COMMANDS[parser.parse_args(arguments[:1]).command]
    try:
        return int(command.run(arguments[1:]))
    except SpeechkitError as error:
        print(f"speechkit: {error}", file=sys.stderr)
        return 2 if isinstance(error, OptionError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`; without this, Python complains again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
