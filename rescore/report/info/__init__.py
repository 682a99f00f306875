"""What `rescore info` says of a model, a config or an input."""
