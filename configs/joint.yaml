# Whisper's decoder, wav2vec2's CTC and GPT-2 in one beam, showing each one's share.
defaults:
  - whisper_beam
  - _self_

ctc: facebook/wav2vec2-base-960h
lm: openai-community/gpt2
