"""The formats of n-best lists."""
