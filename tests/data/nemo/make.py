"""Has NeMo save three small random models here, with what it decodes from the bundled sample.

benchmarks/.peers/nemo/bin/python tests/data/nemo/make.py
"""

import json
import os
import tempfile
from pathlib import Path

import sentencepiece
import soundfile
import torch
from nemo.collections.asr import models
from omegaconf import OmegaConf

HERE = Path(__file__).resolve().parent
SAMPLE = HERE.parents[2] / "samples" / "sample.flac"
MODULES = "nemo.collections.asr.modules"
PIECES, SIZE, DURATIONS = 40, 16, [0, 1, 2, 4]


def base(bands, **encoder):
    return {
        "sample_rate": 16000,
        "tokenizer": {"dir": "tokenizer", "type": "bpe"},
        "preprocessor": {
            "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor",
            **{"features": bands, "window_size": 0.025, "n_fft": 512, "pad_to": 0},
        },
        "encoder": {
            "_target_": f"{MODULES}.ConformerEncoder",
            **{"feat_in": bands, "n_layers": 2, "d_model": SIZE, "n_heads": 2, "conv_kernel_size": 9},
            **{"subsampling": "dw_striding", "subsampling_factor": 8, "subsampling_conv_channels": 8},
            **encoder,
        },
    }


def ctc_head():
    return {"_target_": f"{MODULES}.ConvASRDecoder", "feat_in": SIZE, "num_classes": -1, "vocabulary": []}


def transducer(layers, activation, dropout, durations):
    return {
        "model_defaults": {"enc_hidden": SIZE, "pred_hidden": 12},
        "decoder": {
            "_target_": f"{MODULES}.RNNTDecoder",
            "prednet": {"pred_hidden": 12, "pred_rnn_layers": layers},
        },
        "joint": {
            "_target_": f"{MODULES}.RNNTJoint",
            "jointnet": {"joint_hidden": 20, "activation": activation, "dropout": dropout},
            "num_extra_outputs": len(durations),
        },
        "decoding": {"strategy": "greedy_batch", "greedy": {"max_symbols": 3}}
        | ({"model_type": "tdt", "durations": durations} if durations else {}),
        "loss": {"loss_name": "tdt_pytorch", "tdt_pytorch_kwargs": {"durations": durations}}
        if durations
        else {"loss_name": "pytorch"},
    }


def save(name, kind, config):
    torch.manual_seed(0)
    model = kind(OmegaConf.create(config)).eval()
    for key, tensor in model.state_dict().items():
        if tensor.is_floating_point() and "preprocessor" not in key:
            tensor.uniform_(0.5, 1.5) if "running_var" in key else tensor.add_(
                0.15 * torch.randn_like(tensor)
            )
            if tensor.dim() > 1 and ("joint" in key or "decoder" in key):
                tensor.mul_(3)
    samples = torch.tensor(soundfile.read(SAMPLE, dtype="float32")[0])[None]
    features, frames = model.preprocessor(input_signal=samples, length=torch.tensor([samples.shape[1]]))

    # Random frames differ little from their mean. Standardised, they give varied tokens, and some blanks.
    output, _ = model.encoder(audio_signal=features, length=frames)
    norm = model.encoder.layers[-1].norm_out
    norm.bias.sub_(output[0].mean(1)).div_(output[0].std(1))
    norm.weight.div_(output[0].std(1))
    if hasattr(model, "joint"):
        model.joint.joint_net[-1].bias[PIECES] += 5
    model.save_to(str(HERE / f"{name}.nemo"))

    output, frames = model.encoder(audio_signal=features, length=frames)
    expected = {}
    if hasattr(model, "joint"):
        best = model.decoding.rnnt_decoder_predictions_tensor(output, frames, return_hypotheses=True)[0]
        expected["transducer"] = {
            "tokens": best.y_sequence.tolist(),
            "frames": list(map(int, best.timestamp)),
        }
    if head := getattr(model, "ctc_decoder", None if hasattr(model, "joint") else model.decoder):
        peaks, labels = head(encoder_output=output)[0, : frames[0]].max(1)
        tokens = [token for token in labels.unique_consecutive().tolist() if token != PIECES]
        expected["ctc"] = {"tokens": tokens, "score": peaks.sum().item()}
    for result in expected.values():
        result["text"] = model.tokenizer.ids_to_text(
            [token for token in result["tokens"] if token]
        )  # no <unk>
    return expected


with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
    os.chdir(scratch)  # so that the archives hold relative paths
    Path("tokenizer").mkdir()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([SAMPLE.with_suffix(".txt").read_text().strip().lower()]),
        **{"model_prefix": "tokenizer/tokenizer", "vocab_size": PIECES, "model_type": "bpe"},
        **{"bos_id": -1, "eos_id": -1, "normalization_rule_name": "identity"},
    )
    Path("tokenizer/vocab.txt").touch()
    hybrid = {"aux_ctc": {"ctc_loss_weight": 0.3, "decoder": ctc_head(), "decoding": {"strategy": "greedy"}}}
    results = {
        "hybrid_tdt": save(
            "hybrid_tdt",
            models.EncDecHybridRNNTCTCBPEModel,
            base(24, use_bias=False, xscaling=False) | transducer(2, "relu", 0.2, DURATIONS) | hybrid,
        ),
        "rnnt": save(
            "rnnt", models.EncDecRNNTBPEModel, base(20, untie_biases=False) | transducer(1, "tanh", 0, [])
        ),
        "ctc": save(
            "ctc", models.EncDecCTCModelBPE, base(16, subsampling_factor=4) | {"decoder": ctc_head()}
        ),
    }
(HERE / "expected.json").write_text(json.dumps(results) + "\n")
