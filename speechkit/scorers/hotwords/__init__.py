"""Biasing towards phrases."""
