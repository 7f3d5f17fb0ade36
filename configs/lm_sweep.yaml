# speechkit decode -m data=dev.jsonl out=runs/lm lm=4gram.arpa.gz --config configs/lm_sweep.yaml
model: facebook/wav2vec2-base-960h
lm: ???
beam_size: 16

hydra:
  sweeper:
    params:
      +weights.lm: range(0.2, 1.1, 0.2)
      +weights.length: 0, 0.5, 1
