"""The pipeline and its stages: lattices in, rescored lattices out."""
