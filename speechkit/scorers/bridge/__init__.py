"""A scorer with one vocabulary, in a search over another."""
