"""Word confidences: a logistic model over what the rescored lattice shows of each word."""
