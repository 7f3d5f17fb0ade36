"""From parts to a saved package."""

import gc
import io
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from shutil import rmtree
from typing import Any

import torch
from torch import Tensor, nn

from speechkit.cancellation import check_cancelled
from speechkit.errors import ModelError, SpeechkitError, first_line
from speechkit.exporting.parts import Part
from speechkit.runtime.coreml import coremltools
from speechkit.runtime.decoder import HIDDEN

# The first narrows token ids to 16 bits.
_SKIPPED_PASSES = {"common::add_int16_cast"}
_FEWEST_QUANTIZED = 2**16  # weights of a tensor


class _Traced(nn.Module):
    def __init__(self, part: Part) -> None:
        super().__init__()
        self.compute = part.compute

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.compute(*(it.clone() for it in inputs)))  # which it may overwrite


def save_package(parts: Sequence[Part], path: Path, precision: str, default: str) -> None:
    """Several parts become functions of one package, which share their weights."""
    tools = coremltools()
    paths = [path] if len(parts) == 1 else [path.with_name(f"{part.function}.mlpackage") for part in parts]
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):  # its progress bars
            for part, own in zip(parts, paths, strict=True):
                check_cancelled()
                _convert(part, "fp32" if part.is_exact else precision, own)
                gc.collect()
            if len(parts) > 1:
                functions = tools.utils.MultiFunctionDescriptor()
                for part, own in zip(parts, paths, strict=True):
                    functions.add_function(str(own), "main", part.function)
                functions.default_function_name = default
                tools.utils.save_multifunction(functions, str(path))
                for own in paths:
                    rmtree(own)
    except (SpeechkitError, OSError):
        raise
    except Exception as error:  # the converters raise many kinds
        raise ModelError(f"cannot convert {path.stem}: {first_line(error)}") from error


def _convert(part: Part, precision: str, path: Path) -> None:
    tools = coremltools()
    part.run()  # fills the model's caches, which tracing would fill with stand-ins
    with torch.no_grad():
        program = torch.export.export(
            _Traced(part),
            tuple(it.clone(memory_format=torch.contiguous_format) for it in part.inputs.values()),
            strict=False,
        )
    for node in program.graph.nodes if precision != "fp32" else ():  # such masks would make NaN in fp16
        node.args = tuple(HIDDEN if isinstance(it, float) and it < -65504 else it for it in node.args)
    program.graph_module.recompile()
    pipeline = tools.PassPipeline.DEFAULT
    pipeline.remove_passes(_SKIPPED_PASSES)
    model = tools.convert(
        program.run_decompositions(_decompositions()),
        inputs=[tools.TensorType(name, it.shape, it.numpy().dtype.type) for name, it in part.inputs.items()],
        outputs=[
            tools.TensorType(
                name, dtype=(it.float() if it.is_floating_point() else it.int()).numpy().dtype.type
            )
            for name, it in part.run().items()
        ],
        minimum_deployment_target=tools.target.iOS17,
        compute_precision=tools.precision.FLOAT32 if precision == "fp32" else tools.precision.FLOAT16,
        pass_pipeline=pipeline,
        skip_model_load=True,
    )
    if precision == "int8":
        optimize = tools.optimize.coreml
        config = optimize.OpLinearQuantizerConfig(weight_threshold=_FEWEST_QUANTIZED)
        model = optimize.linear_quantize_weights(model, optimize.OptimizationConfig(config))
    model.save(str(path))


def _decompositions() -> dict[Any, Any]:
    """For ops that Core ML lacks."""

    def log_add(one: Tensor, other: Tensor) -> Tensor:
        return one.maximum(other) + ((one.minimum(other) - one.maximum(other)).exp() + 1).log()

    def add_product(x: Tensor, one: Tensor, other: Tensor, value: float = 1) -> Tensor:
        return x + one * other * value

    def between(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
        return start + (end - start) * weight

    def rms_norm(x: Tensor, _: Any, weight: Tensor, eps: float) -> Tensor:  # its own misplaces `eps`
        return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight

    aten = torch.ops.aten
    return {
        aten.new_ones.default: lambda x, size, dtype=None, **_: torch.full(size, 1, dtype=dtype or x.dtype),
        aten.where.ScalarOther: lambda mask, x, other: torch.where(mask, x, torch.full_like(x, other)),
        aten.rms_norm.default: rms_norm,
        aten.alias.default: torch.clone,
        aten.__and__.Tensor: torch.logical_and,
        aten.__or__.Tensor: torch.logical_or,
        aten.logaddexp.default: log_add,
        aten.addcmul.default: add_product,
        aten.lerp.Tensor: between,
    }
