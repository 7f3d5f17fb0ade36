"""A speech encoder of transformers, running on our linear layers.

Axes: B utterances, T frames, C channels, V labels.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from speechkit.audio.reading import SAMPLE_RATE
from speechkit.cancellation import check_cancelled
from speechkit.models.frames import encode_each
from speechkit.nn.attention import attend_sequences
from speechkit.nn.backend import Backend
from speechkit.nn.swapping import faster_layer

_PROBE_SAMPLES = 10_240  # a whole number of frames at any usual rate
_FEWEST_SAMPLES = 1600  # convolutions refuse less than their own span
PLAIN_ATTENTION = ("wav2vec2", "hubert", "data2vec-audio", "unispeech", "unispeech-sat")  # no mask or bias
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
        with torch.no_grad():
            shorter, longer = (len(self._logits(torch.zeros(n * _PROBE_SAMPLES))) for n in (1, 2))
        for hook in hooks:
            hook.remove()
        self.frame_duration = _PROBE_SAMPLES / SAMPLE_RATE / (longer - shorter)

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


class Centred(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        """[B, T, C] without its mean over time."""
        return x - x.mean(1, keepdim=True)


def centre_keys(network: nn.Module) -> None:
    """What all keys share cannot change the softmax, but in wav2vec2 it drives scores past 10,000, where half
    precision has no digits left for the rest."""
    for parent in list(network.modules()):
        if (keys := getattr(parent, "k_proj", None)) and not isinstance(keys, nn.Sequential):
            getattr(keys, "linear", keys).bias = None
            parent.register_module("k_proj", nn.Sequential(Centred(), keys))


def _swap_layers(network: Any, called: set[nn.Module], backend: Backend) -> None:
    """Moves `network` from fp32 on the CPU to `backend`."""
    import transformers

    is_plain = network.config.model_type in PLAIN_ATTENTION
    if is_plain and backend.precision != "fp32":
        centre_keys(network)
    for parent in list(network.modules()):
        children = dict(parent.named_children())
        for name, layer in children.items():
            follower = _gelu_after(name, children)
            if layer in called and (faster := faster_layer(layer, backend, "gelu" if follower else "none")):
                setattr(parent, name, faster)
                if follower:
                    setattr(parent, follower, nn.Identity())
    network.to(backend.device, backend.dtype)
    if is_plain:
        transformers.AttentionInterface.register("speechkit", _attend)
        network.set_attn_implementation("speechkit")


def _gelu_after(name: str, children: dict[str, nn.Module]) -> str | None:
    """The name of the exact GELU that takes this child's output at once, if there is one."""
    names = [key for key in children if "dropout" not in key]
    for layer, follower in _FUSABLE:
        alone = names in ([layer, follower], [layer, follower, "output_dense"])
        if name == layer and alone and type(children[follower]).__name__ == "GELUActivation":
            return follower
    return None


def _attend(
    module: nn.Module, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """[B, H, T, K] each -> [B, T, H, K], as transformers asks of an attention function."""
    queries = queries * (options.get("scaling") or queries.shape[3] ** -0.5)
    queries, keys, values = (part.transpose(1, 2) for part in (queries, keys, values))
    attended = attend_sequences(queries, keys, values, options.get("frame_bias"))
    return attended.unflatten(2, (queries.shape[2], -1)), None
