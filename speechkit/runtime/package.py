"""A saved .mlpackage as functions of tensors: on Core ML under macOS, and on our evaluator elsewhere."""

import sys
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from threading import Lock
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from speechkit.cancellation import check_cancelled
from speechkit.errors import DecodingError, ModelError, first_line
from speechkit.runtime.coreml import coremltools
from speechkit.runtime.manifest import Manifest, Port, Signature
from speechkit.runtime.mil.program import Program, WeightFiles

Tensors = Mapping[str, Tensor]

observer: ContextVar[Callable[["Function", Tensors, Tensors, float], None] | None] = ContextVar(
    "observer", default=None
)
"""Is told each call's inputs, outputs and seconds."""

DTYPES = {"float32": torch.float32, "int32": torch.int32}
_CONTENTS = "Data/com.apple.CoreML"
_COMPUTE_UNITS = {"all": "ALL", "cpu": "CPU_ONLY", "cpu_gpu": "CPU_AND_GPU", "cpu_ne": "CPU_AND_NE"}


def has_core_ml() -> bool:
    return sys.platform == "darwin"


def read_spec(path: Path) -> Any:
    spec = coremltools().proto.Model_pb2.Model()
    try:
        spec.ParseFromString((path / _CONTENTS / "model.mlmodel").read_bytes())
    except Exception as error:  # protobuf's own
        raise ModelError(
            f"{path}: cannot read it ({getattr(error, 'strerror', first_line(error))})"
        ) from error
    return spec


def signatures(spec: Any) -> dict[str, Signature]:
    def ports(features: Iterable[Any]) -> dict[str, Port]:
        arrays = {feature.name: feature.type.multiArrayType for feature in features}
        return {
            name: Port(list(it.shape), it.ArrayDataType.Name(it.dataType).lower())
            for name, it in arrays.items()
        }

    described = {function.name: function for function in spec.description.functions} or {
        "main": spec.description
    }
    return {name: Signature(ports(own.input), ports(own.output)) for name, own in described.items()}


class Function:
    """Inputs are cast and reshaped to what it declares."""

    def __init__(self, path: Path, name: str, signature: Signature, load: Callable[[], Any]) -> None:
        self.path, self.name, self.inputs, self.outputs = path, name, signature.inputs, signature.outputs
        self._load, self._lock = load, Lock()

    def expect(self, inputs: Iterable[str], outputs: Iterable[str]) -> "Function":
        for kind, wanted, found in (("inputs", inputs, self.inputs), ("outputs", outputs, self.outputs)):
            if sorted(wanted) != sorted(found):
                raise ModelError(f"{self.path}: its {kind} are {sorted(found)}, not {sorted(wanted)}")
        return self

    def error(self, cause: str) -> DecodingError:
        return DecodingError(f"{self.path}: {cause}")

    @cached_property
    def _run(self) -> Any:
        return self._load()

    def __call__(self, **given: Tensor) -> dict[str, Tensor]:
        check_cancelled()
        try:
            inputs = {
                name: given[name].to(DTYPES[it.type]).reshape(it.shape) for name, it in self.inputs.items()
            }
        except RuntimeError as error:
            raise self.error(f"it does not fit the bundle's other packages ({first_line(error)})") from error
        with self._lock:  # a Core ML model serves one thread at a time
            run, started = self._run, perf_counter()
            outputs = run(inputs)
        seconds, results = perf_counter() - started, {}
        for name, port in self.outputs.items():
            if name not in outputs or list(outputs[name].shape) != port.shape:
                raise self.error(f"its output {name} is not {port}")
            if not outputs[name].sum(dtype=torch.float64).isfinite():
                raise self.error(f"its output {name} holds NaN or infinity")
            results[name] = outputs[name].to(DTYPES[port.type])
        if observe := observer.get():
            observe(self, inputs, results, seconds)
        return results


class Bundle:
    """Checks every package against the manifest."""

    def __init__(self, name: str | Path, compute_units: str | None = None) -> None:
        self.name, self.folder, self.manifest = str(name), Path(name).expanduser(), Manifest.load(name)
        self._compute_units = _COMPUTE_UNITS[compute_units or "all"]
        self.packages = {
            package: self._open(package, listed) for package, listed in self.manifest.packages.items()
        }

    def error(self, cause: str) -> ModelError:
        return ModelError(f"bundle {self.name!r}: {cause}")

    def functions(self, package: str) -> list[Function]:
        """From the shortest window to the longest."""
        if package not in self.packages:
            raise self.error(f"it lacks {package}.mlpackage")
        return self.packages[package]

    def token(self, name: str) -> int:
        if name not in self.manifest.special_tokens:
            raise self.error(f"it lacks the special token {name!r}")
        return self.manifest.special_tokens[name]

    def _open(self, package: str, listed: Mapping[str, Signature]) -> list[Function]:
        path = self.folder / f"{package}.mlpackage"
        spec, weights = read_spec(path), WeightFiles(path / _CONTENTS)
        found = signatures(spec)
        for name, signature in listed.items():
            if name not in found:
                raise ModelError(f"{path}: it lacks the function {name}")
            for kind, wanted, own in (
                ("input", signature.inputs, found[name].inputs),
                ("output", signature.outputs, found[name].outputs),
            ):
                for port in sorted(wanted.keys() | own.keys()):
                    if wanted.get(port) != own.get(port) or own[port].type not in DTYPES:
                        raise ModelError(
                            f"{path}: its {kind} {port} is {own.get(port, 'missing')}, "
                            f"but the manifest says {wanted.get(port, 'nothing of it')}"
                        )

        def loader(name: str) -> Callable[[], Any]:
            if has_core_ml():
                return lambda: self._on_core_ml(path, name if spec.description.functions else None)
            return lambda: Program(spec.mlProgram.functions[name], weights, str(path))

        return [Function(path, name, signature, loader(name)) for name, signature in listed.items()]

    def _on_core_ml(self, path: Path, function: str | None) -> Callable[[Tensors], Tensors]:
        tools = coremltools()
        model = tools.models.MLModel(
            str(path), compute_units=tools.ComputeUnit[self._compute_units], function_name=function
        )

        def predict(inputs: Tensors) -> Tensors:
            try:
                outputs = model.predict({name: value.contiguous().numpy() for name, value in inputs.items()})
            except Exception as error:  # it raises nothing narrower, also for a package that did not compile
                raise ModelError(f"{path}: Core ML cannot run it ({first_line(error)})") from error
            return {name: torch.tensor(value) for name, value in outputs.items()}

        return predict
