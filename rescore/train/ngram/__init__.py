"""Interpolated modified Kneser-Ney models, estimated as KenLM's `lmplz` does."""
