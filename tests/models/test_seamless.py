"""Against transformers' `generate`, on small random checkpoints."""

import pytest
import torch

import speechkit
from speechkit.errors import OptionError
from tests.recognizer.test_frame_models import assert_orderly

LANGUAGES = {"eng": 36, "deu": 37, "cmn": 38, "cmn_Hant": 39}


def save_random(version, folder):
    import tokenizers
    import transformers

    torch.manual_seed(1)
    name = {1: "SeamlessM4T", 2: "SeamlessM4Tv2"}[version]
    config = getattr(transformers, f"{name}Config")(
        vocab_size=40, hidden_size=32, speech_encoder_layers=2, speech_encoder_attention_heads=2,
        speech_encoder_intermediate_size=48, decoder_layers=2, decoder_attention_heads=2, decoder_ffn_dim=48,
        conv_depthwise_kernel_size=5, initializer_range=0.3,
    )  # fmt: skip
    model = getattr(transformers, f"{name}ForSpeechToText")(config).eval()
    for key, parameter in model.named_parameters():
        parameter.data += 0.1 * torch.randn_like(parameter) * ("bias" in key or "norm" in key)
    model.shared.weight.data *= 0.3
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=3,
        eos_token_id=3,
        pad_token_id=0,
        bos_token_id=2,
        text_decoder_lang_to_code_id=LANGUAGES,
    )
    model.save_pretrained(folder)
    transformers.SeamlessM4TFeatureExtractor().save_pretrained(folder)
    pieces = [
        "<pad>",
        "<unk>",
        "<s>",
        "</s>",
        *(f"{lead}{it}" for it in "abcdefghijklmnop" for lead in ("▁", "")),
    ]
    vocabulary = {piece: token for token, piece in enumerate([*pieces, *(f"__{it}__" for it in LANGUAGES)])}
    tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="<unk>")).save(
        str(folder / "tokenizer.json")
    )
    return model, transformers.SeamlessM4TFeatureExtractor()


@pytest.fixture(scope="module", params=[1, 2])
def pair(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("seamless")
    model, extractor = save_random(request.param, folder)
    return speechkit.load(folder, precision="fp32", device="cpu"), model, extractor


@pytest.mark.parametrize("beam_size", [1, None])
@pytest.mark.parametrize("language", ["eng", "deu"])
def test_tokens_equal_transformers(pair, sample, beam_size, language):
    asr, model, extractor = pair
    clips = [sample[:length] for length in (20_000, 30_900, 41_300, 90_000)]
    results = asr.transcribe(clips, target_language=language, beam_size=beam_size, sample_len=12)
    for clip, result in zip(clips, results, strict=True):
        inputs = extractor(clip.numpy(), sampling_rate=16_000, return_tensors="pt")
        (expected,) = model.generate(
            **inputs, tgt_lang=language, num_beams=beam_size or 5, max_new_tokens=12
        ).tolist()
        assert [3, LANGUAGES[language], *result.tokens, *[3] * (not result.cut_off)] == expected
        assert result.language == language and "_" not in result.text
        assert_orderly(result)


def test_unk_takes_the_best_language_of_the_first_step(pair, sample):
    asr, model, extractor = pair
    inputs = extractor(sample.numpy(), sampling_rate=16_000, return_tensors="pt")
    probs = model(**inputs, decoder_input_ids=torch.tensor([[3]])).logits[0, 0, 36:].softmax(0)
    result = asr.transcribe(sample, target_language="unk", sample_len=5)
    assert result.language_scores == pytest.approx(
        dict(zip(LANGUAGES, probs.tolist(), strict=True)), abs=1e-4
    )
    assert result.language == list(LANGUAGES)[probs.argmax()] == next(iter(result.language_scores))
    assert result.tokens == asr.transcribe(sample, target_language=result.language, sample_len=5).tokens


def test_codes_limits_and_the_unknown_token(pair, sample):
    asr, clip = pair[0], sample[:20_000]
    codes = [asr.model.language_code(name) for name in ("German", "de", "__DEU__", "cmn_hant", "zh")]
    assert codes == ["deu", "deu", "deu", "cmn_Hant", "cmn"]
    with pytest.raises(OptionError, match="target_language=due; near codes: deu"):
        asr.transcribe(clip, target_language="due")
    endless = asr.transcribe(clip, min_len=5000, beam_size=1)
    assert endless.cut_off and len(endless.tokens) == asr.model.encode([clip]).lengths[0] + 200
    best = asr.transcribe(clip, sample_len=30, unk_penalty=50).nbest[0]
    assert 1 not in best.tokens and best.scores["unk"] == 0
    assert len(asr.transcribe(sample.repeat(8), sample_len=6).segments) > 1
