import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from speechkit.errors import OptionError
from speechkit.nn import onednn
from speechkit.nn.attention import attend, attend_sequences
from speechkit.nn.backend import Backend
from speechkit.nn.int8 import Int8Linear


@pytest.fixture(params=[True, False], ids=["oneDNN", "plain"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", request.param)
    torch.manual_seed(0)


def relative_error(actual, expected):
    return ((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).max()


@pytest.mark.parametrize(
    ("precision", "limit"), [("fp32", 1e-6), ("bf16", 0.01), ("fp16", 0.002), ("int8", 0.03)]
)
@pytest.mark.parametrize("rows", [(1,), (3, 50)])
def test_linear_equals_the_float64_result(either_path, precision, limit, rows):
    if precision == "int8" and not onednn.has_int8():
        pytest.skip("int8 needs an x86 processor")
    backend = Backend.choose("cpu", precision)
    weight, bias, x = torch.randn(70, 48) / 7, torch.randn(70), torch.randn(*rows, 48)
    x.view(-1, 48)[0] *= 500  # an outsized row must not cost the others their precision
    exact = x.double() @ weight.double().T
    assert relative_error(backend.linear(weight)(backend.place(x)), exact) < limit
    assert (
        relative_error(backend.linear(weight, bias, "gelu")(backend.place(x)), F.gelu(exact + bias)) < limit
    )


def test_attention_equals_the_float64_result(either_path):
    queries, keys, values = torch.randn(2, 5, 3, 8), torch.randn(2, 11, 3, 8), torch.randn(2, 11, 3, 8)
    bias = torch.randn(2, 11)
    bias[0, 7:] = -torch.inf
    weights = (
        torch.einsum("bqhd,bthd->bhqt", queries.double(), keys.double()) + bias[:, None, None]
    ).softmax(3)
    expected = torch.einsum("bhqt,bthd->bqhd", weights, values.double())
    assert relative_error(attend_sequences(queries, keys, values, bias), expected.flatten(2)) < 1e-5
    by_head = [part.transpose(1, 2) for part in (queries, keys, values)]
    assert relative_error(attend(*by_head, bias[:, None, None]).transpose(1, 2), expected) < 1e-5


@pytest.mark.skipif(not onednn.has_int8(), reason="int8 needs an x86 processor")
@pytest.mark.parametrize("channels", [64, 52, 7])
def test_int8_takes_any_width_and_a_row_does_not_depend_on_its_batch(channels):
    torch.manual_seed(0)
    weight, x = torch.randn(70, channels), torch.randn(9, channels)
    x[3] = 0
    layer = Int8Linear(weight, None)
    assert (layer(x) - x @ weight.T).abs().max() < 0.1 * channels**0.5
    torch.testing.assert_close(layer(x[4:5]), layer(x)[4:5], atol=1e-4, rtol=0)
    x[2, 1] = torch.nan
    assert layer(x).isnan().all(1).tolist() == [row == 2 for row in range(9)]


@pytest.mark.skipif(not onednn.has_vnni(), reason="weights keep to 7 bits without VNNI")
def test_an_outsized_channel_leaves_the_others_their_digits():
    torch.manual_seed(0)
    weight, x = torch.randn(70, 256), torch.randn(50, 256)
    weight[:, 5], x[:, 5] = 0, 100
    # Steps of 100 / 255 alone would give 0.11.
    assert (Int8Linear(weight, None)(x) - x @ weight.T).norm() < 0.08 * (x @ weight.T).norm()


@pytest.mark.parametrize(
    ("bf16", "vnni", "chosen", "cautious"),
    [(True, True, "bf16", "bf16"), (False, True, "int8", "fp32"), (False, False, "fp32", "fp32")],
)
def test_auto_follows_the_processor(monkeypatch, bf16, vnni, chosen, cautious):
    for name, answer in {"has_native_bf16": bf16, "has_vnni": vnni, "has_int8": True}.items():
        monkeypatch.setattr(onednn, name, lambda answer=answer: answer)
    backend = Backend.choose("cpu", "auto")
    assert (backend.precision, backend.cautious.precision) == (chosen, cautious)
    assert Backend.choose("cpu", "int8").cautious.precision == "int8"


@pytest.mark.skipif(not onednn.has_int8(), reason="int8 needs an x86 processor")
def test_auto_is_fp32_where_onednn_is_capped_to_avx2():
    script = "from speechkit.nn.backend import Backend; print(Backend.choose('cpu').precision)"
    capped = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=capped, text=True) == "fp32\n"


@pytest.mark.parametrize("device", ["gpu", "cuda:99"])
def test_a_missing_device_is_named(device):
    with pytest.raises(OptionError, match=f"device={device}"):
        Backend.choose(device)
