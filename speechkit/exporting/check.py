"""A bundle against the PyTorch model that it was made of."""

import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.audio.tape import Tape
from speechkit.errors import AudioError, ModelError
from speechkit.exporting.parts import Part
from speechkit.exporting.plan import Plan, load_source, plan_bundle
from speechkit.recognizer.options import Options
from speechkit.recognizer.recognizer import Recognizer
from speechkit.runtime.manifest import Manifest, stored_options
from speechkit.runtime.package import Bundle, Function, Tensors, has_core_ml, observer
from speechkit.runtime.scorers import IMPOSSIBLE
from speechkit.transcript import Transcript

_SAMPLE = Path(__file__).parent / "sample.flac"
_MOST_ERROR = {"fp32": 0.01, "fp16": 0.15, "int8": 0.5}
_MOST_CHANGED = 0.1  # of the characters
_UNSURE = 0.5  # a model this unsure of its words changes them at any rounding


class Expected(NamedTuple):
    samples: Tensor
    transcript: Transcript


class PartReport(NamedTuple):
    name: str
    precision: str
    error: float  # the largest of its outputs' root mean square errors, each relative to the output's own
    megabytes: float  # of its package, which its functions share
    milliseconds: float


class Report(NamedTuple):
    parts: list[PartReport]
    expected: Transcript
    found: Transcript
    precision: str

    @property
    def fault(self) -> str | None:
        """Why the bundle cannot be trusted."""
        texts = f"{self.found.text!r}, where PyTorch gives {self.expected.text!r}"
        is_unsure = fmean([word.confidence for word in self.expected.words] or [1]) < _UNSURE
        changed = Levenshtein.normalized_distance(self.expected.text.lower(), self.found.text.lower())
        if changed > _MOST_CHANGED * (self.precision != "fp32") and not is_unsure:
            return f"it gives {texts}"
        wrong = (part for part in self.parts if not part.error <= _MOST_ERROR[part.precision])
        return next((f"{part.name} is off by {part.error:.1%}" for part in wrong), None)

    def raise_if_off(self) -> None:
        if self.fault:
            raise ModelError(f"the bundle failed its check: {self.fault}")

    def __str__(self) -> str:
        width = max(len(part.name) for part in self.parts)
        lines = [f"{'part':{width}}  precision     error        MB        ms"]
        lines += [
            f"{it.name:{width}}  {it.precision:9}  {it.error:8.1e}  "
            f"{it.megabytes:8.1f}  {it.milliseconds:8.1f}"
            for it in self.parts
        ]
        runner = "Core ML" if has_core_ml() else "the evaluator, whose times say nothing of Apple hardware"
        return "\n".join([*lines, f"run on {runner}", f"PyTorch: {self.expected}", f"bundle:  {self.found}"])


def check_bundle(
    bundle: str | os.PathLike[str],
    *,
    audio: str | os.PathLike[str] | None = None,
    compute_units: str | None = None,
    **sources: str,
) -> Report:
    """Runs export's check again. `sources`, such as `model`, name the models if they have moved."""
    opened = Bundle(os.fspath(bundle))
    manifest = opened.manifest
    named = {"model": manifest.source, **manifest.source_options, **sources}
    source = load_source(Options().updated(stored_options(opened.name) | named))
    folder = opened.folder / "ctc" if manifest.kind == "whisper" and "ctc" in named else opened.folder
    fronts = Manifest.load(folder).packages["Preprocessor"].values()
    windows = [front.inputs["audio_signal"].shape[-1] / SAMPLE_RATE for front in fronts]
    forms = {"DecoderJoint": "fused", "JointDecision": "decision"}
    joint = next((form for package, form in forms.items() if package in manifest.packages), "split")
    plans = plan_bundle(source, manifest.precision, joint, windows)
    for inner, plan in plans.items():
        for part in plan.parts:
            saved = Manifest.load(opened.folder / inner).packages.get(part.package, {}).get(part.function)
            shapes = {name: list(it.shape) for name, it in (part.inputs | part.run()).items()}
            if not saved or shapes != {name: it.shape for name, it in (saved.inputs | saved.outputs).items()}:
                raise opened.error(f"its {part.package} was not made of the model {plan.manifest.source!r}")
    return compare(expect(source, plans, audio), plans, opened.folder, compute_units)


def expect(source: Recognizer, plans: Mapping[str, Plan], audio: str | os.PathLike[str] | None) -> Expected:
    # A recording longer than the bundle's windows would be cut at other places than in PyTorch.
    longest = max(
        it.inputs["audio_signal"].shape[1] for it in plans["."].parts if it.package == "Preprocessor"
    )
    try:
        samples = Tape.open(audio or _SAMPLE).read(0, longest)
        return Expected(samples, source.transcribe(samples, word_times=True))
    except AudioError as error:
        cause = str(error).removeprefix("item 0: ")
        raise AudioError(
            f"cannot check on {audio or 'an English sentence'} ({cause}); give another audio="
        ) from error


def compare(
    expected: Expected, plans: Mapping[str, Plan], folder: Path, compute_units: str | None = None
) -> Report:
    """A part is judged on its last inputs in decoding; if it had none, on the audio or on noise."""
    samples = expected.samples
    calls: dict[tuple[Path, str], tuple[Tensors, Tensors]] = {}
    seconds: dict[tuple[Path, str], list[float]] = defaultdict(list)

    def note(function: Function, inputs: Tensors, outputs: Tensors, elapsed: float) -> None:
        calls[function.path, function.name] = {name: it.clone() for name, it in inputs.items()}, dict(outputs)
        seconds[function.path, function.name].append(elapsed)

    options = Options().updated({"model": folder, "compute_units": compute_units})
    token, reports = observer.set(note), []
    try:
        found = Recognizer(options).transcribe(samples, word_times=True)
        for inner, plan in plans.items():
            bundle, before = Bundle(folder / inner, compute_units), dict[str, Tensor]()
            for part in plan.parts:
                (function,) = (it for it in bundle.functions(part.package) if it.name == part.function)
                key = (function.path, function.name)
                if key not in calls or has_core_ml():  # where a first call also warms the model up
                    for _ in range(3 if has_core_ml() else 1):
                        function(**calls[key][0] if key in calls else _inputs(part, samples, before))
                inputs, outputs = calls[key]
                before = dict(outputs)
                reports.append(
                    PartReport(
                        str(Path(inner) / part.package) + f" {part.function}" * (part.function != "main"),
                        "fp32" if part.is_exact else plan.manifest.precision,
                        max(_error(it, outputs[name]) for name, it in part.run(dict(inputs)).items()),
                        sum(file.stat().st_size for file in function.path.rglob("*") if file.is_file()) / 1e6,
                        1000 * median(seconds[key]),
                    )
                )
    finally:
        observer.reset(token)
    return Report(reports, expected.transcript, found, plans["."].manifest.precision)


def _inputs(part: Part, samples: Tensor, before: Tensors) -> Tensors:
    if part.package != "Preprocessor":
        return before if part.package == "Encoder" else part.inputs
    size = part.inputs["audio_signal"].shape[1]
    length = min(len(samples), size)
    return {
        "audio_signal": torch.nn.functional.pad(samples, (0, size - len(samples))),
        "audio_length": torch.tensor(length),
    }


def _error(expected: Tensor, found: Tensor) -> float:
    if not expected.is_floating_point():
        return float((expected != found).float().mean()) * (
            expected.numel() > 1
        )  # a close call may go either way
    expected, found = (it.where(it > IMPOSSIBLE / 2, 0) for it in (expected, found))
    return float((expected - found).norm() / expected.norm().clamp(min=1e-9))
