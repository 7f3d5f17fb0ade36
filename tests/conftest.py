import os
from functools import cache
from pathlib import Path

import pytest
import torch

import speechkit
from speechkit.audio.reading import read_audio

ROOT = Path(__file__).parent.parent
NEMO = ROOT / "tests" / "data" / "nemo"
TDT, PARAKEET_CTC = "nvidia/parakeet-tdt-0.6b-v3", "nvidia/parakeet-ctc-0.6b"
WAV2VEC2, GPT2 = "facebook/wav2vec2-base-960h", "openai-community/gpt2"


@pytest.fixture(scope="session")
def data():
    """The folder of real speech that SPEECHKIT_DATA names."""
    if not os.environ.get("SPEECHKIT_DATA"):
        pytest.skip("set SPEECHKIT_DATA to run the tests on real speech")
    return Path(os.environ["SPEECHKIT_DATA"]).resolve(strict=True)


@pytest.fixture(scope="session")
def sample_path():
    return ROOT / "samples" / "sample.flac"


@pytest.fixture(scope="session")
def sample(sample_path):
    return read_audio(sample_path)


@pytest.fixture(scope="session")
def sample_text(sample_path):
    return sample_path.with_suffix(".txt").read_text().strip()


@pytest.fixture(scope="session")
def whisper():
    """Loads each real checkpoint once."""
    return cache(lambda size="tiny", **options: speechkit.load(f"openai/whisper-{size}", **options))


@pytest.fixture(scope="session")
def exact(whisper):
    return whisper(precision="fp32", device="cpu")


@pytest.fixture(scope="session")
def wav2vec2():
    return speechkit.load(WAV2VEC2, precision="fp32", device="cpu")


@pytest.fixture(scope="session")
def parakeet(data):
    return speechkit.load(TDT)


@pytest.fixture(scope="session")
def random_whisper(tmp_path_factory):
    """A small model with random weights and the real tokenizer, and the folder where it is saved."""
    import transformers

    torch.manual_seed(0)
    sizes = {f"{part}_{key}": value for part in ("encoder", "decoder") for key, value in
             {"layers": 2, "attention_heads": 2, "ffn_dim": 48}.items()}  # fmt: skip
    config = transformers.WhisperConfig(d_model=24, init_std=0.3, tie_word_embeddings=False, **sizes)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    for name, parameter in model.named_parameters():
        if "bias" in name or "layer_norm" in name:
            parameter.data += 0.1 * torch.randn_like(parameter)
    folder = tmp_path_factory.mktemp("random_whisper")
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained("openai/whisper-tiny").save_pretrained(folder)
    return model, folder
