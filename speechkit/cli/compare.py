"""Test whether one run is really better than another."""

import argparse
from collections.abc import Sequence

from speechkit.cli.formats import print_json
from speechkit.cli.overrides import read_command

_EPILOG = """\
options, written key=value:
  ref=PATH           references, for files of hypotheses
  normalizer=auto    english, basic or none; by default A's
  format=text        or json, which lists every utterance that changed
"""
_SHOWN = 5
_SIGNIFICANT = 0.05


def run(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="speechkit compare",
        usage="%(prog)s A B [key=value ...]",
        description="Runs a paired test on two runs or files of hypotheses, and lists what B won and lost.",
        epilog=_EPILOG,
    )
    (a, b), options = read_command(parser, arguments, (2,), ("ref", "normalizer", "format"))
    as_json = options.pop("format", "text") == "json"

    from speechkit.experiments.scoring.comparison import compare

    result = compare(a, b, **options)
    failed = int(bool(result["a"]["failed"] or result["b"]["failed"]))
    if as_json:
        print_json(result)
        return failed
    for side in "ab":
        own = result[side]
        failures = f", {own['failed']} utterances FAILED" if own["failed"] else ""
        print(f"{side.upper()}  WER {own['wer']:.2f}  {own['name']}{failures}")
    verdict = "B is better" if result["difference"] < 0 else "A is better"
    print(
        f"B - A: {result['difference']:+.2f} points (95% interval {result['interval'][0]:+.2f} to "
        f"{result['interval'][1]:+.2f}), p = {result['p_value']:.2g}: "
        f"{verdict if result['p_value'] < _SIGNIFICANT else 'no significant difference'}"
    )
    print(f"B won {len(result['won'])} and lost {len(result['lost'])} of {result['utterances']} utterances")
    for outcome in ("won", "lost"):
        for change in result[outcome][:_SHOWN]:
            print(f"\n{outcome} {change['id']}: {change['a_errors']} errors to {change['b_errors']}")
            for label, key in (("ref", "reference"), ("A", "a"), ("B", "b")):
                print(f"  {label:<3} {' '.join(str(change[key]).split())}")
    return failed
