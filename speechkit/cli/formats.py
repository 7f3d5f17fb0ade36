"""Transcripts and metrics as printed results."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from speechkit.files import json_line
from speechkit.transcript import Transcript

_OTHER_METRICS = {
    "oracle_wer": "oracle WER",
    "rare_wer": "rare-word WER",
    "other_wer": "other-word WER",
    "bleu": "BLEU",
    "chrf": "chrF",
}


def as_text(transcript: Transcript, file: str | None) -> str:
    """One line, led by the file's name and a tab if there is one."""
    line = " ".join(transcript.text.split())
    return line if file is None else f"{file}\t{line}"


def as_nbest_table(transcript: Transcript, file: str | None) -> str:
    """A line a hypothesis, with its scores and each scorer's unweighted share."""
    names = list(transcript.nbest[0].scores)
    lines = [] if file is None else [file]
    lines.append("  ".join(["rank", *(f"{name:>10}" for name in ["rank_score", "score", *names]), "text"]))
    for rank, hypothesis in enumerate(transcript.nbest, 1):
        scores = [hypothesis.rank_score, hypothesis.score, *(hypothesis.scores[name] for name in names)]
        cells = [f"{rank:>4}", *(f"{score:>10.3f}" for score in scores), " ".join(hypothesis.text.split())]
        lines.append("  ".join(cells))
    return "\n".join(lines)


def as_json_line(transcript: Transcript, file: str) -> str:
    fields = {"file": file, "text": transcript.text, "cut_off": transcript.cut_off, **asdict(transcript)}
    return json.dumps(fields, ensure_ascii=False)


def as_score_lines(metrics: Mapping[str, Any]) -> str:
    lines = []
    for name, unit, prefix in (("wer", "words", ""), ("cer", "characters", "character_")):
        if metrics["scored"]:
            kinds = ", ".join(
                f"{metrics[prefix + it]} {it}" for it in ("substitutions", "deletions", "insertions")
            )
            interval = metrics.get(f"{name}_interval")
            spread = f" (95% interval {interval[0]:.2f} to {interval[1]:.2f})" if interval else ""
            lines.append(f"{name.upper()} {_rate(metrics[name])}{spread}: {kinds} in {metrics[unit]} {unit}")
    if others := [
        f"{label} {_rate(metrics[name])}" for name, label in _OTHER_METRICS.items() if name in metrics
    ]:
        lines.append(", ".join(others))
    if "confidence_auroc" in metrics:
        lines.append(f"word confidence: {as_confidence_line(metrics)}")
    facts = [
        f"{metrics['utterances']} utterances",
        metrics["failed"] and f"{metrics['failed']} FAILED and count as empty",
        metrics["scored"] < metrics["utterances"]
        and f"{metrics['utterances'] - metrics['scored']} without a reference",
        metrics["scored"] and f"normalizer {metrics['normalizer']}",
        "rtfx" in metrics and f"{metrics['rtfx']:.1f}x real time",
    ]
    return "\n".join([*lines, ", ".join(fact for fact in facts if fact)])


def as_confidence_line(metrics: Mapping[str, Any]) -> str:
    return f"AUROC {metrics['confidence_auroc']:.3f}, NCE {metrics['confidence_nce']:.3f}"


def print_json(value: Any) -> None:
    print(json_line(value, indent=2).decode(), end="")


def _rate(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.2f}"
