"""ESPnet2 hybrid CTC/attention models, and their RNN language models."""
