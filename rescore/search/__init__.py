"""Putting new language models on lattices, and finding their weights."""
