"""A prediction network of Kimi Delta Attention (KDA) blocks, and the folder that stores one.

Axes: N rows, L tokens, D features, H heads, K features a head, W convolution width.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

from speechkit.errors import first_line
from speechkit.models.checkpoint import Checkpoint
from speechkit.search.transducer import PredictorState

FORMAT_VERSION = 1
_MODEL_TYPE = "speechkit_kda_predictor"
_EPSILON = 1e-6

DeltaRule = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class KDAConfig:
    labels: int
    """With the blank."""
    size: int = 640
    joint_size: int = 640
    blocks: int = 2
    heads: int = 5
    head_size: int = 64
    conv_width: int = 4


def delta_rule(
    queries: Tensor, keys: Tensor, values: Tensor, log_decays: Tensor, rates: Tensor, memory: Tensor
) -> tuple[Tensor, Tensor]:
    """Outputs, and the last `memory` [N, H, value, key]. `rates` is [N, L, H], the rest [N, L, H, K]."""
    outputs = []
    by_token = (part.unbind(1) for part in (queries, keys, values, log_decays.exp(), rates))
    for query, key, value, decay, rate in zip(*by_token, strict=True):
        memory = memory * decay[:, :, None]
        surprise = value - (memory * key[:, :, None]).sum(3)
        memory = memory.addcmul((rate[:, :, None] * surprise)[..., None], key[:, :, None])
        outputs.append((memory * query[:, :, None]).sum(3))
    return torch.stack(outputs, dim=1), memory


class KDABlock(nn.Module):
    def __init__(self, config: KDAConfig) -> None:
        super().__init__()
        self.heads = config.heads
        inner, rank = config.heads * config.head_size, config.head_size
        self.norm = nn.LayerNorm(config.size)
        self.qkv = nn.Linear(config.size, 3 * inner, bias=False)
        self.conv = nn.Parameter(
            torch.empty(config.conv_width, 3 * inner).uniform_(-0.5, 0.5)
        )  # oldest first
        self.decay = nn.Sequential(
            nn.Linear(config.size, rank, bias=False), nn.Linear(rank, inner, bias=False)
        )
        self.A_log = nn.Parameter(torch.linspace(1, 4, config.heads).log())
        self.dt_bias = nn.Parameter(torch.linspace(-5, -1, config.head_size).repeat(config.heads))
        self.rate = nn.Linear(config.size, config.heads, bias=False)
        self.gate = nn.Sequential(nn.Linear(config.size, rank, bias=False), nn.Linear(rank, inner))
        self.head_norm = nn.RMSNorm(config.head_size, eps=_EPSILON)
        self.out = nn.Linear(inner, config.size, bias=False)

    def forward(
        self, x: Tensor, memory: Tensor, conv: Tensor, rule: DeltaRule
    ) -> tuple[Tensor, Tensor, Tensor]:
        """[N, L, D], `memory` [N, H, K, K] and `conv` [3, N, H * K, W - 1] -> the same three, after."""
        by_head = (self.heads, -1)
        normed = self.norm(x)
        # [N, W - 1 + L, 3 * H * K]
        history = torch.cat([conv.permute(1, 3, 0, 2).flatten(2), self.qkv(normed).float()], dim=1)
        taps = [history[:, age : age + x.shape[1]] * weight for age, weight in enumerate(self.conv)]
        queries, keys, values = F.silu(sum(taps[1:], taps[0])).unflatten(2, (3, *by_head)).unbind(2)
        steps = F.softplus(self.decay(normed) + self.dt_bias).unflatten(2, by_head)
        recalled, memory = rule(
            _unit(queries) * queries.shape[3] ** -0.5,
            _unit(keys),
            values,
            -self.A_log.exp()[:, None] * steps,
            self.rate(normed).float().sigmoid(),
            memory,
        )
        gated = self.head_norm(recalled).flatten(2) * self.gate(normed).sigmoid()
        return x + self.out(gated), memory, history[:, x.shape[1] :].unflatten(2, (3, -1)).permute(2, 0, 3, 1)


class KDAPredictor(nn.Module):
    """Trainable, and always in fp32. Its state is `memory` [blocks, N, H, K, K] and `conv`
    [blocks, 3, N, H * K, W - 1], and its output is already projected for the joint."""

    row_axes = (1, 2)

    def __init__(self, config: KDAConfig) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(config.labels, config.size)
        self.blocks = nn.ModuleList(KDABlock(config) for _ in range(config.blocks))
        self.norm = nn.LayerNorm(config.size)
        self.projection = nn.Linear(config.size, config.joint_size)

    def init_state(self, rows: int) -> PredictorState:
        config, zeros = self.config, self.embedding.weight.new_zeros
        return (
            zeros(config.blocks, rows, config.heads, config.head_size, config.head_size),
            zeros(config.blocks, 3, rows, config.heads * config.head_size, config.conv_width - 1),
        )

    def forward(
        self, tokens: Tensor, state: PredictorState, rule: DeltaRule = delta_rule
    ) -> tuple[Tensor, PredictorState]:
        """The output [N, L, joint features] after each of `tokens` [N, L], and the state after the last."""
        return self.follow(self.embedding(tokens), state, rule)

    def follow(
        self, x: Tensor, state: PredictorState, rule: DeltaRule = delta_rule
    ) -> tuple[Tensor, PredictorState]:
        """The same, from the tokens' embeddings [N, L, D]."""
        states = []
        for block, memory, conv in zip(self.blocks, *state, strict=True):
            x, *after = block(x, memory, conv, rule)
            states.append(after)
        return self.projection(self.norm(x)), tuple(torch.stack(part) for part in zip(*states, strict=True))

    def step(self, tokens: Tensor, state: PredictorState) -> tuple[Tensor, PredictorState]:
        output, state = self(tokens[:, None], state)
        return output[:, 0], state

    def save(self, folder: str | Path) -> None:
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        save_file(self.state_dict(), folder / "model.safetensors")
        header = {"model_type": _MODEL_TYPE, "format_version": FORMAT_VERSION}
        (folder / "config.json").write_text(json.dumps(header | asdict(self.config), indent=2))

    @classmethod
    def load(cls, name: str) -> Self:
        """From a folder that `save` wrote, or a hub repository that holds one."""
        checkpoint = Checkpoint(name)
        settings = checkpoint.stored_settings(_MODEL_TYPE, FORMAT_VERSION, "a prediction network")
        try:
            with torch.device("meta"):
                network = cls(KDAConfig(**settings))
            network.load_state_dict(
                {key: checkpoint.tensor(key) for key in network.state_dict()}, assign=True
            )
        except (TypeError, RuntimeError) as error:
            raise checkpoint.error(f"its config does not fit its weights: {first_line(error)}") from error
        return network.requires_grad_(False)


def _unit(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().sum(-1, keepdim=True) + _EPSILON).rsqrt()
