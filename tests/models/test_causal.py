import pytest
import torch
import transformers

import speechkit
from speechkit.errors import ModelError, OptionError
from speechkit.models.loading import load_vocabulary
from speechkit.nn.backend import Backend
from speechkit.testing import check_scorer
from tests.conftest import GPT2, WAV2VEC2
from tests.scripts import batch, shares

EXACT = Backend.choose("cpu", "fp32")
TEXTS = [
    'He said, "it\'s $3.50 in Avonlea."',
    "Straße, 東京!",
    "a",
    "",
    "The well-known captain's tide " * 9 + "ends",
]
SMALL = {
    "vocab_size": 50_257,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "bos_token_id": 50_256,
    "eos_token_id": 50_256,
    "initializer_range": 0.3,
}


def own_score(model, text, prompt=""):
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    lead = [tokenizer.bos_token_id, *tokenizer.encode(prompt)]
    tokens = torch.tensor(
        [*lead, *tokenizer.encode(f" {text}" if prompt and text else text), tokenizer.eos_token_id]
    )
    with torch.inference_mode():
        log_probs = model(tokens[None, :-1]).logits[0].log_softmax(1)
    return float(log_probs.gather(1, tokens[1:, None])[len(lead) - 1 :].sum())


def save(kind, folder, **settings):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **SMALL | settings)
    )
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(GPT2).save_pretrained(folder)
    return model.eval()


@pytest.fixture(scope="module")
def gpt2():
    return transformers.AutoModelForCausalLM.from_pretrained(GPT2).eval()


@pytest.mark.parametrize("prompt", ["", "Notes from a harbour:"])
def test_gpt2s_bridged_score_is_that_of_transformers(exact, gpt2, prompt):
    vocabulary = exact.vocabulary
    lm = speechkit.load_lm(GPT2, vocabulary, EXACT).prompted(prompt)
    found = shares(lm.scorer, [vocabulary.encode(f" {text}") for text in TEXTS], vocabulary.end)
    assert list(map(sum, found)) == pytest.approx([own_score(gpt2, text, prompt) for text in TEXTS], abs=0.02)


def test_capitals_alone_are_read_as_lower_case_and_half_precision_is_close(gpt2):
    vocabulary, text = load_vocabulary(WAV2VEC2), "the captain's ferry left avonlea"
    lm = speechkit.load_lm(GPT2, vocabulary, Backend.choose("cpu", "bf16"))
    [found] = shares(lm.scorer, [vocabulary.encode(text.upper())], vocabulary.end)
    assert sum(found) == pytest.approx(own_score(gpt2, text), abs=0.5)
    with pytest.raises(OptionError, match="lm_prompt has 600 tokens"):
        lm.prompted(" a" * 600)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("llama", {"num_key_value_heads": 2}), ("qwen3", {"num_key_value_heads": 1}), ("gpt_neox", {})],
)
def test_other_architectures_conform_and_match(exact, tmp_path, kind, settings):
    model, vocabulary = save(kind, tmp_path, **settings), exact.vocabulary
    lm = speechkit.load_lm(tmp_path, vocabulary, EXACT)
    check_scorer(lm.causal.scorer("Some words"), batch(1, 2, 3), eos=50_256, tolerance=1e-3)
    found = shares(lm.scorer, [vocabulary.encode(f" {text}") for text in TEXTS], vocabulary.end)
    assert list(map(sum, found)) == pytest.approx([own_score(model, text) for text in TEXTS], abs=0.02)


def test_a_model_that_our_cache_would_change_is_refused(exact, tmp_path):
    save("mamba", tmp_path)
    with pytest.raises(ModelError, match="mamba layers"):
        speechkit.load_lm(tmp_path, exact.vocabulary, EXACT)
    with pytest.raises(ModelError, match="not a language model"):
        speechkit.load_lm(WAV2VEC2, exact.vocabulary, EXACT)
