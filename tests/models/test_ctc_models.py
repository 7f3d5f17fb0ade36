import json
from functools import partial

import pytest
import torch
import transformers
from safetensors.torch import save_file

import speechkit
from speechkit.errors import ModelError, OptionError
from speechkit.models.wav2vec2 import encoder
from speechkit.nn.packing import Packing

VOCAB = {"<pad>": 0, "<unk>": 1, "|": 2, "a": 3, "b": 4, "é": 5}
SIZES = {
    "vocab_size": 6, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2,
    "intermediate_size": 40,
    "conv_dim": (16,) * 4, "conv_stride": (5, 4, 4, 4), "conv_kernel": (10, 4, 4, 4),
    "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 4, "initializer_range": 0.2,
}  # fmt: skip
MMS = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True, "adapter_attn_dim": 4}


def save_random(folder, kind, vocab=VOCAB, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | settings)
    model = transformers.AutoModelForCTC.from_config(config).eval()
    for parameter in model.parameters():  # biases and norms start as zeros and ones
        parameter.data += torch.randn_like(parameter) / 10 * (parameter.dim() == 1)
    model.save_pretrained(folder)
    bert = kind == "wav2vec2-bert"
    extractor = (
        transformers.SeamlessM4TFeatureExtractor() if bert else transformers.Wav2Vec2FeatureExtractor()
    )
    extractor.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps(vocab))
    return model, extractor


def assert_same_logits(asr, model, extractor, clips):
    encoded = asr.model.encode(clips)
    for clip, output, length in zip(clips, encoded.output, encoded.lengths, strict=True):
        with torch.no_grad():
            expected = model(**extractor(clip.numpy(), sampling_rate=16_000, return_tensors="pt")).logits[0]
        torch.testing.assert_close(output[:length], expected, atol=1e-3, rtol=1e-3)


LARGE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}
KINDS = ["wav2vec2", "hubert", "data2vec-audio", "unispeech", "unispeech-sat"]
OTHER_KINDS = ["wavlm", "sew", "wav2vec2-conformer", "wav2vec2-bert"]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in KINDS + OTHER_KINDS),
        ("wav2vec2", LARGE | {"layer_norm_eps": 0.01, "num_conv_pos_embeddings": 7}),
        ("wav2vec2", {"hidden_act": "relu"}),
        ("hubert", LARGE | {"feat_proj_layer_norm": False}),
        ("hubert", {"conv_pos_batch_norm": True}),
    ],
)
def test_a_batch_equals_transformers_on_each_clip(tmp_path, sample, kind, settings):
    model, extractor = save_random(tmp_path, kind, **settings)
    asr = speechkit.load(tmp_path, precision="fp32", device="cpu")
    assert_same_logits(asr, model, extractor, [sample[:16_000], sample[:50_321], sample[9000:60_000]])
    assert asr.model.encoder.frame_duration == 0.02
    exact = asr.model.encode([sample]).output
    for precision in ("bf16", "int8"):
        rounded = speechkit.load(tmp_path, precision=precision, device="cpu").model.encode([sample]).output
        assert 0 < (rounded - exact).norm() < 0.3 * exact.norm()


@pytest.mark.parametrize("kind", ["wav2vec2", "data2vec-audio"])
def test_a_padded_batch_as_on_an_accelerator_is_the_same(tmp_path, sample, kind, monkeypatch):
    model, extractor = save_random(tmp_path, kind)
    monkeypatch.setattr(encoder, "Packing", partial(Packing, padded=True))
    asr = speechkit.load(tmp_path, precision="fp32", device="cpu")
    assert_same_logits(asr, model, extractor, [sample[:9000], sample[:30_321], sample[9000:20_000]])


def test_mms_takes_its_adapter_and_vocabulary_from_the_language(tmp_path, sample):
    vocab = {"eng": VOCAB, "fra": {"<pad>": 0, "|": 1, "x": 2, "y": 3}}
    model, extractor = save_random(tmp_path, "wav2vec2", vocab, **MMS)
    adapter = {name: torch.randn_like(tensor) for name, tensor in model._get_adapters().items()}
    adapter |= {name: adapter[name][:4] for name in ("lm_head.weight", "lm_head.bias")}
    save_file(adapter, tmp_path / "adapter.fra.safetensors")
    oracle = transformers.AutoModelForCTC.from_pretrained(tmp_path)
    oracle.load_adapter("fra")

    asr = speechkit.load(tmp_path, language="fra", precision="fp32", device="cpu")
    assert_same_logits(asr, oracle.eval(), extractor, [sample])
    transcript = asr.transcribe(sample)
    assert (set(transcript.text) <= set("xy "), transcript.language) == (True, "fra")
    with pytest.raises(OptionError, match="language cannot change"):
        asr.transcribe(sample, language="eng")
    with pytest.raises(OptionError, match="did you mean 'fra'"):
        speechkit.load(tmp_path, language="fr")


def test_a_model_without_a_ctc_head_or_with_another_tokenizer_is_refused(tmp_path):
    model, _ = save_random(tmp_path, "wav2vec2", VOCAB | {"z": 6})
    with pytest.raises(ModelError, match="6 labels, but its tokenizer has 7"):
        speechkit.load(tmp_path)
    (tmp_path / "vocab.json").write_text(json.dumps(VOCAB | {"a": None}))
    with pytest.raises(ModelError, match="gives 'a' no token number"):
        speechkit.load(tmp_path)
    (tmp_path / "preprocessor_config.json").unlink()
    with pytest.raises(ModelError, match="has no preprocessor_config"):
        speechkit.load(tmp_path)
    model.wav2vec2.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match=r"architecture is 'wav2vec2' \(Wav2Vec2Model\)"):
        speechkit.load(tmp_path)
