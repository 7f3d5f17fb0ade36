"""A causal language model of transformers, running on our linear layers and our cache.

Axes: Q new tokens, H heads, G heads of keys, D features a head, F features, V tokens.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechkit.errors import OptionError, first_line
from speechkit.models.checkpoint import Checkpoint
from speechkit.models.pretrained import load_pretrained
from speechkit.models.tokenizer import read_pieces
from speechkit.nn.backend import Backend
from speechkit.nn.layers import in_few_shapes, spare_rows
from speechkit.nn.swapping import faster_layer
from speechkit.scorers.causal import Attention, CausalLMScorer
from speechkit.scorers.interface import Encoded, Selection
from speechkit.text.pieces import PieceVocabulary

_ATTENTION = "speechkit_causal"
_PROBE = "a b c d e f"
_PROBE_TOLERANCE = 0.02  # in nats
_LONGEST_CONTEXT = 4096


class TransformersLM:
    """A `CausalLM`, with its vocabulary. New tokens of all rows go through it as one sequence."""

    def __init__(self, checkpoint: Checkpoint, backend: Backend) -> None:
        import transformers

        self.name, self._device = checkpoint.name, torch.device("cpu")
        classes = checkpoint.config.get("architectures") or []
        if not any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in classes):
            kind = next(iter(classes), checkpoint.config.get("model_type"))
            raise checkpoint.error(f"it is not a language model that reads left to right, but {kind!r}")
        network = load_pretrained(checkpoint, "AutoModelForCausalLM")
        config, head = network.config, network.get_output_embeddings()
        limits = (getattr(config, name, None) for name in ("max_position_embeddings", "sliding_window"))
        self.context: int = min([_LONGEST_CONTEXT, *filter(None, limits)])
        end = config.eos_token_id[0] if isinstance(config.eos_token_id, list) else config.eos_token_id
        if end is None:
            raise checkpoint.error("its config has no eos_token_id")
        self._start = end if config.bos_token_id is None else config.bos_token_id
        pieces, tokenize = read_pieces(checkpoint)
        spelled = ["" if token == end else pieces.get(token, "") for token in range(len(head.weight))]
        self.vocabulary = PieceVocabulary(spelled, tokenize, end)

        probe = [self._start, *self.vocabulary.encode(_PROBE)]
        with torch.inference_mode():
            expected = network(torch.tensor([probe])).logits[0, -1].log_softmax(0)
        transformers.AttentionInterface.register(_ATTENTION, _attend)
        self._body, self.logits = network.base_model, head
        try:
            network.set_attn_implementation(_ATTENTION)
            is_same = (self._follow(probe) - expected).abs().max() < _PROBE_TOLERANCE
        except Exception as error:  # whatever an unforeseen architecture raises
            raise checkpoint.error(
                f"its {config.model_type} layers cannot use our cache: {first_line(error)}"
            ) from error
        if not is_same:
            raise checkpoint.error(f"its {config.model_type} layers give other scores with our cache")

        # GPT-2's logits lie near -100, where half precision has no digits left. Only their differences count.
        self.logits = in_few_shapes(backend.linear(head.weight - head.weight.mean(0), head.bias))
        _swap_layers(self._body, backend)
        self._device = backend.device

    def scorer(self, prompt: str = "") -> CausalLMScorer:
        tokens = self.vocabulary.encode(prompt)
        if len(tokens) > self.context // 2:
            raise OptionError(
                f"lm_prompt has {len(tokens)} tokens, and lm {self.name!r} takes {self.context // 2}"
            )
        return CausalLMScorer(self, [self._start, *tokens], self._device)

    def step(self, tokens: Tensor, positions: Tensor, attention: Attention) -> Tensor:
        count, spare = len(tokens), spare_rows(len(tokens))

        def unpadded(*parts: Tensor) -> Tensor:
            return F.pad(attention(*(part[:count] for part in parts)), (0, 0, 0, 0, 0, spare))

        tokens, positions = F.pad(torch.stack([tokens, positions]), (0, spare))[:, None]
        features: Tensor = self._body(tokens, position_ids=positions, use_cache=False, attend=unpadded)[0]
        return features[0, :count]

    @torch.inference_mode()
    def _follow(self, tokens: list[int]) -> Tensor:
        """What follows `tokens`, the last of which is read through the cache."""
        scorer, zero = CausalLMScorer(self, tokens[:-1], self._device), torch.zeros(1, dtype=torch.long)
        state = scorer.init_state(Encoded(torch.zeros(1, 0, 0), zero))
        return scorer.score(
            scorer.select_state(state, Selection(zero, zero + tokens[-1], zero == 0, [0])), None
        )[0]


def _attend(
    module: nn.Module, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """[1, H, Q, D] and twice [1, G, Q, D] -> [1, Q, H, D], as transformers asks of an attention function."""
    queries = queries * (options.get("scaling") or queries.shape[3] ** -0.5)
    return options["attend"](*(part[0].transpose(0, 1) for part in (queries, keys, values)))[None], None


def _swap_layers(body: nn.Module, backend: Backend) -> None:
    """Moves `body` from fp32 on the CPU to `backend`."""
    for parent in list(body.modules()):
        children: dict[str, Any] = dict(parent.named_children())
        for name, layer in children.items():
            if type(layer).__name__ == "NewGELUActivation":  # written out in eight steps
                setattr(parent, name, nn.GELU("tanh"))
            if type(layer).__name__ == "Conv1D":  # GPT-2's linear layer, transposed
                linear = nn.Linear(1, 1).requires_grad_(False)
                linear.weight.data, linear.bias.data = layer.weight.T.contiguous(), layer.bias
                layer = linear
            if faster := faster_layer(layer, backend):
                setattr(parent, name, faster)
    body.to(backend.device)
    for parameter in body.parameters():  # but not buffers: rotary positions need their fp32
        parameter.data = parameter.data.to(backend.dtype)
