"""Writing a bundle, whole or not at all."""

import os
from collections.abc import Callable, Sequence
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from speechkit.errors import DataError, OptionError
from speechkit.exporting.check import Report, compare, expect
from speechkit.exporting.convert import save_package
from speechkit.exporting.encoders import function_name
from speechkit.exporting.plan import Plan, check_lm, load_source, plan_bundle
from speechkit.files import naming_errors, write_whole
from speechkit.models.frames import TransducerModel
from speechkit.recognizer.options import Options
from speechkit.recognizer.searches import refuse_decision_joint
from speechkit.runtime.coreml import coremltools
from speechkit.runtime.manifest import is_bundle
from speechkit.runtime.package import read_spec, signatures

_JOINTS = ("split", "fused", "decision")
_PRECISIONS = ("fp16", "fp32", "int8")
_WINDOWS, _USUAL_WINDOW = (5, 15, 30), 15
_MOST_WINDOWS, _SHORTEST, _LONGEST = 6, 5, 40


def export(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    joint: str | None = None,
    windows: Sequence[float] | float | None = None,
    audio: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] = lambda step: None,
    **options: Any,
) -> Report:
    """Writes the folder `out`, which `speechkit.load` takes as a model. `options` are those of decoding.

    The bundle is first checked against PyTorch on `audio`, by default a short English sentence.
    """
    checked, folder = Options().updated({"model": model, **options}), Path(out).expanduser()
    precision, sizes = "fp16" if checked.precision == "auto" else checked.precision, _read_windows(windows)
    _refuse(checked, folder, precision, joint)
    coremltools()
    progress("loading")
    source = load_source(checked)
    if joint and not isinstance(source.model, TransducerModel):
        raise OptionError(f"joint applies to transducers, and not to the model {checked.model!r}")
    if joint == "decision":
        refuse_decision_joint(source.plan(checked, bool(checked.hotwords)).fusion, checked.model)
    plans = plan_bundle(source, precision, joint or "split", sizes)
    expected = expect(source, plans, audio)
    with naming_errors(folder):
        folder.absolute().parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".partial", ".", folder.absolute().parent) as scratch:
            draft = Path(scratch) / "bundle"
            for inner, plan in plans.items():
                _write(plan, draft / inner, progress)
            progress("checking")
            report = compare(expected, plans, draft)
            report.raise_if_off()
            draft.replace(folder)
    return report


def _read_windows(windows: Any) -> list[float]:
    listed = _WINDOWS if windows is None else windows if isinstance(windows, list | tuple) else [windows]
    if not 0 < len(listed) <= _MOST_WINDOWS or not all(
        isinstance(it, Real) and _SHORTEST <= float(it) <= _LONGEST for it in listed
    ):
        raise OptionError(
            f"windows must be up to {_MOST_WINDOWS} lengths from {_SHORTEST} to {_LONGEST} s, "
            f"as in [5,15]; not {windows!r}"
        )
    return sorted({round(float(it), 2) for it in listed})


def _refuse(options: Options, folder: Path, precision: str, joint: str | None) -> None:
    if precision not in _PRECISIONS:
        raise OptionError(f"a bundle's precision must be one of {', '.join(_PRECISIONS)}; not {precision!r}")
    if joint not in (*_JOINTS, None):
        raise OptionError(f"joint must be one of {', '.join(_JOINTS)}; not {joint!r}")
    if options.scorers or options.filters:
        raise OptionError(
            "scorers and filters are code, which a bundle never holds; give them when you decode"
        )
    for name in filter(None, (options.model, options.ctc, options.lm)):
        if is_bundle(name):
            raise OptionError(f"{name} is a bundle already; export from the model that it was made of")
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise DataError(f"{folder}: it exists; delete it, or choose another out")
    if options.lm:
        check_lm(options.lm)


def _write(plan: Plan, folder: Path, progress: Callable[[str], None]) -> None:
    for name, contents in plan.files.items():
        write_whole(folder / name, contents)
    for package in dict.fromkeys(part.package for part in plan.parts):
        progress(f"converting {package} of {plan.manifest.source}")
        parts, path = (
            [part for part in plan.parts if part.package == package],
            folder / f"{package}.mlpackage",
        )
        names = [part.function for part in parts]
        usual = function_name(_USUAL_WINDOW)
        save_package(parts, path, plan.manifest.precision, usual if usual in names else names[-1])
        saved = signatures(read_spec(path))
        plan.manifest.packages[package] = {name: saved[name] for name in names}
    plan.manifest.save(folder)
