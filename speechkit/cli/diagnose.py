"""Tell a run's search errors from its model errors."""

import argparse
from collections.abc import Sequence

from speechkit.cli.formats import print_json
from speechkit.cli.overrides import read_command
from speechkit.cli.progress import show_progress
from speechkit.experiments.runs import Run
from speechkit.experiments.summaries import as_table

_EPILOG = """\
options, written key=value:
  data=PATH      the dataset, if it has moved since the run
  format=text    or json
"""


def run(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="speechkit diagnose",
        usage="%(prog)s RUN [key=value ...]",
        description="Scores each wrong utterance's reference as the run would, and saves diagnosis.json.",
        epilog=_EPILOG,
    )
    (folder,), options = read_command(parser, arguments, (1,), ("data", "format"))
    as_json, decoded = options.pop("format", "text") == "json", Run(folder)

    from speechkit.experiments.diagnosis import diagnose

    with show_progress(max(1, decoded.metrics["errors"]), "diagnosed") as progress:
        result = diagnose(decoded, progress=progress, **options)
    if as_json:
        print_json(result)
        return 0
    rows = [
        {name: it[name] for name in ("id", "errors", "verdict")}
        | {
            "margin": round(it["margin"], 2) if "margin" in it else None,
            "error preferred by": it.get("preferred_by") or it.get("cause"),
        }
        for it in result["utterances"]
    ]
    verdicts = result["verdicts"]
    blamed = ", ".join(f"{name} {count}" for name, count in result["preferred_by"].most_common())
    print(
        *([as_table(rows), ""] if rows else []),
        f"search errors, where a wider beam could help: {verdicts['search error']}",
        f"model errors: {verdicts['model error']}{f' (preferred by {blamed})' if blamed else ''}",
        f"not scored: {verdicts['not scored']}",
        sep="\n",
    )
    return 0
