"""Parakeet TDT's search alone, from saved encoder output to tokens. The mode is the batch size."""

from functools import cache

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from tokenizers import Tokenizer
from torch.nn.utils.rnn import pad_sequence

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def over_batches(search, model, precision, mode):
    """`search(output [B, T, D], lengths, beam)` gives each utterance's tokens."""
    tokenizer, size = Tokenizer.from_pretrained(model), int(mode.split()[-1])

    @cache
    def batches(path):
        outputs = [output.to(DTYPES[precision]) for output in torch.load(path)]
        groups = [outputs[start : start + size] for start in range(0, len(outputs), size)]
        return [(pad_sequence(group, True), torch.tensor(list(map(len, group)))) for group in groups]

    @torch.inference_mode()
    def run(path, beam):
        return [tokenizer.decode(tokens) for batch in batches(path) for tokens in search(*batch, beam)]

    return run


def speechkit_search_system(model, precision, mode):
    import speechkit

    parts = speechkit.load(model, precision=precision).model

    def search(output, lengths, beam):
        settings = {name: getattr(parts, name) for name in ("predictor", "joint", "blank", "durations")}
        nbests = speechkit.TransducerSearch(beam_size=beam if beam > 1 else None, **settings)(output, lengths)
        return [nbest[0].tokens for nbest in nbests]

    return over_batches(search, model, precision, mode)


def nemo_search_system(model, precision, mode):
    from nemo.collections.asr.modules import RNNTDecoder, RNNTJoint
    from nemo.collections.asr.parts.submodules.rnnt_greedy_decoding import GreedyBatchedTDTInfer
    from nemo.collections.asr.parts.submodules.tdt_beam_decoding import BeamBatchedTDTInfer
    from nemo.core.classes import typecheck

    typecheck.set_typecheck_enabled(False)
    weights = safe_open(hf_hub_download(model, "model.safetensors"), "pt")
    size, width = weights.get_slice("encoder_projector.weight").get_shape()
    blank = weights.get_slice("decoder.embedding.weight").get_shape()[0] - 1
    durations = list(range(weights.get_slice("joint.head.bias").get_shape()[0] - blank - 1))
    decoder = RNNTDecoder({"pred_hidden": size, "pred_rnn_layers": 2}, blank)
    sizes = {"encoder_hidden": width, "pred_hidden": size, "joint_hidden": size, "activation": "relu"}
    joint = RNNTJoint(sizes, blank, num_extra_outputs=len(durations), log_softmax=False)
    homes = {
        "prediction.embed": "decoder.embedding",
        "prediction.dec_rnn.lstm": "decoder.lstm",
        "pred": "decoder.decoder_projector",
        "enc": "encoder_projector",
        "joint_net.1": "joint.head",
    }
    for network in (decoder, joint):
        names = {key: key.rsplit(".", 1) for key in network.state_dict()}
        network.load_state_dict(
            {key: weights.get_tensor(f"{homes[home]}.{own}") for key, (home, own) in names.items()}
        )
        network.to(DTYPES[precision]).eval()

    def search(output, lengths, beam):
        if beam == 1:
            greedy = GreedyBatchedTDTInfer(decoder, joint, blank, durations, 10, use_cuda_graph_decoder=False)
            found = greedy(encoder_output=output.mT, encoded_lengths=lengths)[0]
        else:
            batched = BeamBatchedTDTInfer(
                decoder, joint, durations, blank, beam, max_symbols_per_step=10, allow_cuda_graphs=False
            )
            found = batched(encoder_output=output.mT, encoded_lengths=lengths)[0]
        return [hypothesis.y_sequence.tolist() for hypothesis in found]

    return over_batches(search, model, precision, mode)
