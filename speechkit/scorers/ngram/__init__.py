"""N-gram language models, held in tensors."""
