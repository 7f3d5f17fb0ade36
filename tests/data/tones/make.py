"""Trains a very small wav2vec2 on `tests.tones`, for tests that need errors and no download.

python -m tests.data.tones.make
"""

import json
import random
from pathlib import Path

import torch
import transformers

from tests.tones import LETTERS, sentence, speak

HERE = Path(__file__).parent
LABELS = {label: number for number, label in enumerate(["<pad>", *LETTERS.replace(" ", "|")])}

if __name__ == "__main__":
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(
        vocab_size=len(LABELS),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        conv_dim=(32, 16),
        conv_kernel=(64, 16),
        conv_stride=(64, 8),
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        mask_time_prob=0,
        layerdrop=0,
    )
    model, extractor = transformers.Wav2Vec2ForCTC(config), transformers.Wav2Vec2FeatureExtractor()
    optimizer, rng = torch.optim.Adam(model.parameters(), 4e-3), random.Random(1)
    for step in range(2500):
        text = sentence(rng)
        samples = speak(text, 1000 + step, noise=rng.uniform(0.2, 2)).numpy()
        labels = torch.tensor([[LABELS[letter] for letter in text.replace(" ", "|")]])
        loss = model(**extractor(samples, sampling_rate=16_000, return_tensors="pt"), labels=labels).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    model.save_pretrained(HERE)
    extractor.save_pretrained(HERE)
    (HERE / "vocab.json").write_text(json.dumps(LABELS))
