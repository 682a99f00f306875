"""Pretrained causal models, through `transformers`."""
