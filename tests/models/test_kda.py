import json

import pytest
import torch
import torch.nn.functional as F
from transformers.models.kimi_linear.modeling_kimi_linear import recurrent_kimi_delta_attention

from speechkit.errors import ModelError
from speechkit.models.transducer.kda import KDAConfig, KDAPredictor


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    network = KDAPredictor(KDAConfig(labels=11)).requires_grad_(False)
    for parameter in network.parameters():
        parameter += 0.03 * torch.randn_like(parameter)
    return network


def oracle(network, tokens):
    """Whole sequences, through `conv1d` and transformers' recurrence."""
    x, memories = network.embedding(tokens), []
    for block in network.blocks:
        normed = block.norm(x)
        mixed = F.conv1d(F.pad(block.qkv(normed).mT, (3, 0)), block.conv.T[:, None], groups=960).mT
        query, key, value = (part.unflatten(2, (5, 64)) for part in F.silu(mixed).chunk(3, 2))
        decay = -block.A_log.exp()[:, None] * F.softplus(block.decay(normed) + block.dt_bias).unflatten(
            2, (5, 64)
        )
        out, memory = recurrent_kimi_delta_attention(
            query, key, value, decay, block.rate(normed).sigmoid(), None, True, True
        )
        out = out * (out.square().mean(3, keepdim=True) + 1e-6).rsqrt() * block.head_norm.weight
        x = x + block.out(out.flatten(2) * block.gate(normed).sigmoid())
        memories.append(memory.mT)
    return network.projection(network.norm(x)), torch.stack(memories)


def test_steps_equal_transformers_recurrence(network):
    tokens = torch.randint(0, 11, (3, 9))
    expected, memory = oracle(network, tokens)
    state = network.init_state(3)
    for column, wanted in zip(tokens.T, expected.unbind(1), strict=True):
        before = [tensor.clone() for tensor in state]
        output, following = network.step(column, state)
        torch.testing.assert_close(output, wanted, atol=1e-4, rtol=1e-4)
        assert all(map(torch.equal, before, state))
        state = following
    assert [tensor.shape for tensor in state] == [(2, 3, 5, 64, 64), (2, 3, 3, 320, 3)]
    torch.testing.assert_close(state[0], memory, atol=1e-5, rtol=1e-4)


def test_a_saved_network_loads_and_a_later_format_is_refused(network, tmp_path):
    network.save(tmp_path)
    tokens = torch.tensor([[1, 2, 3]])
    assert torch.equal(
        *(it(tokens, it.init_state(1))[0] for it in (network, KDAPredictor.load(str(tmp_path))))
    )
    config = json.loads((tmp_path / "config.json").read_text())
    for change, cause in [({"format_version": 2}, "version is 2"), ({"heads": 4}, "does not fit")]:
        (tmp_path / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(ModelError, match=cause):
            KDAPredictor.load(str(tmp_path))
