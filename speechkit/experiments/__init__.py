"""Work over datasets and corpora."""
