"""The peers of Parakeet and wav2vec2, from files on. Run as a module, it exports the ONNX encoder."""

import copy
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path

import torch
import transformers

from benchmarks.systems import CORES, in_threads, read

BATCH_SIZE = 8
LONGEST, PIECE = 40 * 16000, 20 * 16000


def transformers_system(model, precision, mode):
    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[precision]
    architecture = transformers.AutoConfig.from_pretrained(model).architectures[0]
    network = getattr(transformers, architecture).from_pretrained(model, dtype=dtype)
    processor = transformers.AutoProcessor.from_pretrained(model)
    local = threading.local()

    @torch.inference_mode()
    def batch(clips):
        if len(clips[0]) > LONGEST:  # in plain pieces, which is its fastest way through long audio
            pieces = [clips[0][start : start + PIECE] for start in range(0, len(clips[0]) - 1600, PIECE)]
            return [" ".join(batch([piece])[0] for piece in pieces)]
        inputs = processor(clips, sampling_rate=16000, return_tensors="pt").to(dtype)
        if "Whisper" in architecture:
            return processor.batch_decode(network.generate(**inputs, language="en"), skip_special_tokens=True)
        if "Parakeet" not in architecture:
            return processor.batch_decode(network(**inputs).logits.argmax(2))
        if not hasattr(local, "network"):  # `generate` keeps its state on the model
            local.network = copy.copy(network)
        tokens = local.network.generate(**inputs)
        return processor.batch_decode(getattr(tokens, "sequences", tokens), skip_special_tokens=True)

    def batched(paths, beam):
        clips = [read(path) for path in paths]
        order = sorted(range(len(clips)), key=lambda index: len(clips[index]))
        texts = {}
        for start in range(0, len(order), BATCH_SIZE):
            chosen = order[start : start + BATCH_SIZE]
            texts.update(zip(chosen, batch([clips[index] for index in chosen]), strict=True))
        return [texts[index] for index in range(len(clips))]

    workers = CORES if mode == "one a core" else 1
    torch.set_num_threads(CORES // workers)
    return batched if mode == "batched" else in_threads(lambda path, beam: batch([read(path)])[0], workers)


def onnx_encoder_system(model, precision, mode):
    """Gives no text. Features are cached, so that rounds after the first time the encoder alone."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    workers = CORES if mode == "one a core" else 1
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = CORES // workers
    session = onnxruntime.InferenceSession(model, settings)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(Path(model).parent)

    @cache
    def features(path):
        return extractor(read(path), sampling_rate=16000, return_tensors="pt").input_features[:, :-1].numpy()

    encode = in_threads(lambda path, beam: session.run(None, {"features": features(path)}), workers)
    return lambda paths, beam: encode(paths, beam) and None


def export_encoder(model, folder):
    from onnxruntime.quantization import quantize_dynamic

    encoder = transformers.AutoModel.from_pretrained(model, attn_implementation="eager").encoder.eval()
    transformers.AutoFeatureExtractor.from_pretrained(model).save_pretrained(folder)
    with tempfile.TemporaryDirectory() as scratch:
        example, exact = (torch.randn(1, 800, encoder.config.num_mel_bins),), f"{scratch}/encoder.onnx"
        names = {"input_names": ["features"], "dynamic_axes": {"features": {1: "frames"}}}
        torch.onnx.export(encoder, example, exact, dynamo=False, **names)
        quantize_dynamic(exact, f"{folder}/encoder-int8.onnx", op_types_to_quantize=["MatMul"])


if __name__ == "__main__":
    export_encoder(*sys.argv[1:])
