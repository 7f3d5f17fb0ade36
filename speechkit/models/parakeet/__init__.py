"""FastConformer models, from transformers' format or from NeMo's."""
