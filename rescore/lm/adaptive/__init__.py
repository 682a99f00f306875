"""Learning from a recording while it is scored. No model is changed: each recording has a copy."""
