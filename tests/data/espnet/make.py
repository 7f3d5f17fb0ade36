"""Has ESPnet train a small hybrid model and an LM on `tests.tones`, and saves them with its n-best lists.

benchmarks/.peers/espnet/bin/python -m tests.data.espnet.make
"""

import json
import random
from pathlib import Path

import torch
import yaml
from espnet2.bin.asr_inference import Speech2Text
from espnet2.tasks.asr import ASRTask
from espnet2.tasks.lm import LMTask
from safetensors.torch import save_file
from torch.nn.utils.rnn import pad_sequence

from tests.tones import LETTERS, sentence, speak

HERE = Path(__file__).parent
TOKENS = ["<blank>", "<unk>", *LETTERS.strip(), "<space>", "<sos/eos>"]
BLOCKS = {"attention_heads": 2, "linear_units": 48, "num_blocks": 2, "dropout_rate": 0.0}
SETTINGS = [
    {"beam_size": 4, "ctc_weight": 0.3, "lm_weight": 0.5, "penalty": 0.0, "maxlenratio": 0.0},
    {"beam_size": 6, "ctc_weight": 0.5, "lm_weight": 0.3, "penalty": 0.4, "normalize_length": True},
    {"beam_size": 3, "ctc_weight": 0.0, "lm_weight": 0.2, "penalty": 0.0},
    {"beam_size": 3, "ctc_weight": 1.0, "lm_weight": 0.0, "penalty": 0.0},
]
rng = random.Random(0)


def padded(name, rows, padding):
    return {name: pad_sequence(rows, True, padding), f"{name}_lengths": torch.tensor(list(map(len, rows)))}


def train(task, name, steps, **settings):
    arguments = task.get_parser().parse_args([])
    config = {key: value for key, value in vars(arguments).items() if key in task.get_default_config()}
    config |= {"token_list": TOKENS, "token_type": "char", **settings}
    vars(arguments).update(config)
    torch.manual_seed(0)
    model = task.build_model(arguments)
    optimiser = torch.optim.Adam(model.parameters(), 4e-3)
    for _ in range(steps):
        texts = [sentence(rng) for _ in range(12)]
        batch = padded(
            "text",
            [torch.tensor([2 + LETTERS.index(it) for it in text]) for text in texts],
            -(task is ASRTask),
        )
        if task is ASRTask:
            batch |= padded("speech", [speak(text, rng.randrange(2**30)) for text in texts], 0)
        optimiser.zero_grad()
        model(**batch)[0].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimiser.step()
    (HERE / name).mkdir(exist_ok=True)
    (HERE / name / "config.yaml").write_text(yaml.safe_dump(config))
    torch.save(model.state_dict(), HERE / name / "valid.acc.ave.pth")
    return str(HERE / name / "config.yaml"), str(HERE / name / "valid.acc.ave.pth")


asr = train(
    ASRTask,
    "asr",
    500,
    frontend_conf={"n_mels": 16, "n_fft": 256, "hop_length": 160},
    encoder="conformer",
    encoder_conf=BLOCKS
    | {"output_size": 24, "num_blocks": 1, "cnn_module_kernel": 7, "rel_pos_type": "latest"},
    decoder="transformer",
    decoder_conf=BLOCKS,
    model_conf={"ctc_weight": 0.3},
)
lm = train(LMTask, "lm", 200, lm_conf={"unit": 16, "nlayers": 2})

texts = [sentence(rng) for _ in range(6)]
clips = [speak(text, seed) for seed, text in enumerate(texts)]
runs = []
for settings in SETTINGS:
    recognise = Speech2Text(
        *asr, lm_train_config=lm[0], lm_file=lm[1], nbest=settings["beam_size"], **settings
    )
    nbests = [
        [
            {"tokens": found.yseq[1:-1].tolist(), "score": float(found.score)}
            | {"scores": {name.removesuffix("_bonus"): float(share) for name, share in found.scores.items()}}
            for *_, found in recognise(clip)
        ]
        for clip in clips
    ]
    runs.append({"settings": settings, "nbests": nbests})
    print(texts, [recognise(clip)[0][0] for clip in clips])
with torch.no_grad():
    outputs = [recognise.asr_model.encode(clip[None], torch.tensor([len(clip)]))[0][0] for clip in clips]
save_file(
    {str(len(clip)): output for clip, output in zip(clips, outputs, strict=True)},
    HERE / "encoded.safetensors",
)
(HERE / "expected.json").write_text(json.dumps({"texts": texts, "runs": runs}) + "\n")
