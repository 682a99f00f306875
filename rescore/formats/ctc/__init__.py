"""A CTC model's emissions: a matrix of frames by tokens."""
