"""Perplexity, word error rate, and how far to trust a difference."""
