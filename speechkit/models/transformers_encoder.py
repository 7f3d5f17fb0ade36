"""A speech encoder of transformers, running on our linear layers.

Axes: T frames, V labels.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.cancellation import check_cancelled
from speechkit.models.frames import encode_each, measure_frame_duration
from speechkit.nn.backend import Backend
from speechkit.nn.swapping import faster_layer

_FEWEST_SAMPLES = 1600  # convolutions refuse less than their own span
_FUSABLE = (["conv", "activation"], ["intermediate_dense", "intermediate_act_fn"])


class TransformersEncoder:
    """Runs one utterance at a time, since many of these models take no mask and would normalise padding."""

    def __init__(self, network: Any, extractor: Any, backend: Backend) -> None:
        self.network, self.extractor = network, extractor
        self._backend = replace(backend, device=torch.device("cpu"), precision="fp32")
        for module in network.modules():
            for name in list(getattr(module, "parametrizations", ())):  # weight norm, computed once
                parametrize.remove_parametrizations(module, name)

        # Some models hand a layer's weight to a function and never call it, so only called layers can change.
        called: set[nn.Module] = set()
        hooks = [
            module.register_forward_pre_hook(lambda layer, _: called.add(layer))
            for module in network.modules()
        ]
        self.frame_duration = measure_frame_duration(self._logits)
        for hook in hooks:
            hook.remove()

        _swap_layers(network, called, backend)
        self._backend = backend
        for module in network.modules():
            if isinstance(module, nn.ModuleList):
                for layer in module:
                    layer.register_forward_pre_hook(lambda *_: check_cancelled())

    def __call__(self, waveforms: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return encode_each(self._logits, waveforms, _FEWEST_SAMPLES, self._backend.device)

    def _logits(self, waveform: Tensor) -> Tensor:
        """[T, V], or the features of a network without a head."""
        inputs = self.extractor(waveform.numpy(force=True), sampling_rate=SAMPLE_RATE, return_tensors="pt")
        if "attention_mask" in inputs and inputs["attention_mask"].all():
            del inputs["attention_mask"]
        inputs = inputs.to(device=self._backend.device, dtype=self._backend.dtype)
        logits: Tensor = self.network(**inputs)[0][0]
        # SeamlessM4T's last input frame can be half padding, and then its last output may not count.
        count = getattr(self.network, "_compute_sub_sample_lengths_from_attention_mask", None)
        is_masked = count and "attention_mask" in inputs and self.network.config.add_adapter
        return logits[: int(count(inputs["attention_mask"]))] if count and is_masked else logits


def _swap_layers(network: Any, called: set[nn.Module], backend: Backend) -> None:
    """Moves `network` from fp32 on the CPU to `backend`."""
    for parent in list(network.modules()):
        children = dict(parent.named_children())
        for name, layer in children.items():
            follower = _gelu_after(name, children)
            if layer in called and (faster := faster_layer(layer, backend, "gelu" if follower else "none")):
                setattr(parent, name, faster)
                if follower:
                    setattr(parent, follower, nn.Identity())
    network.to(backend.device, backend.dtype)


def _gelu_after(name: str, children: dict[str, nn.Module]) -> str | None:
    """The name of the exact GELU that takes this child's output at once, if there is one."""
    names = [key for key in children if "dropout" not in key]
    for layer, follower in _FUSABLE:
        alone = names in ([layer, follower], [layer, follower, "output_dense"])
        if name == layer and alone and type(children[follower]).__name__ == "GELUActivation":
            return follower
    return None
