"""Whether one system is really better than another."""

from collections.abc import Iterator
from typing import Any

from speechkit.errors import DataError
from speechkit.experiments.runs import Row
from speechkit.experiments.scoring.edits import count_edits
from speechkit.experiments.scoring.metrics import rate
from speechkit.experiments.scoring.normalizers import normalizer_named
from speechkit.experiments.scoring.statistics import bootstrap_interval, paired_p_value
from speechkit.experiments.scoring.utterances import Hypotheses, References, Scorable


def compare(
    a: Hypotheses, b: Hypotheses, ref: References | None = None, *, normalizer: str | None = None
) -> dict[str, Any]:
    """B against A, on the same utterances. `won` lists those where B has fewer errors, largest gain first."""
    first = Scorable(a, ref, normalizer)
    second = Scorable(b, ref, first.normalizer)
    normalize = normalizer_named(first.normalizer)
    lengths, differences, changed = [], [], []
    totals, failed = [0, 0], [0, 0]
    for pair in _pair(first, second):
        said = normalize(str(pair[0]["reference"])).split()
        if said != normalize(str(pair[1].get("reference") or "")).split():
            raise DataError(f"{pair[0]['id']} has another reference in {first.name} than in {second.name}")
        errors = [count_edits(said, normalize(row["text"]).split()).errors for row in pair]
        lengths.append(len(said))
        differences.append(errors[1] - errors[0])
        for side, row in enumerate(pair):
            totals[side], failed[side] = totals[side] + errors[side], failed[side] + ("error" in row)
        if differences[-1]:
            texts = {"reference": pair[0]["reference"], "a": pair[0]["text"], "b": pair[1]["text"]}
            changed.append({"id": pair[0]["id"], "a_errors": errors[0], "b_errors": errors[1], **texts})
    if not sum(lengths):
        raise DataError(f"{first.name}: it holds no references; name them with ref=")
    changed.sort(key=lambda change: -abs(change["b_errors"] - change["a_errors"]))
    sides = zip("ab", (first, second), totals, failed, strict=True)
    return {
        "normalizer": first.normalizer,
        "utterances": len(lengths),
        "words": sum(lengths),
        **{
            key: {"name": rows.name, "wer": rate(errors, sum(lengths)), "errors": errors, "failed": n}
            for key, rows, errors, n in sides
        },
        "difference": rate(sum(differences), sum(lengths)),
        "interval": bootstrap_interval(differences, lengths),
        "p_value": paired_p_value(differences),
        "won": [change for change in changed if change["b_errors"] < change["a_errors"]],
        "lost": [change for change in changed if change["b_errors"] > change["a_errors"]],
    }


def _pair(first: Scorable, second: Scorable) -> Iterator[tuple[Row, Row]]:
    kept = ("id", "text", "reference", "error")
    others = {row["id"]: {name: row[name] for name in kept if name in row} for row in second}
    for row in first:
        if row["id"] not in others:
            raise DataError(f"{second.name} lacks {row['id']}, which {first.name} has")
        other = others.pop(row["id"])
        if row.get("reference") is not None:
            yield row, other
    for key in others:
        raise DataError(f"{first.name} lacks {key}, which {second.name} has")
