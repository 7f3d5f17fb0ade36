"""Datasets, read one item at a time."""
