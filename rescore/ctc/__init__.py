"""The prefix beam search, from a CTC model's emissions to a lattice of words."""
