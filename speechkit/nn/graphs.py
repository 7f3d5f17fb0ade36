"""Replaying a step's kernels as one CUDA graph, since they take longer to launch than to run."""

import logging
from collections.abc import Callable, Hashable, Sequence
from threading import RLock
from typing import NamedTuple

import torch
from torch import Tensor

from speechkit.errors import first_line

Step = Callable[..., Sequence[Tensor]]

_MOST_GRAPHS = 64


def bucket(size: int, least: int = 1) -> int:
    """The power of two that holds `size`, so that a few graphs serve all shapes."""
    return max(least, 1 << (size - 1).bit_length())


def corner(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return tensor[tuple(map(slice, shape))]


def capture(step: Step, inputs: Sequence[Tensor]) -> tuple[Callable[[], None], Sequence[Tensor]]:
    """A function that runs `step` on what `inputs` then hold, and the tensors that it writes to."""
    with torch.cuda.device(inputs[0].device):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step(*inputs)  # libraries set themselves up on a stream's first call, which no graph may hold
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs = step(*inputs)
    return graph.replay, outputs


class _Graph(NamedTuple):
    inputs: list[Tensor]
    replay: Callable[[], None]
    outputs: Sequence[Tensor]


class Graphs:
    """Of one step. Each is tried against the plain step, which serves from then on if one fails."""

    def __init__(self) -> None:
        self._graphs: dict[Hashable, _Graph] = {}
        self._has_failed = False
        self.lock = RLock()

    def clear(self) -> None:
        self._graphs.clear()

    @torch.inference_mode()
    def run(self, step: Step, inputs: Sequence[Tensor], shapes: Sequence[Sequence[int]]) -> list[Tensor]:
        """`step` of `inputs`, each in a corner of its shape. The rest holds zeros or earlier inputs."""
        key = tuple((*shape, it.dtype) for shape, it in zip(shapes, inputs, strict=True))
        with self.lock:
            graph = self._graphs.get(key)
            static = (
                graph.inputs
                if graph
                else [it.new_zeros(shape) for it, shape in zip(inputs, shapes, strict=True)]
            )
            for own, given in zip(static, inputs, strict=True):
                corner(own, given.shape).copy_(given)
            if graph:
                graph.replay()
                return [output.clone() for output in graph.outputs]
            expected = list(step(*static))
            if not self._has_failed and len(self._graphs) < _MOST_GRAPHS:
                self._add(key, step, static, expected)
            return expected

    def _add(self, key: Hashable, step: Step, static: list[Tensor], expected: Sequence[Tensor]) -> None:
        try:
            graph = _Graph(static, *capture(step, static))
            graph.replay()
            for found, wanted in zip(graph.outputs, expected, strict=True):
                torch.testing.assert_close(found, wanted, rtol=0.02, atol=0.02, equal_nan=True)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError) as error:
            self._has_failed = True
            logging.getLogger("speechkit").warning("decoding without CUDA graphs: %s", first_line(error))
        else:
            self._graphs[key] = graph


def replay_rows(step: Step, input_axes: Sequence[int], output_axes: Sequence[int]) -> Step:
    """`step` for any number of independent rows, which lie along these axes of its tensors."""
    graphs = Graphs()

    def replayed(*inputs: Tensor) -> list[Tensor]:
        rows = inputs[0].shape[input_axes[0]]
        shapes = [
            [*it.shape[:axis], bucket(rows), *it.shape[axis + 1 :]]
            for it, axis in zip(inputs, input_axes, strict=True)
        ]
        outputs = graphs.run(step, inputs, shapes)
        return [it.narrow(axis, 0, rows) for it, axis in zip(outputs, output_axes, strict=True)]

    return replayed
