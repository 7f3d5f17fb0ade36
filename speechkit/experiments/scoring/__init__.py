"""Error rates, their uncertainty, and comparisons."""
