"""Decoding from Core ML bundles."""
