"""Estimating the n-gram baselines of Bengio et al. (2003)."""
