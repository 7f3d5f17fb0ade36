"""Whisper and TDT beside transformers' `generate` on a GPU, with random weights of real size.

python -m benchmarks.accelerator
"""

import argparse
import json
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import torch
import transformers
from tokenizers import Tokenizer, models

import speechkit
from speechkit.audio.features import NormalisedLogMel
from speechkit.scorers.attention import AttentionScorer
from speechkit.text.languages import LANGUAGE_CODES

TOKENS, SECONDS = 32, 10


def timed(function, device: torch.device, rounds: int) -> float:
    times = []
    for _ in range(rounds + 1):  # the first warms up
        started = perf_counter()
        function()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        times.append(perf_counter() - started)
    return min(times[1:])


def save_tokenizer(folder: Path, pieces: int, added: list[str]) -> None:
    tokenizer = Tokenizer(models.BPE({f"t{token}": token for token in range(pieces)}, []))
    tokenizer.add_special_tokens(added)
    tokenizer.save(str(folder / "tokenizer.json"))


def whisper(folder: Path, layers: int):
    sizes = {f"{part}_{key}": value for part in ("encoder", "decoder") for key, value in
             {"layers": layers, "attention_heads": 12, "ffn_dim": 3072}.items()}  # fmt: skip
    network = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(d_model=768, **sizes))
    names = ["endoftext", "startoftranscript", *LANGUAGE_CODES[:99], "translate", "transcribe", "startoflm"]
    save_tokenizer(
        folder, 50_257, [f"<|{it}|>" for it in (*names, "startofprev", "nospeech", "notimestamps")]
    )

    def theirs(clips):
        features = transformers.WhisperFeatureExtractor()(
            [it.numpy() for it in clips],
            sampling_rate=16_000,
            return_tensors="pt",
            device=str(network.device),
        )
        lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
        return transformers.GenerationMixin.generate(
            network, **features.to(network.device, network.dtype), num_beams=5, **lengths
        )

    def ours(model, clips):
        limits = {
            "sos": model.vocabulary.start,
            "eos": model.vocabulary.end,
            "min_len": TOKENS,
            "max_len": TOKENS,
        }
        scorers = {"decoder": AttentionScorer(model.decoder)}
        return speechkit.BeamSearch(scorers=scorers, weights={"decoder": 1}, beam_size=5, **limits)(
            model.encode(clips)
        )

    return network, theirs, ours


def tdt(folder: Path, layers: int):
    config = transformers.ParakeetTDTConfig(
        encoder_config={"num_hidden_layers": 2 * layers, "num_mel_bins": 128}
    )
    network = transformers.ParakeetForTDT(config)
    # Each step then gives a token and moves three frames on, in both systems.
    network.joint.head.bias.data[[0, config.vocab_size + 3]] = 50
    network.generation_config.decoder_start_token_id = config.blank_token_id
    network.generation_config.suppress_tokens = list(
        range(config.vocab_size, config.vocab_size + len(config.durations))
    )
    save_tokenizer(folder, config.vocab_size - 1, [])
    (folder / "preprocessor_config.json").write_text(json.dumps({"feature_size": 128}))

    def theirs(clips):
        # On our features, since its own need librosa.
        features = torch.stack([front()(it.to(network.device)) for it in clips]).to(network.dtype)
        return network.generate(
            input_features=features, attention_mask=features.new_ones(features.shape[:2]).long()
        )

    @cache
    def front():
        return NormalisedLogMel(128, 512, 400, 160, 0.97, network.device)

    def ours(model, clips):
        parts = {name: getattr(model, name) for name in ("predictor", "joint", "blank", "durations")}
        return speechkit.TransducerSearch(**parts)(model.encode(clips))

    return network, theirs, ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--layers", type=int, default=12, help="whisper-small's, and half of Parakeet 0.6B's")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(
        "| model | batch | transformers, ms | speechkit, ms | without CUDA graphs, ms |\n" + "|---" * 5 + "|"
    )
    for name, build in {"Whisper, beam 5": whisper, "TDT, greedy": tdt}.items():
        with TemporaryDirectory() as folder:
            network, theirs, ours = build(Path(folder), arguments.layers)
            network.save_pretrained(folder)
            loaded = [speechkit.load(folder, device=arguments.device, cuda_graphs=it) for it in (True, False)]
        backend = loaded[0].backend
        network.to(backend.device, backend.dtype).eval()
        for batch in arguments.batches:
            clips = list(torch.randn(batch, SECONDS * 16_000) / 10)
            systems = [partial(theirs, clips), *(partial(ours, asr.model, clips) for asr in loaded)]
            times = (f"{1000 * timed(system, backend.device, arguments.rounds):.0f}" for system in systems)
            print(f"| {name} | {batch} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
