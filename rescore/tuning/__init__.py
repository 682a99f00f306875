"""What references are used for: tuning weights, learning corrections, and MWER training."""
