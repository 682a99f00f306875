"""A whole run: blocks, resuming and totals."""
