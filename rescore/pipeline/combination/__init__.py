"""System combination: several recognisers' confusion networks, merged into one lattice."""
