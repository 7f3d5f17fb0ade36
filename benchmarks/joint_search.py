"""Times joint attention, CTC and RNNLM search beside ESPnet's `BatchBeamSearch`, at LibriSpeech's size.

benchmarks/install_peers.sh espnet
benchmarks/.peers/espnet/bin/python -m benchmarks.joint_search

Weights and encoder output are random, and every hypothesis is as long as speech of that length would be.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

import torch
import yaml
from espnet.nets.batch_beam_search import BatchBeamSearch
from espnet.nets.scorers.ctc import CTCPrefixScorer
from espnet2.asr.ctc import CTC
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
from espnet2.lm.seq_rnn_lm import SequentialRNNLM

import speechkit
from speechkit.models.espnet.files import EspnetCheckpoint
from speechkit.models.espnet.model import load_hybrid
from speechkit.models.replayed import with_graphs
from speechkit.nn.backend import Backend
from speechkit.scorers.attention import AttentionScorer

TOKENS, SIZE, FRAMES, LENGTH, BEAM = 5000, 512, 175, 25, 10  # 7 s of speech
DECODER = {"attention_heads": 8, "linear_units": 2048, "num_blocks": 6}
LM = {"unit": 650, "nlayers": 2}
WEIGHTS = {"decoder": 0.7, "ctc": 0.3, "lm": 0.6}
END = TOKENS - 1


def save(folder: Path, config: dict, **networks: torch.nn.Module) -> str:
    folder.mkdir()
    tokens = ["<blank>", *(f"t{token}" for token in range(1, END)), "<sos/eos>"]
    (folder / "config.yaml").write_text(yaml.safe_dump(config | {"token_list": tokens}))
    torch.save(torch.nn.ModuleDict(networks).state_dict(), folder / "model.pth")
    return str(folder)


def our_search(asr: str, lm: str, precision: str, device: str) -> speechkit.BeamSearch:
    backend = Backend.choose(device, precision)
    model = load_hybrid(EspnetCheckpoint.find(asr, "asr"), backend, encoder=object())
    model = with_graphs(model) if backend.has_graphs else model
    scorers = {
        "decoder": AttentionScorer(model.decoder),
        "ctc": speechkit.CTCPrefixScorer(model.ctc_head, 0, END),
        "lm": speechkit.load_lm(lm, model.vocabulary, backend).scorer,
    }
    settings = {"finish": "shrink", "end_margin": None, "length_penalty": 0, "max_len": LENGTH}
    return speechkit.BeamSearch(
        scorers=scorers, weights=WEIGHTS, sos=END, eos=END, beam_size=BEAM, **settings
    )


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--utterances", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    decoder, ctc, lm = (
        TransformerDecoder(TOKENS, SIZE, **DECODER),
        CTC(TOKENS, SIZE),
        SequentialRNNLM(TOKENS, **LM),
    )
    outputs = torch.randn(arguments.utterances, FRAMES, SIZE).to(arguments.device)
    for network in (decoder, ctc, lm):
        network.to(arguments.device)
    scorers = {"decoder": decoder.eval(), "ctc": CTCPrefixScorer(ctc, END), "lm": lm.eval()}
    theirs = BatchBeamSearch(scorers, WEIGHTS, BEAM, TOKENS, END, END, pre_beam_score_key="full")
    systems = {"ESPnet | fp32 | 1": lambda: [theirs(x, -LENGTH)[0].yseq[1:-1].tolist() for x in outputs]}

    with tempfile.TemporaryDirectory() as scratch:
        folders = (
            save(
                Path(scratch, "asr"),
                {"decoder": "transformer", "decoder_conf": DECODER},
                decoder=decoder,
                ctc=ctc,
            ),
            save(Path(scratch, "lm"), {"lm": "seq_rnn", "lm_conf": LM}, lm=lm),
        )
        for precision in ("fp32", "auto"):
            search = our_search(*folders, precision, arguments.device)
            for size in (1, len(outputs)):
                batches = [
                    speechkit.Encoded(x, torch.full([len(x)], FRAMES, device=x.device))
                    for x in outputs.split(size)
                ]
                systems[f"speechkit | {precision} | {size}"] = lambda search=search, batches=batches: [
                    nbest[0].tokens for batch in batches for nbest in search(batch)
                ]

    seconds, found = {name: [] for name in systems}, {}
    for _ in range(arguments.rounds + 1):  # the first warms up
        for name, run in systems.items():
            started = perf_counter()
            found[name] = run()
            seconds[name].append(perf_counter() - started)
    print("| system | precision | batch | ms an utterance | best equals ESPnet's |\n" + "|---" * 5 + "|")
    for name, times in seconds.items():
        same = sum(
            ours == theirs for ours, theirs in zip(found[name], next(iter(found.values())), strict=True)
        )
        print(f"| {name} | {1000 * median(times[1:]) / len(outputs):.0f} | {same} of {len(outputs)} |")


if __name__ == "__main__":
    main()
