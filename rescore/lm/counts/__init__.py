"""The n-gram models that ARPA cannot hold: deleted interpolation, and classes of words."""
