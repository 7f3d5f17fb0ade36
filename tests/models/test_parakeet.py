import json
from functools import partial

import pytest
import torch
import transformers

import speechkit
from speechkit.errors import ModelError
from speechkit.models.parakeet import encoder
from speechkit.nn.packing import Packing
from tests.conftest import NEMO


def save_random(folder, **settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"subsampling_conv_channels": 8, "initializer_range": 0.2} | settings
    config = transformers.ParakeetRNNTConfig(
        encoder_config=sizes,
        vocab_size=1025,
        blank_token_id=1024,
        decoder_hidden_size=16,
        initializer_range=0.5,
    )
    model = transformers.ParakeetForRNNT(config).eval()
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and tensor.dim() == 1:
            tensor += (
                0.1 * torch.rand_like(tensor) if "running_var" in name else 0.1 * torch.randn_like(tensor)
            )
    model.save_pretrained(folder)
    processor = transformers.AutoProcessor.from_pretrained("nvidia/parakeet-ctc-0.6b")
    processor.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize("padded", [False, True], ids=["as on a CPU", "as on an accelerator"])
def test_a_batch_of_a_random_rnnt_equals_transformers_on_each_clip(tmp_path, sample, monkeypatch, padded):
    monkeypatch.setattr(encoder, "Packing", partial(Packing, padded=padded))
    oracle, processor = save_random(tmp_path)
    asr = speechkit.load(tmp_path, precision="fp32", device="cpu")
    clips = [sample[:16_001], sample.repeat(4), sample[30_000:46_001], sample[5000:6000], sample]
    encoded = asr.model.encode(clips)
    for clip, output, length in zip(clips, encoded.output, encoded.lengths, strict=True):
        inputs = processor(clip.numpy(), sampling_rate=16_000, return_tensors="pt")
        with torch.no_grad():
            expected = oracle.encoder(**inputs)
        assert length == expected.attention_mask.sum()
        torch.testing.assert_close(output[:length], expected.last_hidden_state[0, :length], atol=2e-3, rtol=0)
    tokens = oracle.generate(**inputs, decoder_start_token_id=1024, max_new_tokens=2000).sequences[0]
    assert asr.transcribe(sample).tokens == tokens[tokens != 1024].tolist()


@pytest.mark.parametrize("setting", [{"hidden_act": "relu"}, {"num_key_value_heads": 2}])
def test_another_encoder_is_refused_by_name(tmp_path, setting):
    save_random(tmp_path)
    config = transformers.AutoConfig.from_pretrained(tmp_path).to_dict()
    config["encoder_config"] |= setting
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ModelError, match=f"{next(iter(setting))}=.* is not supported"):
        speechkit.load(tmp_path)


@pytest.mark.parametrize("precision", ["bf16", "fp16", "int8"])
def test_lower_precisions_stay_near_fp32(sample, precision):
    exact, rounded = (
        speechkit.load(NEMO / "rnnt.nemo", precision=name, device="cpu").model.encode([sample]).output.float()
        for name in ("fp32", precision)
    )
    assert 0 < (rounded - exact).norm() < 0.25 * exact.norm()
