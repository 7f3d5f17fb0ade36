"""One function of a saved ML program, on torch.

Each op is computed in fp32, and its result is rounded to the type that the program declares.
"""

import math
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechkit.cancellation import check_cancelled
from speechkit.errors import Cancelled, ModelError, first_line
from speechkit.runtime.mil.ops import OPS, VARIADIC

# MIL's numbers for its types.
_STRING, _FP16 = 2, 10
_STORED = {1: "bool", 10: "<f2", 11: "<f4", 21: "i1", 22: "<i2", 23: "<i4", 31: "u1", 32: "<u2"}
_BLOB_HEADER, _BLOB_MARK = struct.Struct("<IIQQ"), 0xDEADBEEF


def _rounded(value: Tensor, kind: int) -> Tensor:
    """What the type `kind` keeps of `value`, as fp32, int64 or bool."""
    stored = np.dtype(_STORED[kind])
    if stored.kind == "f":
        return value.half().float() if kind == _FP16 else value.float()
    return value.bool() if stored.kind == "b" else value.to(getattr(torch, stored.name)).long()


class WeightFiles:
    """A package's large constants, which its functions share."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read: dict[tuple[str, int], Tensor] = {}

    def read(self, blob: Any, kind: int) -> Tensor:
        key = (Path(blob.fileName).name, blob.offset)
        if key not in self._read:
            with (self._folder / "weights" / key[0]).open("rb") as file:
                file.seek(blob.offset)
                mark, _, size, start = _BLOB_HEADER.unpack(file.read(_BLOB_HEADER.size))
                if mark != _BLOB_MARK or start + size > file.seek(0, 2):
                    raise ValueError(f"{key[0]} is truncated or corrupt")
                file.seek(start)
                value = torch.from_numpy(
                    np.fromfile(file, _STORED[kind], size // np.dtype(_STORED[kind]).itemsize)
                )
            self._read[key] = value.float() if value.is_floating_point() else value
        return self._read[key]


class _Step(NamedTuple):
    name: str
    compute: Callable[..., Any]
    inputs: dict[str, str | list[str]]
    outputs: list[tuple[str, int, list[int]]]  # each one's name, type and shape
    done_with: list[str]


class Program:
    """Raises on an op that it does not know. Ops on constants alone are computed once."""

    def __init__(self, function: Any, weights: WeightFiles, name: str) -> None:
        self._name, self._weights = name, weights
        self._constants: dict[str, Any] = {}
        self._steps: list[_Step] = []
        block = function.block_specializations[function.opset]
        self._outputs = list(block.outputs)
        for operation in block.operations:
            if operation.type != "const" and operation.type not in OPS:
                raise ModelError(f"{name}: the evaluator does not know the op {operation.type!r}")
            try:
                self._add(operation)
            except (
                OSError,
                ValueError,
                KeyError,
                IndexError,
                RuntimeError,
                OverflowError,
                struct.error,
            ) as error:
                raise ModelError(f"{name}: cannot read it ({first_line(error)})") from error
        last_uses = {source: step for step in self._steps for source in _sources(step)}
        for source, step in last_uses.items():
            step.done_with.extend([source] * (source not in self._outputs))

    def __call__(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        values = self._constants | {
            name: it if it.is_floating_point() else it.long() for name, it in inputs.items()
        }
        for step in self._steps:
            self._run(step, values)
            for name in step.done_with:
                del values[name]
        return {name: values[name] for name in self._outputs if name in values}

    def _add(self, operation: Any) -> None:
        first = operation.outputs[0].name
        if operation.type == "const":
            self._constants[first] = self._value(operation.attributes["val"])
            return
        inputs: dict[str, str | list[str]] = {}
        for parameter, argument in operation.inputs.items():
            names = [it.name or f"{first} {parameter} {place}" for place, it in enumerate(argument.arguments)]
            for name, binding in zip(names, argument.arguments, strict=True):
                self._constants |= {} if binding.name else {name: self._value(binding.value)}
            inputs[parameter] = names if parameter in VARIADIC else names[0]
        for parameter in (
            operation.attributes.keys() - {"name"} if operation.type.startswith("constexpr") else ()
        ):
            inputs[parameter] = name = f"{first} {parameter}"
            self._constants[name] = self._value(operation.attributes[parameter])
        outputs = [(it.name, it.type.tensorType.dataType, _shape(it.type)) for it in operation.outputs]
        step = _Step(operation.type, OPS[operation.type], inputs, outputs, [])
        if all(source in self._constants for source in _sources(step)):
            self._run(step, self._constants)
        else:
            self._steps.append(step)

    def _run(self, step: _Step, values: dict[str, Any]) -> None:
        try:
            check_cancelled()
            results = step.compute(
                **{
                    parameter: values[source] if isinstance(source, str) else [values[it] for it in source]
                    for parameter, source in step.inputs.items()
                }
            )
            results = [results] if isinstance(results, Tensor) else results
            for (name, kind, shape), result in zip(step.outputs, results, strict=True):
                if list(result.shape) != shape:
                    raise ValueError(f"it gave shape {list(result.shape)}, not {shape}")
                values[name] = _rounded(result, kind)
        except Cancelled:
            raise
        except Exception as error:  # a damaged program can make torch raise anything
            raise ModelError(f"{self._name}: its op {step.name} failed ({first_line(error)})") from error

    def _value(self, value: Any) -> Any:
        kind, shape = value.type.tensorType.dataType, _shape(value.type)
        if value.HasField("blobFileValue"):
            return self._weights.read(value.blobFileValue, kind).view(shape)
        tensor = value.immediateValue.tensor
        field = tensor.WhichOneof("value")
        held = getattr(tensor, field).values if field and math.prod(shape) else []
        if kind == _STRING:
            return held[0]
        array = np.frombuffer(held, _STORED[kind]).copy() if isinstance(held, bytes) else np.array(held)
        return _rounded(torch.from_numpy(array).view(shape), kind)


def _shape(described: Any) -> list[int]:
    return [dimension.constant.size for dimension in described.tensorType.dimensions]


def _sources(step: _Step) -> list[str]:
    return [
        name for source in step.inputs.values() for name in ([source] if isinstance(source, str) else source)
    ]
