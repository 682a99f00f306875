"""Searches that turn a recogniser's scores into lattices, and the scorers that steer them."""
