"""wav2vec2 and the models of its architecture."""
