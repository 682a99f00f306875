"""Making language models from text."""
